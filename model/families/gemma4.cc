#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/families/family.h"
#include "model/support/ascii.h"

// Gemma 4's text. Its images and audio are not read.
namespace rote {
namespace {

bool Slides(const LayerSpec& layer) { return layer.attention.scores.window > 0; }

// Recent files list the layers that differ, and earlier ones name the global layers' sizes.
void ReadHeadShapes(const Config& config, ModelSpec& spec) {
  const auto reshape = [&](const Config& from, const char* size_key, int size, const char* count_key,
                           HeadShape& heads) {
    heads.head_dim = from.Int(size_key, kHeadDim, size);
    if (count_key != nullptr) heads.kv_heads = from.Int(count_key, kHeads, heads.kv_heads);
    if (heads.head_dim % 2 != 0) from.Refuse(size_key, "RoPE needs heads of even size");
    if (heads.heads % heads.kv_heads != 0) from.Refuse(count_key, "it must divide num_attention_heads");
  };
  if (!config.Has("per_layer_config") && !config.IsNull("per_layer_config")) {
    for (LayerSpec& layer : spec.layers) {
      if (Slides(layer)) continue;
      const char* count_key = layer.attention.keys_as_values ? "num_global_key_value_heads" : nullptr;
      reshape(config, "global_head_dim", 512, count_key, layer.attention.heads);
    }
  }
  const Config by_layer = config.Object("per_layer_config");
  for (const std::string& key : by_layer.Keys()) {
    const size_t index = ParseWhole<size_t>(key).value_or(spec.layers.size());
    if (index >= spec.layers.size()) config.Refuse("per_layer_config", "its keys must be the numbers of layers");
    const Config own = by_layer.Object(key);
    for (const std::string& name : own.Keys()) {
      if (name != "head_dim" && name != "num_key_value_heads") {
        own.Refuse(name, "rote lets only a layer's heads differ");
      }
    }
    HeadShape& heads = spec.layers[index].attention.heads;
    reshape(own, "head_dim", heads.head_dim, "num_key_value_heads", heads);
  }
}

// The global layers' table is the first.
void ReadRopes(const Config& config, ModelSpec& spec) {
  for (const bool slides : {false, true}) {
    const auto first = std::ranges::find(spec.layers, slides, Slides);
    if (first == spec.layers.end()) continue;
    spec.ropes.push_back(ReadGemma4Rope(config, spec, slides, first->attention.heads.head_dim));
    for (LayerSpec& layer : spec.layers) {
      if (Slides(layer) != slides) continue;
      layer.attention.rope = slides ? 1 : 0;
      if (layer.attention.heads == first->attention.heads) continue;
      config.Refuse("per_layer_config", "rote needs the layers of one type to have one shape");
    }
  }
}

// Each of the last layers reads the last cache of its own type.
void ShareCaches(const Config& config, ModelSpec& spec) {
  const int count = static_cast<int>(spec.layers.size());
  const int storing = count - config.Int("num_kv_shared_layers", {0, count - 1}, 0);
  for (LayerSpec& layer : std::span(spec.layers).subspan(storing)) {
    int source = storing - 1;
    while (source >= 0 && Slides(spec.layers[source]) != Slides(layer)) --source;
    if (source < 0) config.Refuse("num_kv_shared_layers", "a layer of each type must have a cache of its own");
    layer.attention.reads_layer = source;
    if (config.Bool("use_double_wide_mlp", false)) layer.mlp.width *= 2;
  }
}

// The unified models have neither inputs for each layer nor experts.
template <bool kUnified>
ModelSpec Gemma4Text(const Config& config) {
  if (!config.Bool("is_causal", true)) config.Refuse("is_causal", "rote runs causal language models");
  if (config.String("use_bidirectional_attention", "vision") != "vision") {
    config.Refuse("use_bidirectional_attention", "rote runs causal language models");
  }
  ModelSpec spec = ReadCommonSpec(config, {.vocab = 262144,
                                           .hidden = 2304,
                                           .ffn = 9216,
                                           .layers = 30,
                                           .heads = 8,
                                           .kv_heads = 4,
                                           .head_dim = 256,
                                           .context = kUnified ? 262144 : 131072,
                                           .tied_embeddings = true,
                                           .activation_key = "hidden_activation",
                                           .activation = "gelu_pytorch_tanh",
                                           .has_experts = true});
  ReadAttentionBias(config, spec);
  spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden));
  spec.logit_soft_cap = ReadSoftCap(config, "final_logit_softcapping", 0);
  if (config.IsNull("sliding_window")) config.Refuse("sliding_window", "gemma4 needs a window");
  SetWindows(config, ReadWindow(config, kUnified ? 1024 : 512), [](int layer) { return (layer + 1) % 6 != 0; }, spec);
  spec.layers.back().attention.scores.window = 0;
  for (LayerSpec& layer : spec.layers) {
    layer.attention.scores.scale = 1;
    layer.attention.head_norms = layer.attention.value_norms = true;
    layer.attention.keys_as_values = !Slides(layer) && config.Bool("attention_k_eq_v", false);
    layer.post_norms = layer.scales_output = true;
    layer.experts_beside_mlp = !kUnified && config.Bool("enable_moe_block", false);
    if (layer.experts_beside_mlp) layer.experts = ReadExpertShape(config, spec, {}, {.chosen = "top_k_experts"});
  }
  ReadHeadShapes(config, spec);
  ReadRopes(config, spec);
  ShareCaches(config, spec);

  spec.layer_input_width = kUnified ? 0 : config.Int("hidden_size_per_layer_input", {0, 1 << 12}, 256);
  if (spec.layer_input_width > 0 && config.Int("vocab_size_per_layer_input", {1, 1 << 22}, 262144) != spec.vocab) {
    config.Refuse("vocab_size_per_layer_input", fmt::format("rote needs it to be vocab_size, {}", spec.vocab));
  }
  spec.thinking = ThinkingStyle::kThoughtChannel;
  spec.names.mlp_norm = "pre_feedforward_layernorm";
  spec.names.experts.router = "router.proj";
  spec.names.experts.each = "experts.";
  spec.names.experts.gate_ups = "experts.gate_up_proj";
  spec.names.experts.downs = "experts.down_proj";
  return spec;
}

template <bool kUnified>
ModelSpec Gemma4Multimodal(const Config& config) {
  ModelSpec spec = Gemma4Text<kUnified>(config.Object("text_config"));
  spec.tied_embeddings = config.Bool("tie_word_embeddings", true);
  return spec;
}

// The common keys are the global layers', and the sliding ones have twins.
void RespellGemma4(GgufKeys& keys, Json& config) {
  const auto layers = config["num_hidden_layers"].get<size_t>();
  const Json pattern = keys.Take("attention.sliding_window_pattern");
  if (!pattern.is_array() || pattern.size() != layers || pattern.back() != 0) {
    keys.Refuse("attention.sliding_window_pattern", "expected a flag for each layer, and the last one false");
  }
  const auto sliding_size = static_cast<int64_t>(keys.TakeSize("attention.key_length_swa"));
  keys.Expect("attention.value_length_swa", sliding_size, "rote needs keys and values of one size");
  keys.Expect("rope.dimension_count_swa", sliding_size, "this family rotates whole heads");
  const std::vector<int64_t> kv_heads = keys.TakeSizes("attention.head_count_kv", layers);
  for (size_t layer = 0; layer < layers; ++layer) {
    const bool slides = pattern[layer] != 0;
    config["layer_types"].push_back(slides ? "sliding_attention" : "full_attention");
    const Json heads = {{"head_dim", slides ? Json(sliding_size) : config["head_dim"]},
                        {"num_key_value_heads", kv_heads[layer]}};
    config["per_layer_config"][std::to_string(layer)] = heads;
  }
  const auto first_global = std::ranges::find(pattern, Json(0)) - pattern.begin();
  config["attention_k_eq_v"] = !keys.file().Has(fmt::format("blk.{}.attn_v.weight", first_global));
  const std::vector<int64_t> widths = keys.TakeSizes("feed_forward_length", layers);
  config["use_double_wide_mlp"] = widths.back() != widths.front();

  Json ropes = {{"full_attention", std::exchange(config["rope_scaling"], Json())},
                {"sliding_attention", Json::object()}};
  ropes["full_attention"]["rope_theta"] = config["rope_theta"];
  keys.Respell({{"rope.freq_base_swa", "rope_theta"}}, ropes["sliding_attention"]);
  config["rope_parameters"] = ropes;

  config["hidden_size_per_layer_input"] = 0;
  config["vocab_size_per_layer_input"] = Json(config["vocab_size"]);
  keys.Respell({{"attention.sliding_window", "sliding_window"},
                {"attention.shared_kv_layers", "num_kv_shared_layers"},
                {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
                {"final_logit_softcapping", "final_logit_softcapping"},
                {"expert_count", "num_experts"},
                {"expert_used_count", "top_k_experts"},
                {"expert_feed_forward_length", "moe_intermediate_size"}},
               config);
  config["enable_moe_block"] = keys.Take("expert_count") > 0;
}

}  // namespace

constinit const Family kGemma4 = {.model_type = "gemma4", .read = Gemma4Multimodal<false>};
constinit const Family kGemma4Text = {
    .model_type = "gemma4_text",
    .read = Gemma4Text<false>,
    .gguf = {.architecture = "gemma4", .respell = RespellGemma4, .needs_rope_divisors = true},
    .layers_vary = true};
constinit const Family kGemma4Unified = {.model_type = "gemma4_unified", .read = Gemma4Multimodal<true>};
constinit const Family kGemma4UnifiedText = {
    .model_type = "gemma4_unified_text", .read = Gemma4Text<true>, .layers_vary = true};

}  // namespace rote
