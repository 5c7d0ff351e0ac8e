#include "model/weights/decoder_weights.h"

namespace rote {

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
