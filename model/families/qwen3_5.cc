#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "model/families/family.h"

// Qwen3.5 and its successors, which mix Gated DeltaNet layers with attention.
namespace rote {
namespace {

DeltaShape ReadDeltaShape(const Config& config) {
  const DeltaShape shape = {.key_heads = config.Int("linear_num_key_heads", kHeads, 16),
                            .value_heads = config.Int("linear_num_value_heads", kHeads, 32),
                            .key_dim = config.Int("linear_key_head_dim", kHeadDim, 128),
                            .value_dim = config.Int("linear_value_head_dim", kHeadDim, 128)};
  if (shape.value_heads % shape.key_heads != 0) {
    config.Refuse("linear_num_key_heads", fmt::format("it must divide linear_num_value_heads, {}", shape.value_heads));
  }
  if (config.IsActive("linear_conv_kernel_dim", kConvolutionTaps) || config.IsNull("linear_conv_kernel_dim")) {
    config.Refuse("linear_conv_kernel_dim", fmt::format("rote needs it to be {}", kConvolutionTaps));
  }
  for (const char* key : {"hidden_act", "output_gate_type"}) {
    const std::string name = config.String(key, "silu");
    if (name != "silu" && name != "swish") config.Refuse(key, "this family needs silu");
  }
  return shape;
}

ModelSpec Qwen35Text(const Config& config, const FamilyDefaults& defaults) {
  ModelSpec spec = ReadCommonSpec(config, defaults);
  spec.ropes = {ReadPartialRope(config, spec, 0.25)};
  ReadRopeAxes(config, {11, 11, 10}, spec.ropes.front());
  spec.norm_adds_one = true;
  ReadAttentionBias(config, spec);
  if (!config.Bool("attn_output_gate", true)) config.Refuse("attn_output_gate", "this family gates its attention");

  const DeltaShape shape = ReadDeltaShape(config);
  const int period = config.Int("full_attention_interval", kLayerPeriod, 4);
  const std::vector<bool> recurs =
      ReadLayerTypes(config, spec, "linear_attention", [&](int layer) { return (layer + 1) % period != 0; });
  if (std::ranges::count(recurs, false) == 0) config.Refuse("layer_types", "rote needs a layer of full_attention");
  for (size_t index = 0; index < recurs.size(); ++index) {
    LayerSpec& layer = spec.layers[index];
    layer.attention.head_norms = layer.attention.output_gate = true;
    if (recurs[index]) layer.delta_net = shape;
  }
  return spec;
}

ModelSpec Dense(const Config& config) {
  return Qwen35Text(config, {.vocab = 248320,
                             .hidden = 4096,
                             .ffn = 12288,
                             .layers = 32,
                             .heads = 16,
                             .kv_heads = 4,
                             .head_dim = 256,
                             .context = 32768});
}

ModelSpec WithExperts(const Config& config) {
  ModelSpec spec = Qwen35Text(config, {.vocab = 248320,
                                       .hidden = 2048,
                                       .ffn = 1,
                                       .layers = 40,
                                       .heads = 16,
                                       .kv_heads = 2,
                                       .head_dim = 256,
                                       .context = 32768,
                                       .has_experts = true});
  if (config.IsActive("mlp_only_layers")) config.Refuse("mlp_only_layers", "this family has experts in every layer");
  for (LayerSpec& layer : spec.layers) {
    layer.experts = ReadExpertShape(config, spec, {.count = 256, .chosen = 8, .width = 512});
    layer.mlp.width = config.Int("shared_expert_intermediate_size", kMlpWidth, 512);
  }
  return spec;
}

template <ModelSpec (*kRead)(const Config&)>
ModelSpec Qwen35Multimodal(const Config& config) {
  return ReadTextConfig(config, kRead, /*tied_by_default=*/false);
}

void RespellQwen35(GgufKeys& keys, Json& config) {
  keys.Respell({{"ssm.conv_kernel", "linear_conv_kernel_dim"},
                {"ssm.state_size", "linear_key_head_dim"},
                {"ssm.group_count", "linear_num_key_heads"},
                {"ssm.time_step_rank", "linear_num_value_heads"},
                {"full_attention_interval", "full_attention_interval"}},
               config);
  config["linear_value_head_dim"] =
      static_cast<int64_t>(keys.TakeSize("ssm.inner_size") / keys.TakeSize("ssm.time_step_rank"));
  config.emplace("partial_rotary_factor", 1);
  RespellRopeSections(keys, config);

  // The last blocks are the draft head.
  const Json drafts = keys.Take("nextn_predict_layers");
  const double draft_blocks = drafts.is_null() || drafts == 0 ? 0 : keys.TakeSize("nextn_predict_layers");
  const auto layers = static_cast<int64_t>(keys.TakeSize("block_count") - draft_blocks);
  config["num_hidden_layers"] = layers;
  for (const Json& recurs : keys.Take("attention.recurrent_layers")) {
    Json& types = config["layer_types"];
    if (std::ssize(types) < layers) types.push_back(recurs == 0 ? "full_attention" : "linear_attention");
  }
}

void RespellWithExperts(GgufKeys& keys, Json& config) {
  RespellQwen35(keys, config);
  RespellExperts(keys, config);
  keys.Respell({{"expert_shared_feed_forward_length", "shared_expert_intermediate_size"}}, config);
}

}  // namespace

constinit const Family kQwen35 = {"qwen3_5", Qwen35Multimodal<Dense>};
constinit const Family kQwen35Text = {
    "qwen3_5_text", Dense, {.architecture = "qwen35", .respell = RespellQwen35, .mlp_norm = "post_attention_norm"}};
constinit const Family kQwen35Moe = {"qwen3_5_moe", Qwen35Multimodal<WithExperts>};
constinit const Family kQwen35MoeText = {
    "qwen3_5_moe_text",
    WithExperts,
    {.architecture = "qwen35moe", .respell = RespellWithExperts, .mlp_norm = "post_attention_norm"}};

}  // namespace rote
