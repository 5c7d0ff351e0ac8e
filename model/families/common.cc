#include "model/families/common.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace rote {
namespace {

// Each is several times that of the largest published model.
constexpr Bounds<int> kVocab = {1, 1 << 22};
constexpr Bounds<int> kHidden = {1, 1 << 16};
constexpr Bounds<int> kExperts = {1, 1 << 11};
constexpr Bounds<int> kContext = {1, 1 << 24};  // RoPE needs positions to be exact in float32.

HeadShape ReadHeadShape(const Config& config, int hidden, const FamilyDefaults& defaults) {
  HeadShape shape;
  shape.heads = config.Int("num_attention_heads", kHeads, defaults.heads);
  const int kv_heads = config.IsNull("num_key_value_heads") ? shape.heads : defaults.kv_heads.value_or(shape.heads);
  shape.kv_heads = config.Int("num_key_value_heads", kHeads, kv_heads);
  shape.head_dim = config.Int("head_dim", kHeadDim, defaults.head_dim.value_or(hidden / shape.heads));
  if (shape.heads % shape.kv_heads != 0) {
    config.Refuse("num_key_value_heads", fmt::format("it must divide num_attention_heads, {}", shape.heads));
  }
  if (shape.head_dim % 2 != 0) {
    config.Refuse("head_dim", fmt::format("RoPE needs heads of even size, not {}", shape.head_dim));
  }
  return shape;
}

Activation ReadActivation(const Config& config, const FamilyDefaults& defaults) {
  const std::string name = config.String(defaults.activation_key, defaults.activation);
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  config.Refuse(defaults.activation_key, "rote supports silu and gelu_pytorch_tanh");
}

}  // namespace

ModelSpec ReadCommonSpec(const Config& config, const FamilyDefaults& defaults) {
  for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"}) {
    if (!defaults.has_experts && config.IsActive(key, 0)) {
      config.Refuse(key, "rote runs no mixture-of-experts models of this family");
    }
  }
  ModelSpec spec;
  spec.vocab = config.Int("vocab_size", kVocab, defaults.vocab);
  spec.hidden = config.Int("hidden_size", kHidden, defaults.hidden);
  spec.context = config.Int("max_position_embeddings", kContext, defaults.context);
  spec.norm_epsilon = static_cast<float>(config.Number("rms_norm_eps", {0, 1}, defaults.norm_epsilon));
  spec.tied_embeddings = config.Bool("tie_word_embeddings", defaults.tied_embeddings);
  const HeadShape heads = ReadHeadShape(config, spec.hidden, defaults);
  const LayerSpec layer{
      .attention = {.heads = heads, .scores = {.scale = static_cast<float>(1 / std::sqrt(heads.head_dim))}},
      .mlp = {.width = config.Int("intermediate_size", kMlpWidth, defaults.ffn),
              .activation = ReadActivation(config, defaults)}};
  spec.layers.assign(config.Int("num_hidden_layers", kLayers, defaults.layers), layer);
  return spec;
}

void ReadAttentionBias(const Config& config, ModelSpec& spec) {
  const bool has_bias = config.Bool("attention_bias", false);
  for (LayerSpec& layer : spec.layers) layer.attention.qkv_bias = layer.attention.output_bias = has_bias;
}

void ReadMlpBias(const Config& config, ModelSpec& spec) {
  for (LayerSpec& layer : spec.layers) layer.mlp.bias = config.Bool("mlp_bias", false);
}

float ReadSoftCap(const Config& config, std::string_view key, double fallback) {
  return config.IsNull(key) ? 0 : static_cast<float>(config.Number(key, {1e-3, 1e9}, fallback));
}

ExpertShape ReadExpertShape(const Config& config, const ModelSpec& spec, const ExpertShape& defaults, ExpertKeys keys) {
  constexpr int kMostChosen = 64;
  const auto read = [&](const char* key, Bounds<int> bounds, int fallback) {
    return config.Int(key, bounds, fallback > 0 ? std::optional(fallback) : std::nullopt);
  };
  ExpertShape shape;
  shape.count = read(config.Has("num_local_experts") ? "num_local_experts" : "num_experts", kExperts, defaults.count);
  shape.chosen = read(keys.chosen, {1, std::min(shape.count, kMostChosen)}, defaults.chosen);
  if (shape.chosen > shape.count) config.Refuse(keys.chosen, "it must not exceed the number of experts");
  shape.width = read(keys.width, kMlpWidth, defaults.width);
  for (const auto& [key, size] : {std::pair(keys.width, shape.width), {"hidden_size", spec.hidden}}) {
    if (size % ExpertShape::kRowMultiple != 0) {
      config.Refuse(key, fmt::format("experts need a multiple of {}", ExpertShape::kRowMultiple));
    }
  }
  return shape;
}

void RefuseUnsupportedKinds(const Config& config) {
  if (!config.Bool("is_causal", true)) config.Refuse("is_causal", "rote runs causal language models");
  if (config.IsActive("use_bidirectional_attention")) {
    config.Refuse("use_bidirectional_attention", "rote runs causal language models");
  }
  if (config.IsActive("per_layer_config")) config.Refuse("per_layer_config", "rote needs layers of one shape");
}

ModelSpec ReadTextConfig(const Config& config, ModelSpec (*read)(const Config& text), bool tied_by_default) {
  const Config text = config.Object("text_config");
  RefuseUnsupportedKinds(text);
  ModelSpec spec = read(text);
  spec.tied_embeddings = config.Bool("tie_word_embeddings", tied_by_default);
  return spec;
}

int ReadWindow(const Config& config, std::optional<int> fallback) {
  if (config.IsNull("sliding_window") || !(fallback || config.Has("sliding_window"))) return 0;
  return config.Int("sliding_window", {1, 1 << 30}, fallback);
}

std::vector<bool> ReadLayerTypes(const Config& config, const ModelSpec& spec, std::string_view other,
                                 const std::function<bool(int layer)>& is_other) {
  const std::vector<std::string> types = config.Strings("layer_types");
  const auto is_known = [&](const std::string& type) { return type == "full_attention" || type == other; };
  if (config.Has("layer_types") && (types.size() != spec.layers.size() || !std::ranges::all_of(types, is_known))) {
    config.Refuse("layer_types", fmt::format("expected {} of full_attention and {}", spec.layers.size(), other));
  }
  std::vector<bool> are_other(spec.layers.size());
  for (int layer = 0; layer < std::ssize(are_other); ++layer) {
    are_other[layer] = types.empty() ? is_other(layer) : types[layer] == other;
  }
  return are_other;
}

void SetWindows(const Config& config, int window, const std::function<bool(int layer)>& slides, ModelSpec& spec) {
  const std::vector<bool> sliding = ReadLayerTypes(config, spec, "sliding_attention", slides);
  for (size_t layer = 0; layer < sliding.size(); ++layer) {
    if (sliding[layer]) spec.layers[layer].attention.scores.window = window;
  }
}

}  // namespace rote
