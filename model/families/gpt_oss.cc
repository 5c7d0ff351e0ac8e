#include <nlohmann/json.hpp>

#include "model/families/family.h"

namespace rote {
namespace {

ModelSpec GptOss(const Config& config) {
  ModelSpec spec = ReadCommonSpec(config, {.vocab = 201088,
                                           .hidden = 2880,
                                           .ffn = 2880,
                                           .layers = 36,
                                           .heads = 64,
                                           .kv_heads = 8,
                                           .head_dim = 64,
                                           .context = 131072,
                                           .norm_epsilon = 1e-5,
                                           .has_experts = true});
  const Json yarn = {
      {"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {"original_max_position_embeddings", 4096}};
  spec.ropes = {ReadRopeOr(config, spec, 150000, yarn)};
  SetWindows(config, ReadWindow(config, 128), [](int layer) { return layer % 2 == 0; }, spec);
  if (config.IsActive("swiglu_limit", kClampLimit)) config.Refuse("swiglu_limit", "rote clamps at 7");
  for (LayerSpec& layer : spec.layers) {
    layer.attention.qkv_bias = layer.attention.output_bias = config.Bool("attention_bias", true);
    layer.attention.has_sinks = true;
    layer.experts =
        ReadExpertShape(config, spec, {.count = 128, .chosen = 4, .width = 2880}, {.width = "intermediate_size"});
    layer.mlp = {.activation = Activation::kClampedSilu, .bias = true};
  }
  spec.thinking = ThinkingStyle::kChannels;
  spec.interleaves_experts = true;
  spec.names.experts.router = "mlp.router";
  spec.names.experts.each = "";
  return spec;
}

void RespellGptOss(GgufKeys& keys, Json& config) {
  RespellExperts(keys, config);
  config["intermediate_size"] = config["moe_intermediate_size"];
  config["rope_scaling"].emplace("truncate", false);
  keys.Respell({{"attention.sliding_window", "sliding_window"}}, config);
}

}  // namespace

constinit const Family kGptOss = {
    "gpt_oss", GptOss, {.architecture = "gpt-oss", .respell = RespellGptOss, .mlp_norm = "post_attention_norm"}};

}  // namespace rote
