#include "model/families/family.h"

namespace rote {
namespace {

ModelSpec Qwen(const Config& config, std::optional<int> default_head_dim) {
  ModelSpec spec = ReadCommonSpec(config, {.vocab = 151936,
                                           .hidden = 4096,
                                           .ffn = 22016,
                                           .layers = 32,
                                           .heads = 32,
                                           .kv_heads = 32,
                                           .head_dim = default_head_dim,
                                           .context = 32768});
  spec.ropes = {ReadRope(config, spec, 1e4)};
  const int window = config.Bool("use_sliding_window", false) ? ReadWindow(config, 4096) : 0;
  const int first_sliding = config.Int("max_window_layers", {0, kLayerPeriod.max}, 28);
  SetWindows(config, window, [&](int layer) { return layer >= first_sliding; }, spec);
  return spec;
}

// Qwen2 and Qwen2.5.
ModelSpec Qwen2(const Config& config) {
  ModelSpec spec = Qwen(config, std::nullopt);
  for (LayerSpec& layer : spec.layers) layer.attention.qkv_bias = true;
  return spec;
}

ModelSpec Qwen3(const Config& config) {
  ModelSpec spec = Qwen(config, 128);
  ReadAttentionBias(config, spec);
  for (LayerSpec& layer : spec.layers) layer.attention.head_norms = true;
  return spec;
}

}  // namespace

constinit const Family kQwen2 = {"qwen2", Qwen2, {.architecture = "qwen2"}};
constinit const Family kQwen3 = {"qwen3", Qwen3, {.architecture = "qwen3"}};

}  // namespace rote
