#include "model/families/common.h"

#include <fmt/core.h>

#include <cmath>

#include "model/families/rope.h"

namespace rote {
namespace {

// Each is several times that of the largest published model.
constexpr Bounds<int> kVocab = {1, 1 << 22};
constexpr Bounds<int> kHidden = {1, 1 << 16};
constexpr Bounds<int> kFfn = {1, 1 << 18};
constexpr Bounds<int> kLayers = {1, 1 << 10};
constexpr Bounds<int> kHeads = {1, 1 << 9};
constexpr Bounds<int> kHeadDim = {2, 1 << 10};
constexpr Bounds<int> kContext = {1, 1 << 24};  // RoPE needs positions to be exact in float32.

HeadShape ReadHeadShape(const Config& config, int hidden, const FamilyDefaults& defaults) {
  HeadShape shape;
  shape.heads = config.Int("num_attention_heads", kHeads, defaults.heads);
  shape.kv_heads = config.Int("num_key_value_heads", kHeads, shape.heads);
  shape.head_dim = config.Int("head_dim", kHeadDim, hidden / shape.heads);
  if (shape.heads % shape.kv_heads != 0) {
    config.Refuse("num_key_value_heads", fmt::format("it must divide num_attention_heads, {}", shape.heads));
  }
  if (shape.head_dim % 2 != 0) {
    config.Refuse("head_dim", fmt::format("RoPE needs heads of even size, not {}", shape.head_dim));
  }
  return shape;
}

}  // namespace

ModelSpec ReadCommonSpec(const Config& config, const FamilyDefaults& defaults) {
  ModelSpec spec;
  spec.family = config.String("model_type", "");
  spec.vocab = config.Int("vocab_size", kVocab, defaults.vocab);
  spec.hidden = config.Int("hidden_size", kHidden, defaults.hidden);
  spec.ffn = config.Int("intermediate_size", kFfn, defaults.ffn);
  spec.layers = config.Int("num_hidden_layers", kLayers, defaults.layers);
  spec.heads = ReadHeadShape(config, spec.hidden, defaults);
  spec.context = config.Int("max_position_embeddings", kContext, defaults.context);
  spec.norm_epsilon = static_cast<float>(config.Number("rms_norm_eps", {0, 1}, defaults.norm_epsilon));
  spec.attention_scale = static_cast<float>(1 / std::sqrt(spec.heads.head_dim));
  spec.tied_embeddings = config.Bool("tie_word_embeddings", defaults.tied_embeddings);
  spec.rope = ReadRope(config, spec.heads.head_dim, spec.context, defaults.rope_theta);

  const std::string activation = config.String("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") config.Refuse("hidden_act", "rote supports silu");
  if (!config.Bool("is_causal", true)) config.Refuse("is_causal", "rote runs causal language models");
  if (config.IsActive("per_layer_config")) config.Refuse("per_layer_config", "rote needs layers of one shape");
  if (config.IsActive("quantization_config")) {
    config.Refuse("quantization_config", "rote does not read this format, so use the unquantised model");
  }
  return spec;
}

}  // namespace rote
