#ifndef ROTE_MODEL_FAMILIES_COMMON_H_
#define ROTE_MODEL_FAMILIES_COMMON_H_

#include <functional>
#include <optional>
#include <string_view>

#include "model/spec.h"
#include "model/support/config.h"

namespace rote {

inline constexpr Bounds<int> kLayers = {1, 1 << 10};
inline constexpr Bounds<int> kLayerPeriod = {1, 1 << 16};
inline constexpr Bounds<int> kHeads = {1, 1 << 9};
inline constexpr Bounds<int> kHeadDim = {2, 1 << 10};
inline constexpr Bounds<int> kMlpWidth = {1, 1 << 18};

// What absent keys mean in a family.
struct FamilyDefaults {
  int vocab = 0;
  int hidden = 0;
  int ffn = 0;
  int layers = 0;
  int heads = 0;
  std::optional<int> kv_heads = {};  // Else as many as heads.
  std::optional<int> head_dim = {};  // Else hidden / heads.
  int context = 0;
  double norm_epsilon = 1e-6;
  bool tied_embeddings = false;
  std::string_view activation_key = "hidden_act";
  std::string_view activation = "silu";
  bool has_experts = false;
};

// Reads the keys that all families share, which leaves RoPE and windows. A sum or small multiple of the sizes it
// returns fits an int.
ModelSpec ReadCommonSpec(const Config& config, const FamilyDefaults& defaults);

void ReadAttentionBias(const Config& config, ModelSpec& spec);
void ReadMlpBias(const Config& config, ModelSpec& spec);

// 0 if the key is null.
float ReadSoftCap(const Config& config, std::string_view key, double fallback);

struct ExpertKeys {
  const char* chosen = "num_experts_per_tok";
  const char* width = "moe_intermediate_size";
};
// A default of 0 makes its key required.
ExpertShape ReadExpertShape(const Config& config, const ModelSpec& spec, const ExpertShape& defaults,
                            ExpertKeys keys = {});

// Refuses encoders and the like, whatever the family.
void RefuseUnsupportedKinds(const Config& config);

// The language model of a multimodal config. Whether its tables are tied is said outside `text_config`.
ModelSpec ReadTextConfig(const Config& config, ModelSpec (*read)(const Config& text), bool tied_by_default);

// `sliding_window`, or 0 if that is null.
int ReadWindow(const Config& config, std::optional<int> fallback);

// For each layer, whether `layer_types` calls it `other` and not full_attention. Without that key, `is_other` tells.
std::vector<bool> ReadLayerTypes(const Config& config, const ModelSpec& spec, std::string_view other,
                                 const std::function<bool(int layer)>& is_other);

// Gives the window to the layers that `layer_types` names or, without that key, to those that `slides`.
void SetWindows(const Config& config, int window, const std::function<bool(int layer)>& slides, ModelSpec& spec);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_COMMON_H_
