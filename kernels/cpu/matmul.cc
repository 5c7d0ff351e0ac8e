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

void DecodeRow(const HostMatrix& weights, int row, int first_col, int count, float* decoded) {
  const std::byte* stored = weights.row(row);
  if (weights.dtype == DType::kBF16) return DecodeAs<DType::kBF16>(stored, first_col, count, decoded);
  if (weights.dtype == DType::kF16) return DecodeAs<DType::kF16>(stored, first_col, count, decoded);
  DecodeAs<DType::kF32>(stored, first_col, count, decoded);
}

void MultiplyThroughPanel(const Block& block, float* panel) {
  const HostMatrix& weights = block.weights;
  for (int first = 0; first < weights.cols; first += kSliceDepth) {
    const int depth = std::min(kSliceDepth, weights.cols - first);
    const int stride = RoundUp(depth, kLanes);
    for (int row = 0; row < weights.rows; ++row) DecodeRow(weights, row, first, depth, panel + row * stride);
    const Slice slice = {reinterpret_cast<const std::byte*>(panel), stride * sizeof(float), first, depth};
    for (int row = 0; row < block.input.rows; row += kTileRows) {
      MultiplyTiles<DType::kF32, false>(block, slice, row, 0, weights.rows);
    }
  }
}

void MultiplyBlock(const Block& block, float* panel) {
  if (block.input.rows > kTileRows) return MultiplyThroughPanel(block, panel);
  if (block.weights.dtype == DType::kBF16) return MultiplyStreaming<DType::kBF16>(block);
  if (block.weights.dtype == DType::kF16) return MultiplyStreaming<DType::kF16>(block);
  MultiplyStreaming<DType::kF32>(block);
}

// Outputs [first_output, end_output), which must fit a panel if there are more input rows than a tile has.
void MultiplyOutputs(Matrix input, Linear linear, Product product, Matrix output, int first_output, int end_output,
                     float* panel) {
  int part_start = 0;
  for (const HostMatrix& part : PartsOf(*linear.weight)) {
    const int first = std::max(first_output, part_start);
    const int end = std::min(end_output, part_start + part.rows);
    if (first < end) {
      const HostMatrix weights = {part.row(first - part_start), part.dtype, end - first, part.cols, part.row_step};
      const float* bias = linear.bias == nullptr ? nullptr : linear.bias + first;
      MultiplyBlock({input, weights, bias, product, output.row<float>(0) + first, output.cols}, panel);
    }
    part_start += part.rows;
  }
}

void MultiplyInBlocks(Workers& workers, Matrix input, Linear linear, Product product, Matrix output) {
  // Streaming wants long runs of memory, and a few for each thread to even out their speeds.
  const int share = RoundUp(CeilDiv(output.cols, 2 * workers.threads.threads()), 16);
  const int block_rows = input.rows > kTileRows ? std::min(share, kPanelRows) : share;
  workers.threads.Run(CeilDiv(output.cols, block_rows), [&](int task, int thread) {
    MultiplyOutputs(input, linear, product, output, task * block_rows, (task + 1) * block_rows,
                    workers.scratch.row<float>(thread));
  });
}

void MultiplyAlone(Matrix input, Linear linear, Product product, Matrix output, float* panel) {
  for (int first = 0; first < output.cols; first += kPanelRows) {
    MultiplyOutputs(input, linear, product, output, first, first + kPanelRows, panel);
  }
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(DecodeRow);
HWY_EXPORT(MultiplyInBlocks);
HWY_EXPORT(MultiplyAlone);

void DecodeWeights(const HostMatrix& weights, int row, int first_col, int count, float* decoded) {
  HWY_DYNAMIC_DISPATCH(DecodeRow)(weights, row, first_col, count, decoded);
}

int MatMulScratchFloats() { return HWY_NAMESPACE::kPanelRows * HWY_NAMESPACE::kSliceDepth; }

void MatMul(Workers& workers, Matrix input, Linear linear, Product product, Matrix output) {
  HWY_DYNAMIC_DISPATCH(MultiplyInBlocks)(workers, input, linear, product, output);
}

void MatMulOnThisThread(Matrix input, Linear linear, Product product, Matrix output, float* scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyAlone)(input, linear, product, output, scratch);
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
