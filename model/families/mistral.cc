#include "model/families/family.h"

namespace rote {
namespace {

ModelSpec Mistral(const Config& config) {
  ModelSpec spec = ReadCommonSpec(
      config,
      {.vocab = 32000, .hidden = 4096, .ffn = 14336, .layers = 32, .heads = 32, .kv_heads = 8, .context = 131072});
  spec.ropes = {ReadRope(config, spec, 1e4)};
  SetWindows(config, ReadWindow(config, 4096), [](int /*layer*/) { return true; }, spec);
  return spec;
}

}  // namespace

// Its GGUF files are Llama's.
constinit const Family kMistral = {"mistral", Mistral};

}  // namespace rote
