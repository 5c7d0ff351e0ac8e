#include "engine/execute/loaded_model.h"

#include <fmt/core.h>

#include <algorithm>

#include "kernels/error.h"

namespace rote {
namespace {

void RefuseIfTooLarge(const Model& model, const DeviceInfo& device) {
  // The CPU reads weights from the page cache, which counts as free memory or as used, as it happens.
  const bool on_cpu = device.kind == "cpu";
  const size_t room = on_cpu ? device.total_bytes : device.free_bytes;
  const size_t needed = on_cpu ? model.weights.bytes_on_cpu : model.weights.bytes_on_gpu;
  if (needed <= room) return;
  throw OutOfMemoryError(fmt::format("the model is too large for the device: its weights need {}, and {} has {}{}",
                                     FormatBytes(needed), on_cpu ? "this machine" : device.name, FormatBytes(room),
                                     on_cpu ? " of memory" : " free"));
}

void RefuseIfOnlyForCpu(const ModelSpec& spec, const DeviceInfo& device) {
  if (device.kind == "cpu") return;
  const auto check = [](int count, int most, std::string_view what) {
    if (count <= most) return;
    throw ModelError(
        fmt::format("the model has {} {}, and a GPU takes at most {}; pass --device cpu", count, what, most));
  };
  for (const LayerSpec& layer : spec.layers) {
    const DeltaShape delta = layer.delta_net.value_or(DeltaShape{});
    const ExpertShape experts = layer.experts.value_or(ExpertShape{});
    check(std::max(delta.key_dim, delta.value_dim), DeltaShape::kLargestHeadOnGpu, "elements in a recurrent head");
    check(experts.count, ExpertShape::kMostOnGpu, "experts in a layer");
    check(experts.chosen, ExpertShape::kMostChosenOnGpu, "experts for each token");
  }
}

}  // namespace

LoadedModel::LoadedModel(const Model& model, Backend& backend, bool expects_constraints)
    : model_(&model),
      backend_(&backend),
      activations_(backend.ActivationType(model.weights.dtype)),
      token_index_(
          std::async(expects_constraints && model.tokenizer != nullptr ? std::launch::async : std::launch::deferred,
                     [&model] { return TokenIndex(model); })),
      store_(*model.checkpoint, &backend, activations_, model.quantisation),
      tower_store_(*model.Checkpoints().back(), &backend, activations_) {
  RefuseIfOnlyForCpu(model.spec, backend.Info());
  RefuseIfTooLarge(model, backend.Info());
  decoder_weights_ = LoadDecoderWeights(model.spec, store_);
  for (const Checkpoint* checkpoint : model.Checkpoints()) checkpoint->RefuseIfChanged();
}

const TowerWeights& LoadedModel::tower_weights() {
  if (!tower_weights_) tower_weights_ = model_->images.connector->LoadWeights(model_->spec.hidden, tower_store_);
  tower_store_.checkpoint().RefuseIfChanged();
  return *tower_weights_;
}

const DraftHeadWeights& LoadedModel::draft_head_weights() {
  if (!draft_head_weights_) draft_head_weights_ = LoadDraftHead(model_->spec, decoder_weights_, store_);
  return *draft_head_weights_;
}

}  // namespace rote
