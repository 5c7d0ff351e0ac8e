#include "model/weights/decoder_weights.h"

namespace rote {
namespace {

std::string LayerPrefix(const ModelSpec& spec, int layer) {
  return spec.names.layer_prefix + std::to_string(layer) + ".";
}

// The order of `count` query or key heads' rows in which the ops rotate them: i pairs with i + head_dim / 2, and what
// is not rotated ends each half. Scores are dot products, so any order will do that queries and keys share.
std::vector<WeightStore::Rows> HeadOrder(const ModelSpec& spec, const AttentionSpec& attention, int count) {
  const int head_dim = attention.heads.head_dim;
  const int pairs = attention.rope ? static_cast<int>(spec.ropes[*attention.rope].frequencies.size()) : head_dim / 2;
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

std::vector<WeightStore::Part> QkvParts(const ModelSpec& spec, const AttentionSpec& attention,
                                        const std::string& prefix) {
  const HeadShape& heads = attention.heads;
  if (!spec.fused_qkv) {
    return {{prefix + spec.names.query, heads.query_width(), HeadOrder(spec, attention, heads.heads)},
            {prefix + spec.names.key, heads.kv_width(), HeadOrder(spec, attention, heads.kv_heads)},
            {prefix + spec.names.value, heads.kv_width()}};
  }
  std::vector<WeightStore::Rows> order = HeadOrder(spec, attention, heads.heads + heads.kv_heads);
  order.push_back({heads.query_width() + heads.kv_width(), heads.kv_width()});
  return {{prefix + spec.names.qkv, heads.qkv_width(), order}};
}

std::vector<WeightStore::Part> GateUpParts(const ModelSpec& spec, int width, const std::string& prefix) {
  if (spec.fused_gate_up) return {{prefix + spec.names.gate_up, 2 * width}};
  return {{prefix + spec.names.gate, width}, {prefix + spec.names.up, width}};
}

NormWeights LoadNorm(const ModelSpec& spec, const WeightStore::Part& part, WeightStore& store, float factor = 1) {
  return {.scale = store.LoadVector({part}, ".weight", spec.norm_adds_one ? 1 : 0, factor),
          .epsilon = spec.norm_epsilon};
}

LayerWeights LoadLayer(const ModelSpec& spec, int index, WeightStore& store) {
  const LayerSpec& layer = spec.layers[index];
  const AttentionSpec& attention = layer.attention;
  const std::string prefix = LayerPrefix(spec, index);
  const TensorNames& names = spec.names;
  const auto norm = [&](const std::string& name) { return LoadNorm(spec, {prefix + name, spec.hidden}, store); };
  const auto post_norm = [&](const std::string& name) { return layer.post_norms ? norm(name) : NormWeights{}; };
  const auto head_norm = [&](const std::string& name) {
    if (!attention.head_norms) return NormWeights{};
    return LoadNorm(spec, {prefix + name, attention.heads.head_dim, HeadOrder(spec, attention, 1)}, store);
  };
  return {
      .attention_norm = norm(names.attention_norm),
      .qkv = store.LoadLinear(QkvParts(spec, attention, prefix), spec.hidden, attention.qkv_bias),
      .query_norm = head_norm(names.query_norm),
      .key_norm = head_norm(names.key_norm),
      .attention_output = store.LoadLinear({{prefix + names.attention_output, spec.hidden}},
                                           attention.heads.query_width(), attention.output_bias),
      .attention_post_norm = post_norm(names.attention_post_norm),
      .mlp_norm = norm(names.mlp_norm),
      .gate_up = store.LoadLinear(GateUpParts(spec, layer.mlp.width, prefix), spec.hidden, layer.mlp.bias),
      .down = store.LoadLinear({{prefix + names.down, spec.hidden}}, layer.mlp.width, layer.mlp.bias),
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
  const auto load_table = [&](const std::string& name) {
    return store.LoadVocabulary({name, spec.vocab}, spec.hidden, WeightUse::kTable);
  };

  DecoderWeights weights;
  // A tied model may store either table or both. Two stored tables are used as they are, in case they differ.
  if (spec.tied_embeddings && !(stored(names.embedding) && stored(names.head))) {
    weights.embedding = weights.head = load_table(stored(names.head) ? names.head : names.embedding);
  } else {
    weights.embedding = load_table(names.embedding);
    weights.head = store.LoadVocabulary({names.head, spec.vocab}, spec.hidden, WeightUse::kProducts);
  }
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    weights.layers.push_back(LoadLayer(spec, layer, store));
  }
  weights.final_norm = LoadNorm(spec, {names.final_norm, spec.hidden}, store, spec.logit_scale);
  return weights;
}

WeightSummary SurveyWeights(const ModelSpec& spec, const Checkpoint& checkpoint,
                            std::optional<Quantisation> quantisation) {
  WeightStore store(checkpoint, nullptr, DType::kF32, quantisation);
  LoadDecoderWeights(spec, store);
  store.RefuseUnusedTensors(spec.names.layer_prefix);
  WeightSummary summary = store.summary();
  const std::string sample = LayerPrefix(spec, 0) + spec.names.down + ".weight";
  summary.dtype = quantisation ? quantisation->dtype
                               : checkpoint.Outline(sample, {spec.hidden, spec.layers[0].mlp.width}).matrix.dtype;
  if (quantisation) return summary;
  size_t most_quantised = 0;
  for (const auto& [dtype, bytes] : summary.bytes_by_type) {
    if (!IsQuantised(dtype) || bytes <= most_quantised) continue;
    most_quantised = bytes;
    summary.dtype = dtype;
  }
  return summary;
}

}  // namespace rote
