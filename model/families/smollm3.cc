#include "model/families/family.h"

namespace rote {
namespace {

ModelSpec SmolLm3(const Config& config) {
  ModelSpec spec = ReadCommonSpec(config, {.vocab = 128256,
                                           .hidden = 2048,
                                           .ffn = 11008,
                                           .layers = 36,
                                           .heads = 16,
                                           .kv_heads = 4,
                                           .context = 32768,
                                           .tied_embeddings = true});
  spec.ropes = {ReadRope(config, spec, 2e6)};
  ReadAttentionBias(config, spec);
  ReadMlpBias(config, spec);
  const std::vector<int> rotates = config.Ints("no_rope_layers", {0, 1});  // Despite the name.
  if (config.Has("no_rope_layers") && rotates.size() < spec.layers.size()) {
    config.Refuse("no_rope_layers", "expected an entry for each layer");
  }
  const int period = config.Int("no_rope_layer_interval", kLayerPeriod, 4);
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    if (rotates.empty() ? (layer + 1) % period == 0 : rotates[layer] == 0) spec.layers[layer].attention.rope.reset();
  }
  const bool uses_window = config.Bool("use_sliding_window", false);
  const auto slides = [&](int layer) { return uses_window && !spec.layers[layer].attention.rope; };
  SetWindows(config, ReadWindow(config, std::nullopt), slides, spec);
  return spec;
}

void RespellSmolLm3(GgufKeys& keys, Json& config) {
  keys.Respell({{"attention.rope_pattern", "no_rope_layers"}}, config);
}

}  // namespace

constinit const Family kSmolLm3 = {
    "smollm3", SmolLm3, {.architecture = "smollm3", .rope_pairs_neighbours = true, .respell = RespellSmolLm3}};

}  // namespace rote
