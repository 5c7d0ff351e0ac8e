#include <algorithm>
#include <cstring>

#include "kernels/cuda/linear/cublas.cuh"
#include "kernels/cuda/linear/matmuls.cuh"
#include "kernels/cuda/linear/packed_piece.cuh"
#include "kernels/cuda/runtime/bulk_copy.cuh"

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
    LoadRowMajor(SizeOf(weight_.activations), [&](const HostMatrix& part, int row, std::byte* to) {
      DecodeRow(part, row, to, weight_.activations);
    });
  }

  void LoadFp8() {
    weight_.storage = Storage::kFp8;
    LoadRowMajor(1, [](const HostMatrix& part, int row, std::byte* to) { std::memcpy(to, part.row(row), part.cols); });
    view_.has_blocks = std::ranges::any_of(parts_, [](const HostMatrix& part) { return part.scale_span < part.cols; });
    const int count = view_.has_blocks ? CeilDiv(view_.cols, kPanelBytes) : 1;
    const auto write_scales = [&](const HostMatrix& part, int row, std::byte* to) {
      for (int i = 0; i < count; ++i) {
        reinterpret_cast<float*>(to)[i] = part.scales[part.first_scale(row) + i * kPanelBytes / part.scale_span];
      }
    };
    view_.scales = reinterpret_cast<const float*>(UploadRows(sizeof(float) * count, write_scales));
  }

  void LoadPacked() {
    PlanSegments();
    weight_.storage = Storage::kPacked;
    view_.pieces = CeilDiv(view_.cols, kPieceColumns);
    const auto slab_bytes = [&](const Segment& segment) { return segment.Offset(kSlabTiles, 0, view_.pieces); };
    size_t bytes = 0;
    for (const Segment& segment : view_.used_segments()) {
      bytes += CeilDiv(segment.tiles, kSlabTiles) * slab_bytes(segment);
    }
    std::byte* next = Acquire(bytes);
    for (Segment& segment : std::span(view_.segments).first(view_.segment_count)) {
      const int slabs = CeilDiv(segment.tiles, kSlabTiles);
      transfers_.UploadRows(next, slabs, slab_bytes(segment), [&](int slab, std::byte* to) {
        std::fill_n(to, slab_bytes(segment), std::byte{0});
        PackSlab(segment, slab, to);
      });
      segment.data = std::exchange(next, next + slabs * slab_bytes(segment));
    }
    if (const std::span order = parts_.front().column_order; !order.empty()) {
      std::byte* device_order = Acquire(order.size_bytes());
      transfers_.Upload(device_order, std::as_bytes(order));
      weight_.column_order = reinterpret_cast<const int32_t*>(device_order);
    }
  }

 private:
  std::byte* Acquire(size_t bytes) { return weight_.memory.emplace_back(pool_.Acquire(bytes)).data<std::byte>(); }

  template <typename WriteRow>
  const std::byte* UploadRows(size_t row_bytes, const WriteRow& write_row) {
    std::byte* rows = Acquire(row_bytes * view_.tiles() * kTileRows);  // Kernels read whole tiles.
    transfers_.UploadRows(rows, view_.rows, row_bytes, [&](int row, std::byte* to) {
      const auto [part, row_in_part] = stacked_[row];
      write_row(part, row_in_part, to);
    });
    return rows;
  }

  template <typename WriteRow>
  void LoadRowMajor(int element_bytes, const WriteRow& write_row) {
    view_.pieces = CeilDiv(element_bytes * view_.cols, kRowPieceBytes);
    view_.segment_count = 1;
    view_.segments[0].data = UploadRows(element_bytes * view_.cols, write_row);
    view_.segments[0].tiles = view_.tiles();
  }

  void PlanSegments() {
    for (size_t part = 0; part < parts_.size(); ++part) {
      if (part > 0 && ShareLayout(parts_[part - 1], parts_[part])) continue;
      const int layout = LayoutOf(parts_[part]);
      const LevelTable* levels = FormatOf(parts_[part].dtype).levels;
      const int first_row = stacked_.first_row(part);
      Segment* next = view_.segments + view_.segment_count++;
      if (first_row % (2 * view_.pairs.distance) != 0) view_.pairs = {};
      *next = {.first_tile = first_row / kTileRows,
               .tiles = view_.tiles() - first_row / kTileRows,
               .layout = layout,
               .piece_bytes = 2 * BandPieceBytes(kPackedLayouts[layout])};
      if (part > 0) next[-1].tiles -= next->tiles;
      if (levels == nullptr) continue;
      std::ranges::transform(*levels, reinterpret_cast<uint8_t*>(&next->levels), [](int level) { return level + 128; });
    }
  }

  void PackSlab(const Segment& segment, int slab, std::byte* to) const {
    for (int tile = slab * kSlabTiles; tile < std::min((slab + 1) * kSlabTiles, segment.tiles); ++tile) {
      const int2 firsts = view_.pairs.Rows((segment.first_tile + tile) * kTilePairs);
      for (const int first : {firsts.x, firsts.y}) {
        for (int row = first; row < std::min(first + kBandRows, view_.rows); ++row) {
          const auto [part, row_in_part] = stacked_[row];
          PackRow(part, row_in_part, row - first, to, kSlabTiles * segment.piece_bytes);
        }
        to += segment.piece_bytes / 2;
      }
    }
  }

  BufferPool& pool_;
  Transfers& transfers_;
  std::span<const HostMatrix> parts_;
  StackedRows stacked_;
  CudaWeight& weight_;
  WeightView& view_;
};

CublasShare ShareOfCublas(const Card& card, const CudaWeight& weight, WeightUse use) {
  // It takes no blocks of scales with a scale for each token.
  if (weight.storage == Storage::kPacked || weight.view.has_blocks) return CublasShare::kNone;
  const bool is_dense = weight.storage == Storage::kDense;
  if (is_dense && (weight.activations == DType::kF32 || weight.inputs % 8 != 0)) return CublasShare::kAll;
  // It is slow with an odd number of outputs, and very few need a split-K.
  if (use.experts > 0 || weight.outputs % 8 != 0 || (is_dense && 8 * weight.outputs <= weight.inputs))
    return CublasShare::kNone;
  if (CublasSumsInOrder(card, weight.row_major())) return CublasShare::kLargeSteps;
  return is_dense ? CublasShare::kPrompts : CublasShare::kNone;
}

}  // namespace

int WeightView::widest_piece_bytes() const {
  return std::ranges::max(used_segments(), {}, &Segment::piece_bytes).piece_bytes;
}

int WeightView::CountGroups(int size) const {
  int count = 0;
  for (const Segment& segment : used_segments()) count += CeilDiv(segment.tiles, size);
  return count;
}

std::unique_ptr<CudaWeight> LoadWeight(const Card& card, BufferPool& pool, Transfers& transfers,
                                       std::span<const HostMatrix> parts, DType activations, WeightUse use) {
  auto weight = std::make_unique<CudaWeight>();
  weight->activations = activations;
  WeightLoader loader(pool, transfers, parts, *weight);
  WeightView& view = weight->view;
  const int distance = use.pair_distance;
  if (distance > 0 && distance % kTilePairs == 0 && view.rows % (2 * distance) == 0) view.pairs = {distance};

  const bool is_fp8 = std::ranges::all_of(parts, [](const HostMatrix& part) { return part.dtype == DType::kFp8; });
  const bool is_scattered_table = use.is_table && !parts.front().column_order.empty();
  if (activations == DType::kBF16 && is_fp8 && card.has_fp8 && !use.is_table) {
    loader.LoadFp8();
  } else if (activations == DType::kBF16 && !is_scattered_table && PackOnGpu(parts, use.experts > 0)) {
    loader.LoadPacked();
  } else {
    loader.LoadDense();
  }

  weight->cublas_share = ShareOfCublas(card, *weight, use);
  if (use.experts > 0) {
    view.segments[0].tiles /= use.experts;
    view.slices = SlicesFor(card, view.segments[0].tiles * use.chosen, view.pieces);
  } else if (weight->storage == Storage::kFp8 && card.is_hopper) {
    weight->fp8_bands = MapPanels(view.segments[0].data, view.rows, view.cols, kFp8BandRows);
    if (view.pairs.distance % kFp8BandRows != 0 && kFp8BandRows % view.pairs.distance != 0) view.pairs = {};
  } else if (weight->cublas_share != CublasShare::kLargeSteps) {
    view.slices = SlicesFor(card, view.tiles(), view.pieces);
  }
  return weight;
}

}  // namespace rote::cuda
