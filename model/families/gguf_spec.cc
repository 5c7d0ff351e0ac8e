#include "model/families/gguf_spec.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "kernels/error.h"
#include "model/families/families.h"
#include "model/families/family.h"

// The metadata is respelt as a config.json, so that the family functions serve both formats. Where GGUF has no key for
// something, the value is the one that llama.cpp takes.
namespace rote {
namespace {

constexpr std::string_view kArchitectureKey = "general.architecture";
constexpr const char* kRopeDivisors = "rope_freqs.weight";
constexpr const char* kLongDivisors = "rope_factors_long.weight";
constexpr const char* kShortDivisors = "rope_factors_short.weight";

// One for each rotated pair.
std::vector<float> ReadDivisors(const GgufFile& file, const char* name, int64_t pairs) {
  std::vector<float> divisors(pairs, 1);
  if (!file.has_data()) return divisors;
  const HostMatrix tensor = file.Get(name, {pairs});
  Convert(tensor.data, tensor.dtype, divisors.data(), DType::kF32, pairs);
  if (!std::ranges::all_of(divisors, [](float divisor) { return divisor > 0 && std::isnormal(divisor); })) {
    throw ModelError(fmt::format("{}: tensor {} must hold positive numbers", file.path().string(), name));
  }
  return divisors;
}

void RespellRope(const GgufFile& file, GgufKeys& keys, Json& config) {
  config["rope_theta"] = 1e4;
  keys.Respell(
      {{"rope.freq_base", "rope_theta"}, {"rope.scaling.original_context_length", "original_max_position_embeddings"}},
      config);
  keys.Take("rope.scaling.finetuned");  // A remark on the training.
  const auto head_dim = config["head_dim"].get<double>();
  const double width = keys.TakeSize("rope.dimension_count", head_dim);
  if (width > kHeadDim.max) {
    keys.Refuse(width == head_dim ? "attention.key_length" : "rope.dimension_count",
                fmt::format("a head may have {} values", kHeadDim.max));
  }
  // The half keeps the product from rounding down to the width before.
  if (width != head_dim) config["partial_rotary_factor"] = (width + 0.5) / head_dim;

  Json rope = {{"rope_type", file.Has(kLongDivisors) ? "longrope" : "linear"}, {"factor", 0}};
  keys.Respell({{"rope.scaling.type", "rope_type"}, {"rope.scale_linear", "factor"}, {"rope.scaling.factor", "factor"}},
               rope);
  if (rope["factor"] == 0 || rope["rope_type"] == "none") rope["factor"] = 1;
  if (rope["rope_type"] == "none" || (rope["rope_type"] == "linear" && rope["factor"] == 1)) {
    rope["rope_type"] = "default";
  }
  if (rope["rope_type"] == "yarn") {
    // The converter writes a config's attn_factor here, which transformers passes over, and so does llama.cpp.
    keys.Take("rope.scaling.yarn_attn_factor");
    keys.Respell({{"rope.scaling.yarn_beta_fast", "beta_fast"},
                  {"rope.scaling.yarn_beta_slow", "beta_slow"},
                  {"rope.scaling.yarn_truncate", "truncate"}},
                 rope);
    keys.Expect("rope.scaling.yarn_ext_factor", 1, "rote does not apply it");
  }
  if (rope["rope_type"] == "longrope") {
    keys.Respell({{"rope.scaling.attn_factor", "attention_factor"}}, rope);
    rope["long_factor"] = ReadDivisors(file, kLongDivisors, static_cast<int64_t>(width / 2));
    rope["short_factor"] = ReadDivisors(file, kShortDivisors, static_cast<int64_t>(width / 2));
  } else {
    keys.Expect("rope.scaling.attn_factor", 1, "rote applies it only to LongRoPE");
  }
  config["rope_scaling"] = rope;
}

Json RespellAsConfig(const GgufFile& file, const Family& family) {
  GgufKeys keys(file, family.gguf.architecture);
  const Json experts = keys.Take("expert_count");
  keys.Take("expert_used_count");
  keys.Expect("attention.causal", true, "rote runs causal language models");
  keys.Expect("pooling_type", 0, "rote runs causal language models");

  const double heads = keys.TakeSize("attention.head_count");
  const double hidden = keys.TakeSize("embedding_length");
  const auto* tokens = file.Find<GgufFile::Strings>("tokenizer.ggml.tokens");
  const auto size = [&](std::string_view key, std::optional<double> fallback = {}) {
    return static_cast<int64_t>(keys.TakeSize(key, fallback));
  };
  const auto first_layers_size = [&](std::string_view key, std::optional<double> fallback) {
    if (!family.layers_vary) return size(key, fallback);
    return keys.TakeSizes(key, std::min<int64_t>(size("block_count"), kLayers.max)).front();
  };
  Json config = {
      {"model_type", family.model_type},
      {"vocab_size", size("vocab_size", tokens == nullptr ? std::nullopt : std::optional<double>(tokens->size()))},
      {"hidden_size", static_cast<int64_t>(hidden)},
      {"intermediate_size",
       first_layers_size("feed_forward_length", experts > 0 ? std::optional<double>(1) : std::nullopt)},
      {"num_hidden_layers", size("block_count")},
      {"num_attention_heads", static_cast<int64_t>(heads)},
      {"num_key_value_heads", first_layers_size("attention.head_count_kv", heads)},
      {"head_dim", size("attention.key_length", std::floor(hidden / heads))},
      {"max_position_embeddings", size("context_length")},
      {"rms_norm_eps", keys.Take("attention.layer_norm_rms_epsilon")},
      {"tie_word_embeddings", !file.Has("output.weight")},
  };
  if (config["rms_norm_eps"].is_null()) keys.Refuse("attention.layer_norm_rms_epsilon", "it is required");
  keys.Expect("attention.value_length", config["head_dim"], "rote needs keys and values of one size");
  RespellRope(file, keys, config);

  if (family.gguf.respell != nullptr) family.gguf.respell(keys, config);
  if (!config.contains("num_experts")) {
    keys.Expect("expert_count", 0, "rote runs no mixture-of-experts models of this family");
  }
  keys.RefuseTheRest();
  return config;
}

TensorNames GgufTensorNames() {
  return {.embedding = "token_embd",
          .final_norm = "output_norm",
          .head = "output",
          .layer_prefix = "blk.",
          .attention_norm = "attn_norm",
          .query = "attn_q",
          .key = "attn_k",
          .value = "attn_v",
          .qkv = "attn_qkv",
          .query_norm = "attn_q_norm",
          .key_norm = "attn_k_norm",
          .attention_output = "attn_output",
          .attention_post_norm = "post_attention_norm",
          .mlp_norm = "ffn_norm",
          .gate = "ffn_gate",
          .up = "ffn_up",
          .gate_up = "ffn_up",
          .down = "ffn_down",
          .mlp_post_norm = "post_ffw_norm",
          .sinks = "attn_sinks.weight",
          .output_scale = "layer_output_scale.weight",
          .delta_net = {.channels = "attn_qkv",
                        .gate = "attn_gate",
                        .channels_and_gate = "attn_qkv_gate",
                        .strength = "ssm_beta",
                        .step = "ssm_alpha",
                        .strength_and_step = "ssm_beta_alpha",
                        .taps = "ssm_conv1d",
                        .norm = "ssm_norm",
                        .output = "ssm_out",
                        .decay_rates = "ssm_a",
                        .step_bias = "ssm_dt.bias"},
          .experts = {.router = "ffn_gate_inp",
                      .shared_router = "ffn_gate_inp_shexp",
                      .shared_gate = "ffn_gate_shexp",
                      .shared_up = "ffn_up_shexp",
                      .shared_down = "ffn_down_shexp",
                      .each = "",
                      .gates = "ffn_gate_exps",
                      .ups = "ffn_up_exps",
                      .gate_ups = "ffn_gate_up_exps",
                      .downs = "ffn_down_exps",
                      .stack_suffix = ".weight",
                      .router_norm = "ffn_gate_inp.scale",
                      .scales = "ffn_down_exps.scale",
                      .norm = "pre_ffw_norm_2",
                      .post_norm = "post_ffw_norm_2",
                      .mlp_post_norm = "post_ffw_norm_1"},
          .layer_inputs = {.table = "per_layer_token_embd",
                           .projection = "per_layer_model_proj",
                           .norm = "per_layer_proj_norm",
                           .gate = "inp_gate",
                           .output = "proj",
                           .post_norm = "post_norm"}};
}

void DescribeTensors(const GgufFile& file, const GgufDialect& dialect, ModelSpec& spec) {
  spec.names = GgufTensorNames();
  if (!dialect.mlp_norm.empty()) spec.names.mlp_norm = dialect.mlp_norm;
  const auto attends = [](const LayerSpec& layer) { return !layer.delta_net; };
  const std::string first = fmt::format("blk.{}.", std::ranges::find_if(spec.layers, attends) - spec.layers.begin());
  const AttentionSpec& attention = spec.layers.front().attention;
  spec.fused_qkv = file.Has(first + "attn_qkv.weight") && !attention.output_gate && !attention.value_norms;
  for (LayerSpec& layer : spec.layers) {
    layer.attention.qkv_bias = file.Has(first + (spec.fused_qkv ? "attn_qkv.bias" : "attn_q.bias"));
    layer.attention.output_bias = file.Has(first + "attn_output.bias");
    if (!layer.experts) layer.mlp.bias = file.Has(first + "ffn_down.bias");
    if (layer.delta_net) layer.delta_net->cycles_key_heads = true;
  }
  const double blocks = GgufKeys(file, dialect.architecture).TakeSize("block_count");
  spec.draft_layers = static_cast<int>(std::min<double>(blocks, kLayers.max)) - static_cast<int>(spec.layers.size());
  spec.stores_log_rates = spec.interleaves_experts = false;
  spec.norm_adds_one = false;  // The converter has added it.
  spec.rope_pairs_neighbours = dialect.rope_pairs_neighbours;

  std::set<std::string> known = {"token_embd.weight", "output_norm.weight", "output.weight"};
  if (const LayerInputNames& names = spec.names.layer_inputs; spec.layer_input_width > 0) {
    known.insert({names.table + ".weight", names.projection + ".weight", names.norm + ".weight"});
  }
  RopeSpec& rope = spec.ropes.front();
  if (rope.short_length > 0) {
    known.insert({kLongDivisors, kShortDivisors});
  } else if (dialect.needs_rope_divisors || (&dialect == &kLlama.gguf && file.Has(kRopeDivisors))) {
    known.insert(kRopeDivisors);
    const std::vector<float> divisors = ReadDivisors(file, kRopeDivisors, std::ssize(rope.frequencies));
    std::ranges::transform(rope.frequencies, divisors, rope.frequencies.begin(), std::divides());
  }
  // The layers' tensors are checked as they are loaded.
  for (const std::string& name : file.Names()) {
    if (name.starts_with(spec.names.layer_prefix) || known.contains(name)) continue;
    throw ModelError(fmt::format("{}: rote has no use for the tensor {}", file.path().string(), name));
  }
}

}  // namespace

ModelSpec ReadModelSpec(const GgufFile& file) {
  const auto architecture = file.Required<std::string_view>(kArchitectureKey);
  std::vector<std::string_view> supported;
  for (const Family* family : Families()) {
    if (family->gguf.architecture.empty()) continue;
    if (supported.emplace_back(family->gguf.architecture) != architecture) continue;
    ModelSpec spec =
        SpecFromConfig(Config(RespellAsConfig(file, *family), file.path().string() + ", read as a config"));
    DescribeTensors(file, family->gguf, spec);
    return spec;
  }
  file.Refuse(kArchitectureKey,
              fmt::format("rote does not know this architecture, and supports: {}", fmt::join(supported, ", ")));
}

GenerationDefaults ReadGenerationDefaults(const GgufFile& file) {
  Json config = Json::object();
  GgufKeys(file, "general.sampling")
      .Respell({{"temp", "temperature"},
                {"top_k", "top_k"},
                {"top_p", "top_p"},
                {"min_p", "min_p"},
                {"penalty_repeat", "repetition_penalty"}},
               config);
  GenerationDefaults defaults;
  ReadSampling(Config(std::move(config), file.path().string() + ", under general.sampling"), defaults.settings);
  constexpr std::string_view kSuppressedKey = "tokenizer.ggml.suppress_tokens";
  const auto* suppressed = file.Find<GgufFile::Numbers>(kSuppressedKey);
  for (const double token : suppressed != nullptr ? std::span(*suppressed) : std::span<const double>()) {
    if (token < 0 || token >= 1e9 || token != std::floor(token)) file.Refuse(kSuppressedKey, "expected token ids");
    defaults.suppressed_tokens.push_back(static_cast<int32_t>(token));
  }
  return defaults;
}

}  // namespace rote
