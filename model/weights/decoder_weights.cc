#include "model/weights/decoder_weights.h"

#include <cmath>
#include <numbers>

namespace rote {
namespace {

// The sum of the two is divided by sqrt(2), and the projection by sqrt(hidden), which to its norm is a larger epsilon.
LayerInputWeights LoadLayerInputs(const ModelSpec& spec, WeightStore& store) {
  const LayerInputNames& names = spec.names.layer_inputs;
  const int width = spec.layer_input_width;
  const int all = static_cast<int>(spec.layers.size()) * width;
  NormWeights norm = LoadNorm(spec, {names.norm, width}, store, 1 / std::numbers::sqrt2_v<float>);
  norm.epsilon *= static_cast<float>(spec.hidden);
  return {.table = store.LoadHostTable({names.table, spec.vocab}, all),
          .table_scale = static_cast<float>(std::sqrt(width / 2.0)),
          .projection = store.LoadAsStored({{names.projection, all}}, spec.hidden),
          .norm = norm};
}

}  // namespace

void FindNestedNames(const Checkpoint& checkpoint, TensorNames& names) {
  for (const std::string prefix : {"model.language_model.", "language_model.model."}) {
    if (!checkpoint.Has(prefix + "norm.weight")) continue;
    LayerInputNames& inputs = names.layer_inputs;
    for (std::string* name :
         {&names.embedding, &names.final_norm, &names.layer_prefix, &inputs.table, &inputs.projection, &inputs.norm}) {
      name->replace(0, name->find('.') + 1, prefix);
    }
    names.head = prefix.starts_with("model.") ? "lm_head" : "language_model.lm_head";
  }
}

DecoderWeights LoadDecoderWeights(const ModelSpec& spec, WeightStore& store) {
  const TensorNames& names = spec.names;
  const auto stored = [&](const std::string& name) { return store.checkpoint().Has(name + ".weight"); };
  const auto load_table = [&](const std::string& name) {
    return store.LoadVocabulary({name, spec.vocab}, spec.hidden, {.is_table = true});
  };

  DecoderWeights weights;
  // A tied model may store either table or both. Two stored tables are used as they are, in case they differ.
  if (spec.tied_embeddings && !(stored(names.embedding) && stored(names.head))) {
    weights.embedding = weights.head = load_table(stored(names.head) ? names.head : names.embedding);
  } else {
    weights.embedding = load_table(names.embedding);
    weights.head = store.LoadVocabulary({names.head, spec.vocab}, spec.hidden, {});
  }
  if (spec.layer_input_width > 0) weights.layer_inputs = LoadLayerInputs(spec, store);
  for (int layer = 0; layer < std::ssize(spec.layers); ++layer) {
    weights.layers.push_back(LoadLayerWeights(spec, layer, store));
  }
  weights.final_norm = LoadNorm(spec, {names.final_norm, spec.hidden}, store, spec.logit_scale);
  return weights;
}

WeightSummary SurveyWeights(const ModelSpec& spec, const Checkpoint& checkpoint,
                            std::optional<Quantisation> quantisation) {
  WeightStore store(checkpoint, nullptr, DType::kF32, quantisation);
  LoadDecoderWeights(spec, store);
  for (int draft = 0; draft < spec.draft_layers; ++draft) {
    store.PassOver(spec.names.layer_prefix + std::to_string(spec.layers.size() + draft) + ".");
  }
  store.RefuseUnusedTensors(spec.names.layer_prefix);
  // Beside a quantised table, a tensor that was not read would have changed its values.
  for (const std::string& table : {spec.names.embedding, spec.names.head}) {
    if (!checkpoint.Has(table + ".weight")) continue;
    if (IsQuantised(checkpoint.Outline(table + ".weight", {spec.vocab, spec.hidden}).matrix.dtype)) {
      store.RefuseUnusedTensors(table + ".");
    }
  }
  WeightSummary summary = store.summary();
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
