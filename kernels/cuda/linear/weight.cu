#include <algorithm>

#include "kernels/cuda/linear/bulk_copy.cuh"
#include "kernels/cuda/linear/weight.cuh"

namespace rote::cuda {
namespace {

// The parts' rows, numbered through.
class StackedRows {
 public:
  explicit StackedRows(std::span<const HostMatrix> parts) : parts_(parts) {
    for (const HostMatrix& part : parts) first_rows_.push_back(first_rows_.back() + part.rows);
  }

  int rows() const { return first_rows_.back(); }
  int first_row(size_t part) const { return first_rows_[part]; }

  std::pair<const HostMatrix&, int> operator[](int row) const {
    const size_t part = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
    return {parts_[part], row - first_rows_[part]};
  }

 private:
  std::span<const HostMatrix> parts_;
  std::vector<int> first_rows_ = {0};
};

std::optional<PackedMatrix> PlanSegments(std::span<const HostMatrix> parts, const StackedRows& stacked) {
  PackedMatrix packed{.rows = stacked.rows(), .cols = parts.front().cols};
  for (size_t part = 0; part < parts.size(); ++part) {
    if (GpuCodeBits(parts[part]) == 0) return std::nullopt;
    const Layout layout = LayoutFor(parts[part]);
    if (part > 0 && layout == packed.segments[packed.segment_count - 1].layout) continue;
    if (packed.segment_count == PackedMatrix::kMaxSegments) return std::nullopt;
    if (stacked.first_row(part) % PackedMatrix::kSegmentRowMultiple != 0) return std::nullopt;
    packed.segments[packed.segment_count++] = {.first_row = stacked.first_row(part), .layout = layout};
  }
  return packed;
}

Buffer LoadPacked(BufferPool& pool, Transfers& transfers, const StackedRows& stacked, PackedMatrix& packed) {
  const auto bands_of = [&](int i) {
    const int end = i + 1 < packed.segment_count ? packed.segments[i + 1].first_row : packed.rows;
    return CeilDiv(end - packed.segments[i].first_row, kBandRows);
  };
  const auto band_bytes_of = [&](int i) -> size_t { return BandBytes(packed.segments[i].layout, packed.cols); };
  size_t bytes = 0;
  for (int i = 0; i < packed.segment_count; ++i) bytes += bands_of(i) * band_bytes_of(i);
  Buffer memory = pool.Acquire(bytes);
  auto* next = memory.data<std::byte>();
  for (int i = 0; i < packed.segment_count; ++i) {
    packed.segments[i].data = next;
    transfers.UploadRows(next, bands_of(i), band_bytes_of(i), [&](int band, std::byte* to) {
      const int first = packed.segments[i].first_row + band * kBandRows;
      std::fill_n(to, band_bytes_of(i), std::byte{0});
      for (int row = first; row < std::min(first + kBandRows, packed.rows); ++row) {
        const auto [part, row_in_part] = stacked[row];
        PackRow(part, row_in_part, row - first, to);
      }
    });
    next += bands_of(i) * band_bytes_of(i);
  }
  return memory;
}

Fp8Matrix LoadFp8(BufferPool& pool, Transfers& transfers, std::span<const HostMatrix> parts, const StackedRows& stacked,
                  CudaWeight& weight) {
  const bool has_blocks =
      std::ranges::any_of(parts, [](const HostMatrix& part) { return part.scale_span < part.cols; });
  const int scales_in_row = has_blocks ? CeilDiv(weight.inputs, kPanelBytes) : 1;
  weight.memory = pool.Acquire(size_t{1} * weight.outputs * weight.inputs);
  weight.scales = pool.Acquire(sizeof(float) * weight.outputs * scales_in_row);
  transfers.UploadRows(weight.memory.data(), weight.outputs, weight.inputs, [&](int row, std::byte* to) {
    const auto [part, row_in_part] = stacked[row];
    std::copy_n(part.row(row_in_part), part.cols, to);
  });
  transfers.UploadRows(weight.scales.data(), weight.outputs, sizeof(float) * scales_in_row,
                       [&](int row, std::byte* to) {
                         const auto [part, row_in_part] = stacked[row];
                         for (int i = 0; i < scales_in_row; ++i) {
                           reinterpret_cast<float*>(to)[i] =
                               part.scales[part.first_scale(row_in_part) + i * kPanelBytes / part.scale_span];
                         }
                       });
  return {.slabs = MapPanels(weight.memory.data(), weight.outputs, weight.inputs, kSlabRows),
          .codes = weight.memory.data<std::byte>(),
          .scales = weight.scales.data<float>(),
          .rows = weight.outputs,
          .cols = weight.inputs,
          .has_blocks = has_blocks};
}

}  // namespace

std::unique_ptr<CudaWeight> LoadWeight(BufferPool& pool, Transfers& transfers, std::span<const HostMatrix> parts,
                                       DType activations, bool keeps_fp8) {
  const StackedRows stacked(parts);
  auto weight = std::make_unique<CudaWeight>();
  weight->outputs = stacked.rows();
  weight->inputs = parts.front().cols;
  weight->matrix = {nullptr, activations, weight->outputs, weight->inputs};
  if (keeps_fp8 && std::ranges::all_of(parts, [](const HostMatrix& part) { return part.dtype == DType::kFp8; })) {
    weight->fp8 = LoadFp8(pool, transfers, parts, stacked, *weight);
    return weight;
  }
  if (activations == DType::kF16) weight->packed = PlanSegments(parts, stacked);
  if (weight->packed) {
    weight->memory = LoadPacked(pool, transfers, stacked, *weight->packed);
    return weight;
  }
  const size_t row_bytes = SizeOf(activations) * weight->inputs;
  weight->memory = pool.Acquire(row_bytes * weight->outputs);
  weight->matrix.data = weight->memory.data();
  transfers.UploadRows(weight->memory.data(), weight->outputs, row_bytes, [&](int row, std::byte* to) {
    const auto [part, row_in_part] = stacked[row];
    DecodeRow(part, row_in_part, to, activations);
  });
  return weight;
}

}  // namespace rote::cuda
