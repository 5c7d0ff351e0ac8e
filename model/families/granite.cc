#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "model/families/family.h"

namespace rote {
namespace {

ModelSpec Granite(const Config& config) {
  ModelSpec spec = kLlama.read(config);
  const auto read = [&](std::string_view key) { return config.Number(key, {1e-6, 1e6}, 1); };
  // Norms do not see a vector's length. So in place of multiplying what each layer adds, the whole stream is divided.
  const double residual = read("residual_multiplier");
  spec.embedding_scale = static_cast<float>(read("embedding_multiplier") / residual);
  spec.norm_epsilon = static_cast<float>(spec.norm_epsilon / (residual * residual));
  spec.logit_scale = static_cast<float>(1 / read("logits_scaling"));
  for (LayerSpec& layer : spec.layers) layer.attention.scores.scale = static_cast<float>(read("attention_multiplier"));
  return spec;
}

// Granite 4 without Mamba layers or experts.
ModelSpec GraniteHybrid(const Config& config) {
  ModelSpec spec = Granite(config);
  const std::vector<std::string> types = config.Strings("layer_types");
  const auto attends = [](const std::string& type) { return type == "attention" || type == "full_attention"; };
  if (types.size() != spec.layers.size() || !std::ranges::all_of(types, attends)) {
    config.Refuse("layer_types", "rote needs attention in every layer, and does not run Mamba");
  }
  if (!config.Has("num_local_experts")) config.Refuse("num_local_experts", "rote needs it to be 0");
  if (config.String("position_embedding_type", "") != "rope") config.Refuse("position_embedding_type", "expected rope");
  for (LayerSpec& layer : spec.layers) layer.mlp.width = config.Int("shared_intermediate_size", kMlpWidth, 1024);
  spec.fused_gate_up = true;
  spec.names.gate_up = "shared_mlp.input_linear";
  spec.names.down = "shared_mlp.output_linear";
  return spec;
}

void RespellGranite(GgufKeys& keys, Json& config) {
  config["attention_multiplier"] = 1 / std::sqrt(config["head_dim"].get<double>());
  keys.Respell({{"attention.scale", "attention_multiplier"}, {"embedding_scale", "embedding_multiplier"}}, config);
  keys.Respell({{"residual_scale", "residual_multiplier"}, {"logit_scale", "logits_scaling"}}, config);
  if (const Json width = keys.Take("expert_shared_feed_forward_length"); width > 0) config["intermediate_size"] = width;
  keys.Expect("rope.scaling.finetuned", true, "in this family that turns RoPE off");
  keys.TakeAllUnder("ssm.");  // They are written even if no layer has a use for them.
}

}  // namespace

constinit const Family kGranite = {"granite", Granite, {"granite", /*rope_pairs_neighbours=*/true, RespellGranite}};
constinit const Family kGraniteHybrid = {"granitemoehybrid", GraniteHybrid};

}  // namespace rote
