#include "kernels/quant/quantised.h"

#include <algorithm>
#include <span>

#include "kernels/error.h"
#include "kernels/quant/floats.h"

namespace rote {
namespace {

void AddSeparateScales(const HostMatrix& matrix, int row, int first_column, std::span<QuantisedGroup> groups) {
  int64_t scale = matrix.first_scale(row) + first_column / matrix.scale_span;
  int columns_left = matrix.scale_span - first_column % matrix.scale_span;
  for (QuantisedGroup& group : groups) {
    group.zero = matrix.dtype != DType::kInt4 ? 0 : matrix.zeros != nullptr ? matrix.zeros[scale] : 8;
    group.minimums = {};
    for (float& of_half : group.scales) {
      of_half = matrix.scales[scale];
      columns_left -= kGroupElements / 2;
      if (columns_left > 0) continue;
      columns_left = matrix.scale_span;
      ++scale;
    }
  }
}

float LevelOf(const BlockFormat& format, uint8_t code) {
  if (format.layout.levels == Levels::kE4M3) return FromE4M3(code);
  return format.levels != nullptr ? static_cast<float>((*format.levels)[code]) : static_cast<float>(code);
}

}  // namespace

int LayoutOf(const HostMatrix& quantised, int widest_span) {
  PackedLayout layout = FormatOf(quantised.dtype).layout;
  if (quantised.dtype == DType::kInt4) {
    const bool spans_pieces = quantised.scale_span % kPieceColumns == 0 || quantised.scale_span >= quantised.cols;
    if (spans_pieces && widest_span >= kPieceColumns) {
      layout.span = kPieceColumns;
    } else {
      layout.has_offsets = quantised.zeros != nullptr;
    }
  }
  const auto* found = std::ranges::find(kPackedLayouts, layout);
  Require(found != kPackedLayouts.end(), "each quantised type has a packed layout");
  return static_cast<int>(found - kPackedLayouts.begin());
}

size_t BytesOnCpu(const HostMatrix& matrix) {
  if (!IsQuantised(matrix.dtype) || matrix.dtype == DType::kFp8) return matrix.bytes();
  return static_cast<size_t>(matrix.rows) * kPackedLayouts[LayoutOf(matrix, kGroupElements)].bytes(matrix.cols);
}

size_t BytesOnGpu(const HostMatrix& matrix) {
  if (!IsQuantised(matrix.dtype)) return matrix.bytes();
  return static_cast<size_t>(matrix.rows) * kPackedLayouts[LayoutOf(matrix)].bytes(RoundUp(matrix.cols, kPieceColumns));
}

bool ShareLayout(const HostMatrix& first, const HostMatrix& second) {
  return LayoutOf(first) == LayoutOf(second) && FormatOf(first.dtype).levels == FormatOf(second.dtype).levels;
}

bool PackOnGpu(std::span<const HostMatrix> parts, bool are_experts) {
  if (!std::ranges::all_of(parts, IsQuantised, &HostMatrix::dtype)) return false;
  int segments = 1;
  int first_row = 0;
  for (size_t i = 1; i < parts.size(); ++i) {
    first_row += parts[i - 1].rows;
    if (ShareLayout(parts[i - 1], parts[i])) continue;
    if (are_experts || first_row % kTileRows != 0 || ++segments > kMostSegments) return false;
  }
  return true;
}

int Unpack(const HostMatrix& quantised, int row, int first_column,
           std::array<QuantisedGroup, kMaxBlockGroups>& groups) {
  const BlockFormat& format = FormatOf(quantised.dtype);
  const int count = std::min(kMaxBlockGroups, (quantised.cols - first_column) / kGroupElements);
  const size_t row_bytes = static_cast<size_t>(quantised.cols / format.elements) * format.bytes;
  const std::byte* block = quantised.data + row_bytes * quantised.row_step * row +
                           static_cast<size_t>(first_column / format.elements) * format.bytes;
  for (int group = 0; group < count; group += format.elements / kGroupElements, block += format.bytes) {
    format.unpack(block, &groups[group]);
  }
  if (HasSeparateScales(quantised.dtype)) {
    AddSeparateScales(quantised, row, first_column, std::span(groups).first(count));
  }
  return count;
}

void DecodeRow(const HostMatrix& matrix, int row, void* to, DType to_type) {
  if (!IsQuantised(matrix.dtype)) return Convert(matrix.row(row), matrix.dtype, to, to_type, matrix.cols);
  const BlockFormat& format = FormatOf(matrix.dtype);
  std::array<QuantisedGroup, kMaxBlockGroups> groups;
  for (int column = 0; column < matrix.cols;) {
    for (const QuantisedGroup& group : std::span(groups).first(Unpack(matrix, row, column, groups))) {
      for (int i = 0; i < kGroupElements; ++i, ++column) {
        const float level = LevelOf(format, group.codes[i]) - static_cast<float>(group.zero);
        const float value = group.scales[i / 16] * level - group.minimums[i / 16];
        const size_t input = matrix.column_order.empty() ? column : matrix.column_order[column];
        Convert(&value, DType::kF32, static_cast<std::byte*>(to) + input * SizeOf(to_type), to_type, 1);
      }
    }
  }
}

}  // namespace rote
