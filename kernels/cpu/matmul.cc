// output = input Wᵀ. A task takes a block of W's rows. With few input rows it is bound by memory, and decodes weights
// in registers as they stream past. With many it decodes them once into a panel that stays in L2, while a tile of input
// rows stays in L1. Both ways add an output's terms in the same order: DotTile over each slice of the width in turn.

#include <algorithm>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matmul.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSliceDepth = 768;  // Changing it changes the rounding.
constexpr int kPanelRows = 48;

// Some of the outputs, for all input rows.
struct Block {
  Matrix input;
  HostMatrix weights;
  const float* bias;  // Of the block's first output, or null.
  Product product;
  float* output;  // The block's first output in row 0.
  int output_stride;
};

// Elements [first, first + depth) of each of the block's weight rows.
struct Slice {
  const std::byte* data;
  size_t row_stride;
  int first;
  int depth;
};

// Multiplies up to kRows input rows from `first_row` on by the slice's rows [first_col, end_col).
template <DType kType, bool kPrefetch, int kRows = kTileRows>
void MultiplyTiles(const Block& block, const Slice& slice, int first_row, int first_col, int end_col) {
  if constexpr (kRows > 1) {
    if (block.input.rows - first_row < kRows) {
      return MultiplyTiles<kType, kPrefetch, kRows - 1>(block, slice, first_row, first_col, end_col);
    }
  }
  std::array<const float*, kRows> rows;
  HWY_UNROLL(8)
  for (int row = 0; row < kRows; ++row) rows[row] = block.input.row<float>(first_row + row) + slice.first;
  const bool adds = slice.first > 0 || block.product == Product::kAdd;
  const bool has_bias = slice.first == 0 && block.bias != nullptr;

  for (int col = first_col; col < end_col; col += kTileCols) {
    const int count = std::min(kTileCols, end_col - col);
    TileCols cols;  // A short tile repeats its last row.
    HWY_UNROLL(4)
    for (int i = 0; i < kTileCols; ++i) cols[i] = slice.data + (col + std::min(i, count - 1)) * slice.row_stride;
    const auto dots = DotTile<kType, kRows, kPrefetch>(rows, cols, slice.depth, kTileCols * slice.row_stride);
    HWY_UNROLL(8)
    for (int row = 0; row < kRows; ++row) {
      float* output = block.output + int64_t{first_row + row} * block.output_stride + col;
      Quad sum = dots[row];
      if (has_bias) sum = hn::Add(sum, hn::LoadN(kFourFloats, block.bias + col, count));
      if (adds) sum = hn::Add(sum, hn::LoadN(kFourFloats, output, count));
      hn::StoreN(sum, kFourFloats, output, count);
    }
  }
}

template <DType kType>
void MultiplyStreaming(const Block& block) {
  const HostMatrix& weights = block.weights;
  for (int col = 0; col < weights.rows; col += kTileCols) {
    for (int first = 0; first < weights.cols; first += kSliceDepth) {
      const Slice slice = {weights.data + first * SizeOf(kType), weights.row_stride(), first,
                           std::min(kSliceDepth, weights.cols - first)};
      MultiplyTiles<kType, true>(block, slice, 0, col, std::min(col + kTileCols, weights.rows));
    }
  }
}

template <DType kType>
void DecodeAs(const std::byte* row, int first_col, int count, float* decoded) {
  for (int i = 0; i < count; i += kLanes) {
    StoreUpTo(DecodeUpTo<kType>(row, first_col + i, count - i), decoded + i, count - i);
  }
}

// The bits of an E4M3 number, in the same places of an f16, make 2^-8 of it. Spans are whole vectors.
void DecodeFp8(const HostMatrix& weights, int row, int first_col, int count, float* decoded) {
  const hn::Rebind<int8_t, Floats> bytes;
  const hn::Rebind<int16_t, Floats> shorts;
  const auto* codes = reinterpret_cast<const int8_t*>(weights.row(row)) + first_col;
  const size_t ahead = kTileCols * weights.row_stride();
  const float* scale = weights.scales + weights.first_scale(row) + first_col / weights.scale_span;
  for (int i = 0, end = weights.scale_span - first_col % weights.scale_span; i < count; end += weights.scale_span) {
    const Vector factor = hn::Set(kFloats, *scale++ * 0x1p8F);
    for (; i < std::min(end, count); i += kLanes) {
      hwy::Prefetch(codes + i + ahead);
      const auto raised = hn::ShiftLeft<7>(hn::PromoteTo(shorts, hn::LoadU(bytes, codes + i)));
      // The sign was extended into the exponent's top bit. Only NaN carries into that bit, which makes it an f16 NaN.
      const auto bits = hn::BitwiseIfThenElse(
          hn::Set(shorts, 0x4000), hn::Add(hn::And(raised, hn::Set(shorts, 0x3f80)), hn::Set(shorts, 0x80)), raised);
      const Vector values = hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits));
      hn::StoreU(hn::Mul(values, factor), kFloats, decoded + i);
    }
  }
}

void DecodeSlice(const HostMatrix& weights, int row, int first_col, int count, float* decoded) {
  if (weights.dtype == DType::kFp8) return DecodeFp8(weights, row, first_col, count, decoded);
  const std::byte* stored = weights.row(row);
  if (weights.dtype == DType::kBF16) return DecodeAs<DType::kBF16>(stored, first_col, count, decoded);
  if (weights.dtype == DType::kF16) return DecodeAs<DType::kF16>(stored, first_col, count, decoded);
  DecodeAs<DType::kF32>(stored, first_col, count, decoded);
}

// With few input rows, a panel of one tile stays in L1 and the weights stream past in long runs.
void MultiplyThroughPanel(const Block& block, float* panel) {
  const int panel_rows = block.input.rows > kTileRows ? kPanelRows : kTileCols;
  for (int first_row = 0; first_row < block.weights.rows; first_row += panel_rows) {
    Block some = block;
    some.weights = block.weights.Rows(first_row, std::min(panel_rows, block.weights.rows - first_row));
    some.output += first_row;
    if (some.bias != nullptr) some.bias += first_row;
    const HostMatrix& weights = some.weights;
    for (int first = 0; first < weights.cols; first += kSliceDepth) {
      const int depth = std::min(kSliceDepth, weights.cols - first);
      const int stride = RoundUp(depth, kLanes);
      for (int row = 0; row < weights.rows; ++row) DecodeSlice(weights, row, first, depth, panel + row * stride);
      const Slice slice = {reinterpret_cast<const std::byte*>(panel), stride * sizeof(float), first, depth};
      for (int row = 0; row < block.input.rows; row += kTileRows) {
        MultiplyTiles<DType::kF32, false>(some, slice, row, 0, weights.rows);
      }
    }
  }
}

void MultiplyBlock(const Block& block, float* panel) {
  if (block.input.rows > kTileRows || block.weights.dtype == DType::kFp8) return MultiplyThroughPanel(block, panel);
  if (block.weights.dtype == DType::kBF16) return MultiplyStreaming<DType::kBF16>(block);
  if (block.weights.dtype == DType::kF16) return MultiplyStreaming<DType::kF16>(block);
  MultiplyStreaming<DType::kF32>(block);
}

// The weight's outputs [first_output, end_output), of which `base` goes to the first column of `output`.
void MultiplyOutputs(Matrix input, Linear linear, Product product, Matrix output, int base, int first_output,
                     int end_output, float* panel) {
  int part_start = 0;
  for (const HostMatrix& part : Own(*linear.weight).parts) {
    const int first = std::max(first_output, part_start);
    const int end = std::min(end_output, part_start + part.rows);
    if (first < end && !IsPacked(part.dtype)) {
      const HostMatrix weights = part.Rows(first - part_start, end - first);
      const float* bias = linear.bias == nullptr ? nullptr : linear.bias + first;
      MultiplyBlock({input, weights, bias, product, output.row<float>(0) + first - base, output.cols}, panel);
    }
    part_start += part.rows;
  }
}

void MultiplyInBlocks(Workers& workers, Matrix input, std::span<const RowGroup> groups, Linear linear, Product product,
                      Matrix output) {
  // Streaming wants long runs of memory, and a few for each thread to even out their speeds.
  const int group_count = static_cast<int>(groups.size());
  const int share = RoundUp(CeilDiv(output.cols, CeilDiv(2 * workers.threads.threads(), group_count)), 16);
  const int block_rows = input.rows > kTileRows * group_count ? std::min(share, kPanelRows) : share;
  const int blocks = CeilDiv(output.cols, block_rows);
  workers.threads.Run(group_count * blocks, [&](int task, int thread) {
    const RowGroup& group = groups[task / blocks];
    const int base = group.matrix * output.cols;
    const int first = task % blocks * block_rows;
    MultiplyOutputs(group.Of(input), linear, product, group.Of(output), base, base + first,
                    base + std::min(first + block_rows, output.cols), workers.scratch.row<float>(thread));
  });
}

void MultiplyAlone(Matrix input, Linear linear, Product product, Matrix output, float* panel) {
  MultiplyOutputs(input, linear, product, output, 0, 0, output.cols, panel);
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(MultiplyInBlocks);
HWY_EXPORT(MultiplyAlone);

int MatMulScratchFloats() { return HWY_NAMESPACE::kPanelRows * HWY_NAMESPACE::kSliceDepth; }

void GroupedMatMul(Workers& workers, Matrix input, std::span<const RowGroup> groups, Linear linear, Product product,
                   Matrix output) {
  if (!Own(*linear.weight).packed.tiles.empty()) QuantisedMatMul(workers, input, groups, linear, product, output);
  if (std::ranges::all_of(Own(*linear.weight).parts, IsPacked, &HostMatrix::dtype)) return;
  HWY_DYNAMIC_DISPATCH(MultiplyInBlocks)(workers, input, groups, linear, product, output);
}

void MatMul(Workers& workers, Matrix input, Linear linear, Product product, Matrix output) {
  const RowGroup all = {.rows = {0, input.rows}};
  GroupedMatMul(workers, input, {&all, 1}, linear, product, output);
}

void MatMulOnThisThread(Matrix input, Linear linear, Product product, Matrix output, float* scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyAlone)(input, linear, product, output, scratch);
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
