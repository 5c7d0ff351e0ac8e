#include "model/decoder_weights.h"

namespace rote {
namespace {

std::string LayerPrefix(const ModelSpec& spec, int layer) {
  return spec.names.layer_prefix + std::to_string(layer) + ".";
}

NormWeights LoadNorm(const ModelSpec& spec, const std::string& name, WeightStore& store) {
  return {.scale = store.LoadVector({{name, spec.hidden}}), .epsilon = spec.norm_epsilon};
}

LayerWeights LoadLayer(const ModelSpec& spec, const std::string& prefix, WeightStore& store) {
  const TensorNames& names = spec.names;
  const HeadShape& heads = spec.heads;
  return {
      .attention_norm = LoadNorm(spec, prefix + names.attention_norm, store),
      .qkv = store.LoadLinear({{prefix + names.query, heads.query_width()},
                               {prefix + names.key, heads.kv_width()},
                               {prefix + names.value, heads.kv_width()}},
                              spec.hidden, spec.qkv_bias),
      .attention_output = store.LoadLinear({{prefix + names.attention_output, spec.hidden}}, heads.query_width(),
                                           spec.attention_output_bias),
      .mlp_norm = LoadNorm(spec, prefix + names.mlp_norm, store),
      .gate_up = store.LoadLinear({{prefix + names.gate, spec.ffn}, {prefix + names.up, spec.ffn}}, spec.hidden,
                                  spec.mlp_bias),
      .down = store.LoadLinear({{prefix + names.down, spec.hidden}}, spec.ffn, spec.mlp_bias),
  };
}

}  // namespace

DecoderWeights LoadDecoderWeights(const ModelSpec& spec, WeightStore& store) {
  const TensorNames& names = spec.names;
  const auto stored = [&](const std::string& name) { return store.checkpoint().Has(name + ".weight"); };
  const auto load_table = [&](const std::string& name) {
    return store.LoadLinear({{name, spec.vocab}}, spec.hidden).weight;
  };

  DecoderWeights weights;
  // A tied model may store either table or both. Two stored tables are used as they are, in case they differ.
  if (spec.tied_embeddings && !(stored(names.embedding) && stored(names.head))) {
    weights.embedding = weights.head = load_table(stored(names.head) ? names.head : names.embedding);
  } else {
    weights.embedding = load_table(names.embedding);
    weights.head = load_table(names.head);
  }
  for (int layer = 0; layer < spec.layers; ++layer) {
    weights.layers.push_back(LoadLayer(spec, LayerPrefix(spec, layer), store));
  }
  weights.final_norm = LoadNorm(spec, names.final_norm, store);
  return weights;
}

WeightSummary SurveyWeights(const ModelSpec& spec, const Checkpoint& checkpoint) {
  WeightStore store(checkpoint, nullptr, DType::kF32);
  LoadDecoderWeights(spec, store);
  store.RefuseUnusedTensors(spec.names.layer_prefix);
  const HostMatrix sample = checkpoint.Get(LayerPrefix(spec, 0) + spec.names.down + ".weight", {spec.hidden, spec.ffn});
  return {.dtype = sample.dtype, .bytes = store.bytes(), .parameters = store.parameters()};
}

}  // namespace rote
