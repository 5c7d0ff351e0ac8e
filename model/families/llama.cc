#include "model/families/family.h"

namespace rote {
namespace {

// Llama 2 and 3, SmolLM2, TinyLlama.
ModelSpec Llama(const Config& config) {
  ModelSpec spec = ReadCommonSpec(
      config, {.vocab = 32000, .hidden = 4096, .ffn = 11008, .layers = 32, .heads = 32, .context = 2048});
  spec.ropes = {ReadRope(config, spec, 1e4)};
  ReadAttentionBias(config, spec);
  ReadMlpBias(config, spec);
  if (config.Number("sliding_window", {0, 1e18}, spec.context) < spec.context) {
    config.Refuse("sliding_window", "this family has no window");
  }
  return spec;
}

}  // namespace

constinit const Family kLlama = {
    "llama", Llama, {.architecture = "llama", .rope_pairs_neighbours = true, .respell = RespellWindow}};

}  // namespace rote
