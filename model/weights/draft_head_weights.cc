#include "model/weights/draft_head_weights.h"

#include <algorithm>
#include <string>

#include "kernels/error.h"

namespace rote {
namespace {

struct HeadNames {
  std::string layer_prefix = "mtp.layers.";
  int layer = 0;
  std::string joiner = "mtp.fc";
  std::string embedding_norm = "mtp.pre_fc_norm_embedding";
  std::string state_norm = "mtp.pre_fc_norm_hidden";
  std::string final_norm = "mtp.norm";
};

HeadNames NamesOf(const ModelSpec& spec) {
  if (spec.draft_layers == 0) return {};
  const int layer = static_cast<int>(spec.layers.size());
  const std::string prefix = spec.names.layer_prefix + std::to_string(layer) + ".nextn.";
  return {spec.names.layer_prefix,    layer, prefix + "eh_proj", prefix + "enorm", prefix + "hnorm",
          prefix + "shared_head_norm"};
}

}  // namespace

std::optional<WeightSummary> SurveyDraftHead(const ModelSpec& spec, const Checkpoint& checkpoint,
                                             std::optional<Quantisation> quantisation) {
  if (!checkpoint.Has(NamesOf(spec).joiner + ".weight")) return std::nullopt;
  WeightStore store(checkpoint, nullptr, DType::kF32, quantisation);
  try {
    LoadDraftHead(spec, {}, store);
  } catch (const ModelError&) {
    return std::nullopt;  // The model gives the same tokens without it.
  }
  return store.summary();
}

DraftHeadWeights LoadDraftHead(const ModelSpec& spec, const DecoderWeights& model, WeightStore& store) {
  const HeadNames names = NamesOf(spec);
  LayerSpec layer = *std::ranges::find_if(spec.layers, [](const LayerSpec& any) { return !any.delta_net; });
  layer.attention.cache_group = 0;
  ModelSpec own = spec;
  own.names.layer_prefix = names.layer_prefix;
  own.layers.assign(names.layer + 1, layer);
  const auto norm = [&](const std::string& name) { return LoadNorm(spec, {name, spec.hidden}, store); };
  const DecoderWeights decoder{.embedding = model.embedding,
                               .layers = {LoadLayerWeights(own, names.layer, store)},
                               .final_norm = norm(names.final_norm),
                               .head = model.head};
  own.layers.resize(1);
  own.cache_groups = {{.elements_per_token = int64_t{2} * layer.attention.heads.kv_width()}};
  own.state_floats = 0;
  own.ropes.front().axes.clear();
  return {.spec = std::move(own),
          .decoder = decoder,
          .embedding_norm = norm(names.embedding_norm),
          .state_norm = norm(names.state_norm),
          .joiner = store.LoadLinear({{names.joiner, spec.hidden}}, 2 * spec.hidden).weight};
}

}  // namespace rote
