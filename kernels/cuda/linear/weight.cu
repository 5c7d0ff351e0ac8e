#include <algorithm>
#include <cstring>
#include <optional>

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

class WeightLoader {
 public:
  WeightLoader(BufferPool& pool, Transfers& transfers, std::span<const HostMatrix> parts, CudaWeight& weight)
      : pool_(pool), transfers_(transfers), parts_(parts), stacked_(parts), weight_(weight), view_(weight.view) {
    weight.outputs = view_.rows = stacked_.rows();
    weight.inputs = view_.cols = parts.front().cols;
  }

  void LoadDense() {
    view_.row_bytes = SizeOf(weight_.activations) * view_.cols;
    view_.data = UploadRows(view_.row_bytes, [&](const HostMatrix& part, int row, std::byte* to) {
      DecodeRow(part, row, to, weight_.activations);
    });
  }

  void LoadFp8() {
    const bool has_blocks =
        std::ranges::any_of(parts_, [](const HostMatrix& part) { return part.scale_span < part.cols; });
    weight_.storage = has_blocks ? Storage::kFp8Blocks : Storage::kFp8Rows;
    weight_.input_form.is_fp8 = true;
    view_.row_bytes = view_.cols;
    view_.data = UploadRows(view_.row_bytes, [](const HostMatrix& part, int row, std::byte* to) {
      std::memcpy(to, part.row(row), part.cols);
    });
    const int count = has_blocks ? CeilDiv(view_.cols, kPanelBytes) : 1;
    view_.scales = reinterpret_cast<const float*>(
        UploadRows(sizeof(float) * count, [&](const HostMatrix& part, int row, std::byte* to) {
          for (int i = 0; i < count; ++i)
            reinterpret_cast<float*>(to)[i] = part.scales[part.first_scale(row) + i * kPanelBytes / part.scale_span];
        }));
  }

  bool LoadPacked() {
    const std::optional<PackedSegments> planned = PlanSegments();
    if (!planned) return false;
    weight_.storage = Storage::kPacked;
    PackedSegments& packed = view_.packed = *planned;
    const auto bands_of = [&](int i) {
      const int end = i + 1 < packed.count ? packed.segments[i + 1].first_row : view_.rows;
      return CeilDiv(end - packed.segments[i].first_row, kBandRows);
    };
    const auto band_bytes_of = [&](int i) -> size_t {
      return CeilDiv(view_.cols, kPieceColumns) * packed.segments[i].piece_bytes;
    };
    size_t bytes = 0;
    for (int i = 0; i < packed.count; ++i) bytes += bands_of(i) * band_bytes_of(i);
    std::byte* next = Acquire(bytes);
    for (int i = 0; i < packed.count; ++i) {
      packed.segments[i].data = next;
      transfers_.UploadRows(next, bands_of(i), band_bytes_of(i), [&](int band, std::byte* to) {
        const int first = packed.segments[i].first_row + band * kBandRows;
        std::fill_n(to, band_bytes_of(i), std::byte{0});
        for (int row = first; row < std::min(first + kBandRows, view_.rows); ++row) {
          const auto [part, row_in_part] = stacked_[row];
          PackRow(part, row_in_part, row - first, to);
        }
      });
      next += bands_of(i) * band_bytes_of(i);
    }
    if (const std::span order = parts_.front().column_order; !order.empty()) {
      std::byte* device_order = Acquire(order.size_bytes());
      transfers_.Upload(device_order, std::as_bytes(order));
      weight_.input_form.column_order = reinterpret_cast<const int32_t*>(device_order);
    }
    return true;
  }

 private:
  std::byte* Acquire(size_t bytes) { return weight_.memory.emplace_back(pool_.Acquire(bytes)).data<std::byte>(); }

  template <typename WriteRow>
  const std::byte* UploadRows(size_t row_bytes, const WriteRow& write_row) {
    std::byte* rows = Acquire(row_bytes * view_.rows);
    transfers_.UploadRows(rows, view_.rows, row_bytes, [&](int row, std::byte* to) {
      const auto [part, row_in_part] = stacked_[row];
      write_row(part, row_in_part, to);
    });
    return rows;
  }

  std::optional<PackedSegments> PlanSegments() const {
    PackedSegments packed;
    const LevelTable* last_levels = nullptr;
    for (size_t part = 0; part < parts_.size(); ++part) {
      if (!IsQuantised(parts_[part].dtype)) return std::nullopt;
      const int layout = LayoutOf(parts_[part]);
      const LevelTable* levels = FormatOf(parts_[part].dtype).levels;
      if (part > 0 && layout == packed.segments[packed.count - 1].layout && levels == last_levels) continue;
      if (packed.count == PackedSegments::kMost || stacked_.first_row(part) % PackedSegments::kRowMultiple != 0)
        return std::nullopt;
      PackedSegment& segment = packed.segments[packed.count++];
      segment = {
          .first_row = stacked_.first_row(part), .layout = layout, .piece_bytes = PieceBytes(kPackedLayouts[layout])};
      last_levels = levels;
      if (levels == nullptr) continue;
      std::ranges::transform(*levels, reinterpret_cast<uint8_t*>(&segment.levels),
                             [](int level) { return level + 128; });
    }
    return packed;
  }

  BufferPool& pool_;
  Transfers& transfers_;
  std::span<const HostMatrix> parts_;
  StackedRows stacked_;
  CudaWeight& weight_;
  WeightView& view_;
};

}  // namespace

std::unique_ptr<CudaWeight> LoadWeight(const Card& card, BufferPool& pool, Transfers& transfers,
                                       std::span<const HostMatrix> parts, DType activations, WeightUse use) {
  auto weight = std::make_unique<CudaWeight>();
  weight->activations = activations;
  WeightLoader loader(pool, transfers, parts, *weight);
  const bool is_fp8 = std::ranges::all_of(parts, [](const HostMatrix& part) { return part.dtype == DType::kFp8; });
  const bool is_scattered_table = use == WeightUse::kTable && !parts.front().column_order.empty();
  if (activations == DType::kBF16 && is_fp8 && card.has_fp8 && use == WeightUse::kProducts) {
    loader.LoadFp8();
  } else if (activations != DType::kBF16 || is_scattered_table || !loader.LoadPacked()) {
    loader.LoadDense();
  }
  WeightView& view = weight->view;
  if (card.is_hopper && view.data != nullptr && view.row_bytes % 16 == 0) {
    view.map = MapPanels(view.data, view.rows, view.row_bytes, kBandRows);
  }
  return weight;
}

}  // namespace rote::cuda
