#include "model/weights/decoder_weights.h"

namespace rote {
namespace {

std::string LayerPrefix(const ModelSpec& spec, int layer) {
  return spec.names.layer_prefix + std::to_string(layer) + ".";
}

// The order of `count` query or key heads' rows in which the ops rotate them: i pairs with i + head_dim / 2, and what
// is not rotated ends each half. Scores are dot products, so any order will do that queries and keys share.
std::vector<WeightStore::Rows> HeadOrder(const ModelSpec& spec, int count) {
  const int head_dim = spec.heads.head_dim;
  const int pairs = static_cast<int>(spec.ropes.front().frequencies.size());
  const int unrotated = head_dim / 2 - pairs;  // In each half.
  if (unrotated == 0 && !spec.rope_pairs_neighbours) return {{.count = count * head_dim}};
  std::vector<WeightStore::Rows> order;
  for (int head = 0; head < count * head_dim; head += head_dim) {
    for (const int half : {0, 1}) {
      order.push_back(spec.rope_pairs_neighbours ? WeightStore::Rows{head + half, pairs, 2}
                                                 : WeightStore::Rows{head + half * pairs, pairs});
      if (unrotated > 0) order.push_back({head + 2 * pairs + half * unrotated, unrotated});
    }
  }
  return order;
}

std::vector<WeightStore::Part> QkvParts(const ModelSpec& spec, const std::string& prefix) {
  const HeadShape& heads = spec.heads;
  if (!spec.fused_qkv) {
    return {{prefix + spec.names.query, heads.query_width(), HeadOrder(spec, heads.heads)},
            {prefix + spec.names.key, heads.kv_width(), HeadOrder(spec, heads.kv_heads)},
            {prefix + spec.names.value, heads.kv_width()}};
  }
  std::vector<WeightStore::Rows> order = HeadOrder(spec, heads.heads + heads.kv_heads);
  order.push_back({heads.query_width() + heads.kv_width(), heads.kv_width()});
  return {{prefix + spec.names.qkv, heads.qkv_width(), order}};
}

std::vector<WeightStore::Part> GateUpParts(const ModelSpec& spec, const std::string& prefix) {
  if (spec.fused_gate_up) return {{prefix + spec.names.gate_up, 2 * spec.ffn}};
  return {{prefix + spec.names.gate, spec.ffn}, {prefix + spec.names.up, spec.ffn}};
}

NormWeights LoadNorm(const ModelSpec& spec, const WeightStore::Part& part, WeightStore& store) {
  return {.scale = store.LoadVector({part}, ".weight", spec.norm_adds_one ? 1 : 0), .epsilon = spec.norm_epsilon};
}

LayerWeights LoadLayer(const ModelSpec& spec, const std::string& prefix, WeightStore& store) {
  const TensorNames& names = spec.names;
  const auto norm = [&](const std::string& name) { return LoadNorm(spec, {prefix + name, spec.hidden}, store); };
  const auto post_norm = [&](const std::string& name) { return spec.post_norms ? norm(name) : NormWeights{}; };
  const auto head_norm = [&](const std::string& name) {
    if (!spec.head_norms) return NormWeights{};
    return LoadNorm(spec, {prefix + name, spec.heads.head_dim, HeadOrder(spec, 1)}, store);
  };
  return {
      .attention_norm = norm(names.attention_norm),
      .qkv = store.LoadLinear(QkvParts(spec, prefix), spec.hidden, spec.qkv_bias),
      .query_norm = head_norm(names.query_norm),
      .key_norm = head_norm(names.key_norm),
      .attention_output = store.LoadLinear({{prefix + names.attention_output, spec.hidden}}, spec.heads.query_width(),
                                           spec.attention_output_bias),
      .attention_post_norm = post_norm(names.attention_post_norm),
      .mlp_norm = norm(names.mlp_norm),
      .gate_up = store.LoadLinear(GateUpParts(spec, prefix), spec.hidden, spec.mlp_bias),
      .down = store.LoadLinear({{prefix + names.down, spec.hidden}}, spec.ffn, spec.mlp_bias),
      .mlp_post_norm = post_norm(names.mlp_post_norm),
  };
}

}  // namespace

void FindNestedNames(const Checkpoint& checkpoint, TensorNames& names) {
  for (const std::string prefix : {"model.language_model.", "language_model.model."}) {
    if (!checkpoint.Has(prefix + "norm.weight")) continue;
    names.embedding = prefix + "embed_tokens";
    names.final_norm = prefix + "norm";
    names.layer_prefix = prefix + "layers.";
    names.head = prefix.starts_with("model.") ? "lm_head" : "language_model.lm_head";
  }
}

DecoderWeights LoadDecoderWeights(const ModelSpec& spec, WeightStore& store) {
  const TensorNames& names = spec.names;
  const auto stored = [&](const std::string& name) { return store.checkpoint().Has(name + ".weight"); };
  const auto load_table = [&](const std::string& name) { return store.LoadTable({name, spec.vocab}, spec.hidden); };

  DecoderWeights weights;
  // A tied model may store either table or both. Two stored tables are used as they are, in case they differ.
  if (spec.tied_embeddings && !(stored(names.embedding) && stored(names.head))) {
    weights.embedding = weights.head = load_table(stored(names.head) ? names.head : names.embedding);
  } else {
    weights.embedding = load_table(names.embedding);
    weights.head = store.LoadLinear({{names.head, spec.vocab}}, spec.hidden).weight;
  }
  for (int layer = 0; layer < spec.layers; ++layer) {
    weights.layers.push_back(LoadLayer(spec, LayerPrefix(spec, layer), store));
  }
  weights.final_norm = LoadNorm(spec, {names.final_norm, spec.hidden}, store);
  return weights;
}

WeightSummary SurveyWeights(const ModelSpec& spec, const Checkpoint& checkpoint,
                            std::optional<Quantisation> quantisation) {
  WeightStore store(checkpoint, nullptr, DType::kF32, quantisation);
  LoadDecoderWeights(spec, store);
  store.RefuseUnusedTensors(spec.names.layer_prefix);
  const HostMatrix sample = checkpoint.Get(LayerPrefix(spec, 0) + spec.names.down + ".weight", {spec.hidden, spec.ffn});
  WeightSummary summary{.dtype = sample.dtype,
                        .bytes = store.bytes(),
                        .parameters = store.parameters(),
                        .bytes_by_type = store.bytes_by_type()};
  size_t most_quantised = 0;
  for (const auto& [dtype, bytes] : summary.bytes_by_type) {
    if (!IsQuantised(dtype) || bytes <= most_quantised) continue;
    most_quantised = bytes;
    summary.dtype = dtype;
  }
  return summary;
}

}  // namespace rote
