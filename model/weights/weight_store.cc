#include "model/weights/weight_store.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/error.h"
#include "kernels/quant/quantised.h"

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

// What a GPU takes beyond the parts' own sizes, where it cannot keep them packed together.
size_t WidenedBytes(std::span<const HostMatrix> parts, WeightUse use) {
  if (PackOnGpu(parts, use.experts > 0)) return 0;
  size_t more = 0;
  for (const HostMatrix& part : parts) {
    const size_t widened = part.rows * BytesOf(DType::kBF16, part.cols);
    if (IsQuantised(part.dtype)) more += widened - std::min(widened, BytesOnGpu(part));
  }
  return more;
}

}  // namespace

size_t WeightSummary::bytes() const {
  size_t total = 0;
  for (const auto& [type, bytes] : bytes_by_type) total += bytes;
  return total;
}

void WeightSummary::Add(const WeightSummary& other) {
  parameters += other.parameters;
  for (const auto& [type, bytes] : other.bytes_by_type) bytes_by_type[type] += bytes;
  bytes_on_cpu += other.bytes_on_cpu;
  bytes_on_gpu += other.bytes_on_gpu;
}

// A tensor counts once, however many parts it gives.
void WeightStore::Count(const std::string& name, TensorOutline outline, std::optional<Quantisation> quantisation) {
  if (!used_names_.insert(name).second) return;
  auto& [held, bytes] = outline;
  if (quantisation) {
    CheckQuantisable(name, held, quantisation->dtype);
    held.dtype = quantisation->dtype;
    bytes = held.bytes();
  }
  summary_.Add({.parameters = int64_t{held.rows} * held.cols,
                .bytes_by_type = {{held.dtype, bytes}},
                .bytes_on_cpu = BytesOnCpu(held),
                .bytes_on_gpu = BytesOnGpu(held)});
}

HostMatrix WeightStore::Find(const std::string& name, const std::vector<int64_t>& shape) {
  const TensorOutline outline = checkpoint_->Outline(name, shape);
  Count(name, outline, std::nullopt);
  return backend_ == nullptr ? outline.matrix : checkpoint_->Get(name, shape);
}

HostMatrix WeightStore::FindMatrix(const Part& part, int inputs, std::optional<Quantisation> quantisation) {
  if (part.matrices == 0) {
    const std::string name = part.name + ".weight";
    const TensorOutline outline = checkpoint_->Outline(name, {part.outputs, inputs});
    Count(name, outline, quantisation);
    return backend_ == nullptr ? outline.matrix : checkpoint_->Get(name, {part.outputs, inputs});
  }
  HostMatrix stack = checkpoint_->Get(part.name, {part.matrices, part.outputs, inputs});
  stack.rows = part.matrices * part.outputs;
  stack.cols = inputs;
  Count(part.name, {stack, stack.bytes()}, quantisation);
  return stack.Rows(part.matrix * part.outputs, part.outputs);
}

const Weight* WeightStore::LoadMatrix(const std::vector<Part>& parts, int inputs, WeightUse use,
                                      std::optional<Quantisation> quantisation) {
  std::vector<HostMatrix> matrices;
  std::vector<HostMatrix> outlines;
  const Part* first_quantised = nullptr;
  std::span<const int32_t> column_order;
  for (const Part& part : parts) {
    const HostMatrix stored = FindMatrix(part, inputs, quantisation);
    last_type_ = quantisation ? quantisation->dtype : stored.dtype;
    for (const Rows& rows : OrderOf(part)) outlines.emplace_back(stored).rows = rows.count;
    if (backend_ == nullptr) continue;
    if (IsQuantised(stored.dtype) && first_quantised == nullptr) {
      first_quantised = &part;
      column_order = stored.column_order;
    } else if (IsQuantised(stored.dtype) && !std::ranges::equal(stored.column_order, column_order)) {
      throw ModelError(
          fmt::format("{} and {} have different act-orders (g_idx), and rote multiplies them as one matrix",
                      first_quantised->name, part.name));
    }
    for (const Rows& rows : OrderOf(part)) matrices.push_back(stored.Rows(rows.first, rows.count, rows.step));
  }
  summary_.bytes_on_gpu += WidenedBytes(outlines, use);
  if (backend_ == nullptr) return nullptr;
  if (quantisation) matrices = {Quantise(matrices, *quantisation)};
  return weights_.emplace_back(backend_->PrepareWeight(matrices, activations_, use)).get();
}

Linear WeightStore::LoadLinear(const std::vector<Part>& parts, int inputs, bool has_bias, WeightUse use) {
  const Weight* weight = LoadMatrix(parts, inputs, use, quantisation_);
  summary_.dtype = last_type_;
  return {weight, has_bias ? LoadVector(parts, ".bias") : nullptr};
}

const Weight* WeightStore::LoadAsStored(const std::vector<Part>& parts, int inputs) {
  return LoadMatrix(parts, inputs, {}, std::nullopt);
}

const Weight* WeightStore::LoadVocabulary(const Part& part, int inputs, WeightUse use) {
  std::optional<Quantisation> quantisation = quantisation_;
  if (quantisation && quantisation->dtype == DType::kFp8) quantisation.reset();
  if (quantisation) quantisation->dtype = DType::kQ8_0;
  return LoadMatrix({part}, inputs, use, quantisation);
}

const Weight* WeightStore::LoadTable(const Part& part, int inputs) {
  return LoadMatrix({part}, inputs, {.is_table = true}, quantisation_);
}

Linear WeightStore::LoadFilters(const Part& part, int channels, int side) {
  const HostMatrix filters = Find(part.name + ".weight", {part.outputs, channels, side, side});
  Linear linear{.bias = LoadVector({part}, ".bias")};
  if (backend_ == nullptr) return linear;
  linear.weight = weights_.emplace_back(backend_->PrepareWeight({&filters, 1}, activations_, {})).get();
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
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  const HostMatrix matrix{.data = owner->data(), .dtype = dtype, .rows = outputs, .cols = inputs, .owner = owner};
  return weights_.emplace_back(backend_->PrepareWeight({&matrix, 1}, activations_, {})).get();
}

std::vector<float> WeightStore::ReadFloats(const std::string& name, const std::vector<int64_t>& shape) {
  const HostMatrix tensor = Find(name, shape);
  if (backend_ == nullptr) return {};
  std::vector<float> values(static_cast<size_t>(tensor.rows) * tensor.cols);
  for (int row = 0; row < tensor.rows; ++row) {
    DecodeRow(tensor, row, &values[static_cast<size_t>(row) * tensor.cols], DType::kF32);
  }
  return values;
}

const float* WeightStore::KeepFloats(std::span<const float> values) {
  if (backend_ == nullptr) return nullptr;
  const Buffer& buffer = vectors_.emplace_back(backend_->pool().Acquire(values.size_bytes()));
  Upload(*backend_, buffer.data(), values);
  return buffer.data<float>();
}

const float* WeightStore::LoadVector(const std::vector<Part>& parts, const std::string& suffix, float added,
                                     float factor) {
  std::vector<float> joined;
  for (const Part& part : parts) {
    const std::vector<float> stored = ReadFloats(part.name + suffix, {part.outputs});
    if (backend_ == nullptr) continue;
    for (const Rows& rows : OrderOf(part)) {
      for (int i = 0; i < rows.count; ++i) joined.push_back((stored[rows.first + i * rows.step] + added) * factor);
    }
  }
  return KeepFloats(joined);
}

void WeightStore::PassOver(const std::string& prefix) {
  for (const std::string& name : checkpoint_->Names()) {
    if (name.starts_with(prefix)) used_names_.insert(name);
  }
}

std::string WeightStore::FindPrefix(const std::vector<std::string>& prefixes, const std::string& name) const {
  for (const std::string& prefix : prefixes) {
    if (checkpoint_->Has(prefix + name)) return prefix;
  }
  return prefixes.front();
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
