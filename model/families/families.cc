#include "model/families/families.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>

#include "model/families/common.h"
#include "model/families/rope.h"

namespace rote {
namespace {

constexpr Bounds<int> kLayerCount = {1, 1 << 16};

void ReadAttentionBias(const Config& config, ModelSpec& spec) {
  spec.qkv_bias = spec.attention_output_bias = config.Bool("attention_bias", false);
}

// Llama 2 and 3, SmolLM2, TinyLlama.
ModelSpec Llama(const Config& config) {
  ModelSpec spec = ReadCommonSpec(
      config, {.vocab = 32000, .hidden = 4096, .ffn = 11008, .layers = 32, .heads = 32, .context = 2048});
  spec.ropes = {ReadRope(config, spec, 1e4)};
  ReadAttentionBias(config, spec);
  spec.mlp_bias = config.Bool("mlp_bias", false);
  if (config.Number("sliding_window", {0, 1e18}, spec.context) < spec.context) {
    config.Refuse("sliding_window", "the llama family has no window");
  }
  return spec;
}

ModelSpec Mistral(const Config& config) {
  ModelSpec spec = ReadCommonSpec(
      config,
      {.vocab = 32000, .hidden = 4096, .ffn = 14336, .layers = 32, .heads = 32, .kv_heads = 8, .context = 131072});
  spec.ropes = {ReadRope(config, spec, 1e4)};
  SetWindows(config, ReadWindow(config, 4096), [](int /*layer*/) { return true; }, spec);
  return spec;
}

ModelSpec Qwen(const Config& config, std::optional<int> default_head_dim) {
  ModelSpec spec = ReadCommonSpec(config, {.vocab = 151936,
                                           .hidden = 4096,
                                           .ffn = 22016,
                                           .layers = 32,
                                           .heads = 32,
                                           .kv_heads = 32,
                                           .head_dim = default_head_dim,
                                           .context = 32768});
  spec.ropes = {ReadRope(config, spec, 1e4)};
  const int window = config.Bool("use_sliding_window", false) ? ReadWindow(config, 4096) : 0;
  const int first_sliding = config.Int("max_window_layers", {0, kLayerCount.max}, 28);
  SetWindows(config, window, [&](int layer) { return layer >= first_sliding; }, spec);
  return spec;
}

// Qwen2 and Qwen2.5.
ModelSpec Qwen2(const Config& config) {
  ModelSpec spec = Qwen(config, std::nullopt);
  spec.qkv_bias = true;
  return spec;
}

ModelSpec Qwen3(const Config& config) {
  ModelSpec spec = Qwen(config, 128);
  ReadAttentionBias(config, spec);
  spec.head_norms = true;
  return spec;
}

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
  spec.attention_scale = static_cast<float>(1 / std::sqrt(config.Number("query_pre_attn_scalar", {1e-3, 1e9}, 256)));
  spec.norm_adds_one = spec.post_norms = true;
  spec.names.mlp_norm = "pre_feedforward_layernorm";
  return spec;
}

float ReadSoftCap(const Config& config, std::string_view key, double fallback) {
  return config.IsNull(key) ? 0 : static_cast<float>(config.Number(key, {1e-3, 1e9}, fallback));
}

ModelSpec Gemma2(const Config& config) {
  ModelSpec spec = Gemma(config, 256000, 8192);
  spec.ropes = {ReadRope(config, spec, 1e4)};
  spec.attention_soft_cap = ReadSoftCap(config, "attn_logit_softcapping", 50);
  spec.logit_soft_cap = ReadSoftCap(config, "final_logit_softcapping", 30);
  SetWindows(config, ReadWindow(config, 4096), [](int layer) { return layer % 2 == 0; }, spec);
  return spec;
}

// Its config has attn_logit_softcapping too, which transformers never applies.
ModelSpec Gemma3Text(const Config& config) {
  ModelSpec spec = Gemma(config, 262208, 131072);
  spec.ropes = ReadGemma3Ropes(config, spec);
  spec.head_norms = true;
  spec.logit_soft_cap = ReadSoftCap(config, "final_logit_softcapping", 0);
  const int period = config.Int("sliding_window_pattern", kLayerCount, 6);
  if (config.IsNull("sliding_window")) config.Refuse("sliding_window", "gemma3 needs a window");
  SetWindows(config, ReadWindow(config, 4096), [&](int layer) { return (layer + 1) % period != 0; }, spec);
  for (LayerSpec& layer : spec.layer_specs) layer.rope = layer.window > 0 ? 1 : 0;
  return spec;
}

// The language model of a multimodal checkpoint, whose logits transformers does not cap.
ModelSpec Gemma3(const Config& config) {
  RefuseUnsupportedKinds(config.Object("text_config"));
  ModelSpec spec = Gemma3Text(config.Object("text_config"));
  spec.logit_soft_cap = 0;
  spec.tied_embeddings = config.Bool("tie_word_embeddings", true);
  return spec;
}

// Phi-3, Phi-3.5 and Phi-4.
ModelSpec Phi3(const Config& config) {
  ModelSpec spec = ReadCommonSpec(
      config,
      {.vocab = 32064, .hidden = 3072, .ffn = 8192, .layers = 32, .heads = 32, .context = 4096, .norm_epsilon = 1e-5});
  spec.ropes = {ReadPhi3Rope(config, spec)};
  spec.fused_qkv = spec.fused_gate_up = true;
  spec.layer_specs.assign(spec.layers, {.window = ReadWindow(config, std::nullopt)});
  return spec;
}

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
  spec.mlp_bias = config.Bool("mlp_bias", false);
  const std::vector<int> rotates = config.Ints("no_rope_layers", {0, 1});  // Despite the name.
  if (config.Has("no_rope_layers") && std::ssize(rotates) < spec.layers) {
    config.Refuse("no_rope_layers", "expected an entry for each layer");
  }
  const int period = config.Int("no_rope_layer_interval", kLayerCount, 4);
  for (int layer = 0; layer < spec.layers; ++layer) {
    if (rotates.empty() ? (layer + 1) % period == 0 : rotates[layer] == 0) spec.layer_specs[layer].rope.reset();
  }
  const bool uses_window = config.Bool("use_sliding_window", false);
  const auto slides = [&](int layer) { return uses_window && !spec.layer_specs[layer].rope; };
  SetWindows(config, ReadWindow(config, std::nullopt), slides, spec);
  return spec;
}

// The text half of Idefics3 and SmolVLM. The rest is in model/vision.
ModelSpec Idefics3(const Config& config) {
  const Config text = config.Object("text_config");
  if (text.String("model_type", "llama") != "llama") text.Refuse("model_type", "rote supports llama here");
  RefuseUnsupportedKinds(text);
  ModelSpec spec = Llama(text);
  spec.tied_embeddings = config.Bool("tie_word_embeddings", false);
  for (std::string* name : {&spec.names.embedding, &spec.names.final_norm, &spec.names.layer_prefix}) {
    name->insert(name->find('.'), ".text_model");
  }
  return spec;
}

struct Family {
  std::string_view model_type;
  ModelSpec (*read)(const Config&);
};

constexpr auto kFamilies = std::to_array<Family>({
    {"gemma2", Gemma2},
    {"gemma3", Gemma3},
    {"gemma3_text", Gemma3Text},
    {"idefics3", Idefics3},
    {"llama", Llama},
    {"mistral", Mistral},
    {"phi3", Phi3},
    {"qwen2", Qwen2},
    {"qwen3", Qwen3},
    {"smollm3", SmolLm3},
    {"smolvlm", Idefics3},
});

// A classifier or an embedding model has its family's model_type, but does not predict tokens.
void RequireLanguageModel(const Config& config) {
  const std::vector<std::string> classes = config.Strings("architectures");
  const auto predicts_tokens = [](const std::string& name) {
    return name.ends_with("ForCausalLM") || name.ends_with("ForConditionalGeneration");
  };
  if (!classes.empty() && std::ranges::none_of(classes, predicts_tokens)) {
    config.Refuse("architectures", "rote runs causal language models");
  }
}

}  // namespace

ModelSpec SpecFromConfig(const Config& config) {
  const std::string model_type = config.String("model_type");
  RefuseUnsupportedKinds(config);
  std::string supported;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) {
      RequireLanguageModel(config);
      ModelSpec spec = family.read(config);
      spec.family = model_type;
      return spec;
    }
    supported.append(supported.empty() ? "" : ", ").append(family.model_type);
  }
  config.Refuse("model_type", "rote does not know this architecture, and supports: " + supported);
}

ModelSpec ReadModelSpec(const std::filesystem::path& folder) { return SpecFromConfig(Config(folder / "config.json")); }

}  // namespace rote
