#include <cmath>
#include <nlohmann/json.hpp>

#include "model/families/family.h"

namespace rote {
namespace {

ModelSpec Gemma(const Config& config, int default_vocab, int default_context) {
  ModelSpec spec = ReadCommonSpec(config, {.vocab = default_vocab,
                                           .hidden = 2304,
                                           .ffn = 9216,
                                           .layers = 26,
                                           .heads = 8,
                                           .kv_heads = 4,
                                           .head_dim = 256,
                                           .context = default_context,
                                           .tied_embeddings = true,
                                           .activation_key = "hidden_activation",
                                           .activation = "gelu_pytorch_tanh"});
  ReadAttentionBias(config, spec);
  spec.embedding_scale = static_cast<float>(std::sqrt(spec.hidden));
  const auto scale = static_cast<float>(1 / std::sqrt(config.Number("query_pre_attn_scalar", {1e-3, 1e9}, 256)));
  for (LayerSpec& layer : spec.layers) {
    layer.attention.scores.scale = scale;
    layer.post_norms = true;
  }
  spec.norm_adds_one = true;
  spec.names.mlp_norm = "pre_feedforward_layernorm";
  return spec;
}

ModelSpec Gemma2(const Config& config) {
  ModelSpec spec = Gemma(config, 256000, 8192);
  spec.ropes = {ReadRope(config, spec, 1e4)};
  for (LayerSpec& layer : spec.layers) {
    layer.attention.scores.soft_cap = ReadSoftCap(config, "attn_logit_softcapping", 50);
  }
  spec.logit_soft_cap = ReadSoftCap(config, "final_logit_softcapping", 30);
  SetWindows(config, ReadWindow(config, 4096), [](int layer) { return layer % 2 == 0; }, spec);
  return spec;
}

// Its config has attn_logit_softcapping too, which transformers never applies.
ModelSpec Gemma3Text(const Config& config) {
  ModelSpec spec = Gemma(config, 262208, 131072);
  spec.ropes = ReadGemma3Ropes(config, spec);
  spec.logit_soft_cap = ReadSoftCap(config, "final_logit_softcapping", 0);
  const int period = config.Int("sliding_window_pattern", kLayerPeriod, 6);
  if (config.IsNull("sliding_window")) config.Refuse("sliding_window", "gemma3 needs a window");
  SetWindows(config, ReadWindow(config, 4096), [&](int layer) { return (layer + 1) % period != 0; }, spec);
  for (LayerSpec& layer : spec.layers) {
    layer.attention.head_norms = true;
    layer.attention.rope = layer.attention.scores.window > 0 ? 1 : 0;
  }
  return spec;
}

// The language model of a multimodal checkpoint, whose logits transformers does not cap.
ModelSpec Gemma3(const Config& config) {
  ModelSpec spec = ReadTextConfig(config, Gemma3Text, /*tied_by_default=*/true);
  spec.logit_soft_cap = 0;
  return spec;
}

void RespellGemma(int layers_of_27b, GgufKeys& keys, Json& config) {
  // Only the 27B models scale scores by something else than the head size, and only their depth tells them apart.
  config["query_pre_attn_scalar"] =
      config["num_hidden_layers"] == layers_of_27b
          ? Json(std::floor(keys.TakeSize("embedding_length") / keys.TakeSize("attention.head_count")))
          : config["head_dim"];
  keys.Respell({{"attention.sliding_window", "sliding_window"}, {"final_logit_softcapping", "final_logit_softcapping"}},
               config);
}

void RespellGemma2(GgufKeys& keys, Json& config) {
  RespellGemma(46, keys, config);
  keys.Respell({{"attn_logit_softcapping", "attn_logit_softcapping"}}, config);
}

void RespellGemma3(GgufKeys& keys, Json& config) {
  RespellGemma(62, keys, config);
  keys.Respell({{"rope.freq_base_swa", "rope_local_base_freq"}}, config);
  const Json pattern = keys.Take("attention.sliding_window_pattern");
  if (config.value("sliding_window", Json(0)) == 0) {
    config.erase("sliding_window");
    config["sliding_window_pattern"] = 1;
  } else if (pattern.is_array()) {
    for (const Json& slides : pattern) {
      config["layer_types"].push_back(slides == 0 ? "full_attention" : "sliding_attention");
    }
  } else {
    config["sliding_window_pattern"] = pattern;
  }
}

}  // namespace

constinit const Family kGemma2 = {"gemma2", Gemma2, {.architecture = "gemma2", .respell = RespellGemma2}};
constinit const Family kGemma3 = {"gemma3", Gemma3};
constinit const Family kGemma3Text = {"gemma3_text", Gemma3Text, {.architecture = "gemma3", .respell = RespellGemma3}};

}  // namespace rote
