#include <algorithm>
#include <nlohmann/json.hpp>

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

ModelSpec Qwen3Moe(const Config& config) {
  ModelSpec spec = ReadCommonSpec(config, {.vocab = 151936,
                                           .hidden = 2048,
                                           .ffn = 6144,
                                           .layers = 24,
                                           .heads = 32,
                                           .kv_heads = 4,
                                           .context = 32768,
                                           .has_experts = true});
  spec.ropes = {ReadRope(config, spec, 1e4)};
  ReadAttentionBias(config, spec);
  const int window = config.Bool("use_sliding_window", false) ? ReadWindow(config, 4096) : 0;
  const int period = config.Int("decoder_sparse_step", kLayerPeriod, 1);
  const std::vector<int> dense_layers = config.Ints("mlp_only_layers", {0, kLayers.max});
  for (int index = 0; index < std::ssize(spec.layers); ++index) {
    LayerSpec& layer = spec.layers[index];
    layer.attention.head_norms = true;
    layer.attention.scores.window = window;
    if ((index + 1) % period != 0 || std::ranges::count(dense_layers, index) > 0) continue;
    layer.experts = ReadExpertShape(config, spec, {.count = 128, .chosen = 8, .width = 768});
    layer.renormalises_experts = config.Bool("norm_topk_prob", false);
    layer.mlp.width = 0;
  }
  return spec;
}

ModelSpec Qwen3VlText(const Config& config) {
  ModelSpec spec = ReadCommonSpec(config, {.vocab = 151936,
                                           .hidden = 4096,
                                           .ffn = 22016,
                                           .layers = 32,
                                           .heads = 32,
                                           .kv_heads = 32,
                                           .head_dim = 128,
                                           .context = 128000});
  spec.ropes = {ReadRope(config, spec, 5e5)};
  ReadRopeAxes(config, {24, 20, 20}, spec.ropes.front());
  ReadAttentionBias(config, spec);
  for (LayerSpec& layer : spec.layers) layer.attention.head_norms = true;
  return spec;
}

// The text half. The rest is in model/vision.
ModelSpec Qwen3Vl(const Config& config) { return ReadTextConfig(config, Qwen3VlText, /*tied_by_default=*/false); }

void RespellQwen3Vl(GgufKeys& keys, Json& config) {
  keys.Take("n_deepstack_layers");  // The image encoder's file says so too.
  RespellRopeSections(keys, config);
  config["text_config"] = Json(config);
}

void RespellQwen3Moe(GgufKeys& keys, Json& config) {
  RespellExperts(keys, config);
  config["norm_topk_prob"] = true;
}

}  // namespace

constinit const Family kQwen2 = {"qwen2", Qwen2, {.architecture = "qwen2"}};
constinit const Family kQwen3 = {"qwen3", Qwen3, {.architecture = "qwen3"}};
constinit const Family kQwen3Moe = {"qwen3_moe", Qwen3Moe, {.architecture = "qwen3moe", .respell = RespellQwen3Moe}};
constinit const Family kQwen3Vl = {"qwen3_vl", Qwen3Vl, {.architecture = "qwen3vl", .respell = RespellQwen3Vl}};

}  // namespace rote
