#include "model/weights/weight_store.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/error.h"
#include "kernels/quant/quantised.h"
#include "model/weights/shares.h"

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

// `matrix` has the shape that it is to get, and its columns one after another.
template <typename Element>
HostMatrix Transposed(HostMatrix matrix) {
  const auto owner = std::make_shared<std::vector<Element>>(static_cast<size_t>(matrix.rows) * matrix.cols);
  ShareRows(matrix.rows, matrix.cols, LoadingThreads(), [&](size_t first, size_t end) {
    constexpr size_t kRowsAtOnce = 32;  // Whose elements share cache lines.
    for (size_t band = first; band < end; band += kRowsAtOnce) {
      for (size_t col = 0; std::cmp_less(col, matrix.cols); ++col) {
        for (size_t row = band; row < std::min(band + kRowsAtOnce, end); ++row) {
          std::memcpy(&(*owner)[row * matrix.cols + col], matrix.data + sizeof(Element) * (col * matrix.rows + row),
                      sizeof(Element));
        }
      }
    }
  });
  matrix.data = reinterpret_cast<const std::byte*>(owner->data());
  matrix.owner = owner;
  return matrix;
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
  const std::string name = part.name + part.suffix;
  std::vector<int64_t> shape = {part.outputs, inputs};
  if (part.is_transposed) std::swap(shape[0], shape[1]);
  if (part.matrices > 0) shape.insert(shape.begin(), part.matrices);
  const auto with_all_rows = [&](HostMatrix matrix) {
    if (part.is_transposed && IsQuantised(matrix.dtype)) {
      throw ModelError(fmt::format("rote needs {} unquantised", name));
    }
    matrix.rows = std::max(part.matrices, 1) * part.outputs;
    matrix.cols = inputs;
    return matrix;
  };
  TensorOutline outline = checkpoint_->Outline(name, shape);
  outline.matrix = with_all_rows(outline.matrix);
  Count(name, outline, quantisation);
  return backend_ == nullptr ? outline.matrix : with_all_rows(checkpoint_->Get(name, shape));
}

const Weight* WeightStore::LoadMatrix(const std::vector<Part>& parts, int inputs, WeightUse use,
                                      std::optional<Quantisation> quantisation) {
  std::vector<HostMatrix> matrices;
  std::vector<HostMatrix> outlines;
  const Part* first_quantised = nullptr;
  std::span<const int32_t> column_order;
  std::map<std::string, HostMatrix> tensors;  // Reading a quantised stack converts all its scales.
  for (const Part& part : parts) {
    if (!tensors.contains(part.name)) tensors[part.name] = FindMatrix(part, inputs, quantisation);
    HostMatrix stored = tensors[part.name].Rows(part.matrix * part.outputs, part.outputs);
    last_type_ = quantisation ? quantisation->dtype : stored.dtype;
    for (const Rows& rows : OrderOf(part)) outlines.emplace_back(stored).rows = rows.count;
    if (backend_ == nullptr) continue;
    if (part.is_transposed) {
      stored = stored.dtype == DType::kF32 ? Transposed<float>(stored) : Transposed<uint16_t>(stored);
    }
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
  return {weight, has_bias ? LoadVector(parts, parts.front().suffix.empty() ? "_bias" : ".bias") : nullptr};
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

// The CPU reads the few rows that it needs from the file.
const Weight* WeightStore::LoadHostTable(const Part& part, int inputs) {
  const WeightSummary before = summary_;
  const Weight* table = LoadMatrix({part}, inputs, {.is_table = true, .stays_on_host = true}, std::nullopt);
  summary_.bytes_on_cpu = before.bytes_on_cpu;
  summary_.bytes_on_gpu = before.bytes_on_gpu;
  return table;
}

const Weight* WeightStore::KeepMatrix(std::vector<float> values, int inputs) {
  if (backend_ == nullptr) return nullptr;
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  const HostMatrix matrix{.data = reinterpret_cast<const std::byte*>(owner->data()),
                          .rows = static_cast<int>(owner->size() / inputs),
                          .cols = inputs,
                          .owner = owner};
  return weights_.emplace_back(backend_->PrepareWeight({&matrix, 1}, activations_, {})).get();
}

const Weight* WeightStore::MakeSum(int count, int width) {
  if (backend_ == nullptr) return nullptr;
  std::vector<float> values(static_cast<size_t>(width) * count * width);
  for (size_t part = 0; part < values.size() / width; ++part) values[part * width + part / count] = 1;
  return KeepMatrix(std::move(values), count * width);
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
    std::vector<int64_t> shape = {part.outputs};
    if (part.matrices > 0) shape.insert(shape.begin(), part.matrices);
    const HostMatrix tensor = Find(part.name + suffix, shape);
    if (backend_ == nullptr) continue;
    std::vector<float> stored(part.outputs);
    DecodeRow(tensor, part.matrix, stored.data(), DType::kF32);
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
