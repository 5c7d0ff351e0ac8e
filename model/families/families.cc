#include "model/families/families.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "model/families/common.h"
#include "model/families/config.h"

namespace rote {
namespace {

// Llama 2 and 3, SmolLM2, TinyLlama.
ModelSpec Llama(const Config& config) {
  ModelSpec spec = ReadCommonSpec(config, {.vocab = 32000,
                                           .hidden = 4096,
                                           .ffn = 11008,
                                           .layers = 32,
                                           .heads = 32,
                                           .context = 2048,
                                           .norm_epsilon = 1e-6,
                                           .rope_theta = 1e4});
  spec.qkv_bias = spec.attention_output_bias = config.Bool("attention_bias", false);
  spec.mlp_bias = config.Bool("mlp_bias", false);
  if (config.Number("sliding_window", {0, 1e18}, spec.context) < spec.context) {
    config.Refuse("sliding_window", "the llama family has no window");
  }
  return spec;
}

// The text half of Idefics3 and SmolVLM. The rest is in model/vision.
ModelSpec Idefics3(const Config& config) {
  const Config text = config.Object("text_config");
  if (text.String("model_type", "llama") != "llama") text.Refuse("model_type", "rote supports llama here");
  if (config.IsActive("quantization_config")) {
    config.Refuse("quantization_config", "rote does not read this format, so use the unquantised model");
  }
  ModelSpec spec = Llama(text);
  spec.family = config.String("model_type");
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

constexpr std::array kFamilies = {Family{"llama", Llama}, Family{"idefics3", Idefics3}, Family{"smolvlm", Idefics3}};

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

ModelSpec ReadModelSpec(const std::filesystem::path& folder) {
  const Config config(folder / "config.json");
  const std::string model_type = config.String("model_type");
  std::string supported;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) {
      RequireLanguageModel(config);
      return family.read(config);
    }
    supported.append(supported.empty() ? "" : ", ").append(family.model_type);
  }
  config.Refuse("model_type", "rote does not know this architecture, and supports: " + supported);
}

}  // namespace rote
