#include "model/weights/weight_store.h"

#include <fmt/core.h>

#include <cstring>
#include <utility>

#include "kernels/error.h"

namespace rote {
namespace {

std::vector<WeightStore::Rows> OrderOf(const WeightStore::Part& part) {
  return part.order.empty() ? std::vector<WeightStore::Rows>{{.count = part.outputs}} : part.order;
}

void CheckQuantisable(const std::string& name, const HostMatrix& tensor, DType dtype) {
  if (IsQuantised(tensor.dtype)) {
    throw InputError(fmt::format("--quantize needs unquantised weights, and {} is {}", name, NameOf(tensor.dtype)));
  }
  if (tensor.cols % BlockElements(dtype) != 0) {
    throw InputError(fmt::format("--quantize needs rows of whole blocks of {}, and those of {} have {} values",
                                 BlockElements(dtype), name, tensor.cols));
  }
}

}  // namespace

HostMatrix WeightStore::Find(const std::string& name, const std::vector<int64_t>& shape) {
  const HostMatrix tensor = checkpoint_->Get(name, shape);
  used_names_.insert(name);
  const bool quantises = quantisation_ && shape.size() > 1;
  if (quantises) CheckQuantisable(name, tensor, quantisation_->dtype);
  const DType held = quantises ? quantisation_->dtype : tensor.dtype;
  bytes_by_type_[held] += BytesOf(held, tensor.cols) * tensor.rows;
  parameters_ += int64_t{tensor.rows} * tensor.cols;
  return tensor;
}

const Weight* WeightStore::LoadMatrix(const std::vector<Part>& parts, int inputs, bool is_table) {
  std::vector<HostMatrix> matrices;
  int outputs = 0;
  for (const Part& part : parts) {
    const HostMatrix stored = Find(part.name + ".weight", {part.outputs, inputs});
    outputs += part.outputs;
    for (const Rows& rows : OrderOf(part)) {
      matrices.push_back({stored.row(rows.first), stored.dtype, rows.count, inputs, rows.step});
    }
  }
  if (backend_ == nullptr) return nullptr;
  std::vector<std::byte> blocks;
  if (quantisation_) {
    blocks.resize(BytesOf(quantisation_->dtype, inputs) * outputs);
    Quantise(matrices, *quantisation_, blocks.data());
    matrices = {{blocks.data(), quantisation_->dtype, outputs, inputs}};
  }
  const Weight* weight = weights_.emplace_back(backend_->PrepareWeight(matrices, activations_)).get();
  // Both back ends repack quantised blocks. Only the CPU's Embed goes on to read them where they are.
  if (quantisation_ && is_table && backend_->Info().kind == "cpu") made_matrices_.push_back(std::move(blocks));
  return weight;
}

Linear WeightStore::LoadLinear(const std::vector<Part>& parts, int inputs, bool has_bias) {
  return {LoadMatrix(parts, inputs, /*is_table=*/false), has_bias ? LoadVector(parts, ".bias") : nullptr};
}

const Weight* WeightStore::LoadTable(const Part& part, int inputs) {
  return LoadMatrix({part}, inputs, /*is_table=*/true);
}

Linear WeightStore::LoadFilters(const Part& part, int channels, int side) {
  const HostMatrix filters = Find(part.name + ".weight", {part.outputs, channels, side, side});
  Linear linear{.bias = LoadVector({part}, ".bias")};
  if (backend_ == nullptr) return linear;
  linear.weight = weights_.emplace_back(backend_->PrepareWeight({&filters, 1}, activations_)).get();
  return linear;
}

const Weight* WeightStore::LoadTransposed(const std::string& name, int inputs, int outputs) {
  const HostMatrix stored = Find(name, {inputs, outputs});
  if (backend_ == nullptr) return nullptr;
  const size_t element = SizeOf(stored.dtype);
  std::vector<std::byte> bytes(stored.bytes());
  for (int input = 0; input < inputs; ++input) {
    for (int64_t output = 0; output < outputs; ++output) {
      std::memcpy(&bytes[(output * inputs + input) * element], stored.row(input) + output * element, element);
    }
  }
  return Keep(std::move(bytes), stored.dtype, outputs, inputs);
}

const Weight* WeightStore::MakeSum(int count, int width) {
  if (backend_ == nullptr) return nullptr;
  constexpr float kOne = 1;
  constexpr DType kType = DType::kBF16;
  const int inputs = count * width;
  std::vector<std::byte> bytes(SizeOf(kType) * width * inputs);
  for (int64_t output = 0; output < width; ++output) {
    for (int64_t input = output; input < inputs; input += width) {
      Convert(&kOne, DType::kF32, &bytes[(output * inputs + input) * SizeOf(kType)], kType, 1);
    }
  }
  return Keep(std::move(bytes), kType, width, inputs);
}

const Weight* WeightStore::Keep(std::vector<std::byte> bytes, DType dtype, int outputs, int inputs) {
  const HostMatrix matrix{made_matrices_.emplace_back(std::move(bytes)).data(), dtype, outputs, inputs};
  return weights_.emplace_back(backend_->PrepareWeight({&matrix, 1}, activations_)).get();
}

const float* WeightStore::LoadVector(const std::vector<Part>& parts, const std::string& suffix, float added,
                                     float factor) {
  std::vector<float> joined;
  for (const Part& part : parts) {
    const HostMatrix vector = Find(part.name + suffix, {part.outputs});
    if (backend_ == nullptr) continue;
    std::vector<float> stored(part.outputs);
    Convert(vector.data, vector.dtype, stored.data(), DType::kF32, part.outputs);
    for (const Rows& rows : OrderOf(part)) {
      for (int i = 0; i < rows.count; ++i) joined.push_back((stored[rows.first + i * rows.step] + added) * factor);
    }
  }
  if (backend_ == nullptr) return nullptr;
  const Buffer& buffer = vectors_.emplace_back(backend_->pool().Acquire(joined.size() * sizeof(float)));
  Upload<float>(*backend_, buffer.data(), joined);
  return buffer.data<float>();
}

std::string WeightStore::FindPrefix(const std::vector<std::string>& prefixes, const std::string& name) const {
  for (const std::string& prefix : prefixes) {
    if (checkpoint_->Has(prefix + name)) return prefix;
  }
  return prefixes.front();
}

size_t WeightStore::bytes() const {
  size_t total = 0;
  for (const auto& [dtype, bytes] : bytes_by_type_) total += bytes;
  return total;
}

void WeightStore::RefuseUnusedTensors(const std::string& prefix) const {
  for (const std::string& name : checkpoint_->Names()) {
    // Old checkpoints store the RoPE frequencies, which follow from the config.
    if (!name.starts_with(prefix) || used_names_.contains(name) || name.ends_with("rotary_emb.inv_freq")) continue;
    throw ModelError(fmt::format("the weights do not match the model's config, which has no use for the tensor {}",
                                 name.substr(0, 200)));
  }
}

}  // namespace rote
