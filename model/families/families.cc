#include "model/families/families.h"

#include <algorithm>
#include <array>
#include <string>

#include "model/families/family.h"
#include "model/support/folder_files.h"

namespace rote {
namespace {

constexpr std::array kFamilies = {
    &kGemma2,        &kGemma3,  &kGemma3Text,    &kGemma4,   &kGemma4Text, &kGemma4Unified, &kGemma4UnifiedText,
    &kGptOss,        &kGranite, &kGraniteHybrid, &kIdefics3, &kLlama,      &kMistral,       &kPhi3,
    &kQwen2,         &kQwen3,   &kQwen3Moe,      &kQwen3Vl,  &kQwen35,     &kQwen35Text,    &kQwen35Moe,
    &kQwen35MoeText, &kSmolLm3, &kSmolVlm};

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

// A window that the context cannot outgrow is none.
void GroupCaches(ModelSpec& spec) {
  std::vector<CacheGroupSpec>& groups = spec.cache_groups;
  for (LayerSpec& layer : spec.layers) {
    if (layer.delta_net) {
      spec.state_floats += layer.delta_net->state_floats();
      continue;
    }
    AttentionSpec& attention = layer.attention;
    const int window = attention.scores.window < spec.context ? attention.scores.window : 0;
    attention.cache_group =
        static_cast<int>(std::ranges::find(groups, window, &CacheGroupSpec::window) - groups.begin());
    if (attention.cache_group == std::ssize(groups)) groups.push_back({.window = window});
    if (!attention.reads_layer) groups[attention.cache_group].elements_per_token += 2 * attention.heads.kv_width();
  }
}

}  // namespace

std::span<const Family* const> Families() { return kFamilies; }

ModelSpec SpecFromConfig(const Config& config) {
  const std::string model_type = config.String("model_type");
  std::string supported;
  for (const Family* family : kFamilies) {
    if (family->model_type == model_type) {
      if (!family->layers_vary) RefuseUnsupportedKinds(config);
      RequireLanguageModel(config);
      ModelSpec spec = family->read(config);
      spec.family = model_type;
      GroupCaches(spec);
      return spec;
    }
    supported.append(supported.empty() ? "" : ", ").append(family->model_type);
  }
  config.Refuse("model_type", "rote does not know this architecture, and supports: " + supported);
}

ModelSpec ReadModelSpec(const std::filesystem::path& folder) { return SpecFromConfig(Config(folder / kConfigFile)); }

}  // namespace rote
