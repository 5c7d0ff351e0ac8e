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
  const auto needs_cpu = [](const LayerSpec& layer) {
    return layer.delta_net || layer.experts || layer.attention.output_gate;
  };
  if (device.kind == "cpu" || std::ranges::none_of(spec.layers, needs_cpu)) return;
  throw ModelError(fmt::format("rote runs {} models only on the CPU; pass --device cpu", spec.family));
}

}  // namespace

LoadedModel::LoadedModel(const Model& model, Backend& backend, bool expects_constraints)
    : model_(&model),
      backend_(&backend),
      activations_(backend.ActivationType(model.weights.dtype)),
      token_index_(
          std::async(expects_constraints && model.tokenizer != nullptr ? std::launch::async : std::launch::deferred,
                     [&model] { return TokenIndex(model); })),
      store_(*model.checkpoint, &backend, activations_, model.quantisation) {
  RefuseIfOnlyForCpu(model.spec, backend.Info());
  RefuseIfTooLarge(model, backend.Info());
  decoder_weights_ = LoadDecoderWeights(model.spec, store_);
  if (model.connector != nullptr) {
    vision_.emplace(*model.connector, *model.checkpoint, model.spec.hidden, backend, activations_);
  }
  model.checkpoint->RefuseIfChanged();
}

}  // namespace rote
