#include "model/weights.h"

#include <fmt/core.h>

#include "kernels/error.h"

namespace rote {

HostMatrix WeightStore::Find(const std::string& name, const std::vector<int64_t>& shape) {
  const HostMatrix tensor = checkpoint_->Get(name, shape);
  used_names_.insert(name);
  bytes_ += tensor.bytes();
  parameters_ += int64_t{tensor.rows} * tensor.cols;
  return tensor;
}

Linear WeightStore::LoadLinear(const std::vector<Part>& parts, int inputs, bool has_bias) {
  std::vector<HostMatrix> matrices;
  matrices.reserve(parts.size());
  for (const Part& part : parts) matrices.push_back(Find(part.name + ".weight", {part.outputs, inputs}));
  Linear linear{.bias = has_bias ? LoadVector(parts, ".bias") : nullptr};
  if (backend_ != nullptr) linear.weight = weights_.emplace_back(backend_->PrepareWeight(matrices, activations_)).get();
  return linear;
}

Linear WeightStore::LoadFilters(const Part& part, int channels, int side) {
  const HostMatrix filters = Find(part.name + ".weight", {part.outputs, channels, side, side});
  Linear linear{.bias = LoadVector({part}, ".bias")};
  if (backend_ == nullptr) return linear;
  linear.weight = weights_.emplace_back(backend_->PrepareWeight({&filters, 1}, activations_)).get();
  return linear;
}

const float* WeightStore::LoadVector(const std::vector<Part>& parts, const std::string& suffix) {
  std::vector<float> joined;
  for (const Part& part : parts) {
    const HostMatrix vector = Find(part.name + suffix, {part.outputs});
    joined.resize(joined.size() + part.outputs);
    Convert(vector.data, vector.dtype, &joined[joined.size() - part.outputs], DType::kF32, part.outputs);
  }
  if (backend_ == nullptr) return nullptr;
  const Buffer& buffer = vectors_.emplace_back(backend_->pool().Acquire(joined.size() * sizeof(float)));
  Upload<float>(*backend_, buffer.data(), joined);
  return buffer.data<float>();
}

void WeightStore::RefuseUnusedTensors(const std::string& prefix) const {
  for (const std::string& name : checkpoint_->Names()) {
    // Old checkpoints store the RoPE frequencies, which follow from the config.
    if (!name.starts_with(prefix) || used_names_.contains(name) || name.ends_with("rotary_emb.inv_freq")) continue;
    throw ModelError(fmt::format("the weights do not match config.json, which has no use for the tensor {}", name));
  }
}

}  // namespace rote
