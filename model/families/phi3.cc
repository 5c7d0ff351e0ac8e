#include "model/families/family.h"

namespace rote {
namespace {

// Phi-3, Phi-3.5 and Phi-4.
ModelSpec Phi3(const Config& config) {
  ModelSpec spec = ReadCommonSpec(
      config,
      {.vocab = 32064, .hidden = 3072, .ffn = 8192, .layers = 32, .heads = 32, .context = 4096, .norm_epsilon = 1e-5});
  spec.ropes = {ReadPhi3Rope(config, spec)};
  spec.fused_qkv = spec.fused_gate_up = true;
  for (LayerSpec& layer : spec.layers) layer.attention.scores.window = ReadWindow(config, std::nullopt);
  return spec;
}

}  // namespace

constinit const Family kPhi3 = {"phi3", Phi3, {.architecture = "phi3", .respell = RespellWindow}};

}  // namespace rote
