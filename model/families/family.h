#ifndef ROTE_MODEL_FAMILIES_FAMILY_H_
#define ROTE_MODEL_FAMILIES_FAMILY_H_

#include <span>
#include <string_view>

#include "model/families/common.h"
#include "model/families/gguf_keys.h"
#include "model/families/rope.h"

namespace rote {

// How llama.cpp's converter writes a family.
struct GgufDialect {
  std::string_view architecture;  // Empty if rote reads no such file.
  bool rope_pairs_neighbours = false;
  // Adds the family's own keys to the config that stands for the file. May be null.
  void (*respell)(GgufKeys& keys, Json& config) = nullptr;
  std::string_view mlp_norm = {};    // Its tensor's name, if that is not the usual one.
  bool needs_rope_divisors = false;  // For its first RoPE table.
};

struct Family {
  std::string_view model_type;
  ModelSpec (*read)(const Config& config);
  GgufDialect gguf = {};
  bool layers_vary = false;  // It reads a shape for each layer, and makes its own refusals of other kinds.
};

// Each is in the file of its name, and in the list that Families() gives.
extern const Family kGemma2, kGemma3, kGemma3Text;
extern const Family kGemma4, kGemma4Text, kGemma4Unified, kGemma4UnifiedText;
extern const Family kGptOss;
extern const Family kGranite, kGraniteHybrid;
extern const Family kIdefics3, kSmolVlm;
extern const Family kLlama;
extern const Family kMistral;
extern const Family kPhi3;
extern const Family kQwen2, kQwen3, kQwen3Moe, kQwen3Vl;
extern const Family kQwen35, kQwen35Text, kQwen35Moe, kQwen35MoeText;
extern const Family kSmolLm3;

std::span<const Family* const> Families();

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_FAMILY_H_
