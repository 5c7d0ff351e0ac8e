#include "model/weights.h"

#include <fmt/core.h>

#include "kernels/error.h"

namespace rote {
namespace {

std::vector<WeightStore::Rows> OrderOf(const WeightStore::Part& part) {
  return part.order.empty() ? std::vector<WeightStore::Rows>{{.count = part.outputs}} : part.order;
}

}  // namespace

HostMatrix WeightStore::Find(const std::string& name, const std::vector<int64_t>& shape) {
  const HostMatrix tensor = checkpoint_->Get(name, shape);
  used_names_.insert(name);
  bytes_ += tensor.bytes();
  parameters_ += int64_t{tensor.rows} * tensor.cols;
  return tensor;
}

Linear WeightStore::LoadLinear(const std::vector<Part>& parts, int inputs, bool has_bias) {
  std::vector<HostMatrix> matrices;
  for (const Part& part : parts) {
    const HostMatrix stored = Find(part.name + ".weight", {part.outputs, inputs});
    for (const Rows& rows : OrderOf(part)) {
      matrices.push_back({stored.row(rows.first), stored.dtype, rows.count, inputs, rows.step});
    }
  }
  Linear linear{.bias = has_bias ? LoadVector(parts, ".bias") : nullptr};
  if (backend_ != nullptr) linear.weight = weights_.emplace_back(backend_->PrepareWeight(matrices, activations_)).get();
  return linear;
}

const float* WeightStore::LoadVector(const std::vector<Part>& parts, const std::string& suffix, float added) {
  std::vector<float> joined;
  for (const Part& part : parts) {
    const HostMatrix vector = Find(part.name + suffix, {part.outputs});
    std::vector<float> stored(part.outputs);
    Convert(vector.data, vector.dtype, stored.data(), DType::kF32, part.outputs);
    for (const Rows& rows : OrderOf(part)) {
      for (int i = 0; i < rows.count; ++i) joined.push_back(stored[rows.first + i * rows.step] + added);
    }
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
