#ifndef ROTE_KERNELS_CUDA_LINEAR_TILE_READERS_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_TILE_READERS_CUH_

#include <cuda_fp8.h>

#include "kernels/cuda/linear/matmuls.cuh"
#include "kernels/cuda/linear/packed_piece.cuh"

// How one warp of the pipelined matmul takes its tile of a weight, for each kind of storage:
//   CopyNext(slot, policy)                 starts the next piece's copy into shared memory
//   Multiply(piece, slot, tokens, sums)    adds its product with batches of 8 tokens
// `tokens(batch, step)` is the lane's address for ldmatrix: 16-byte chunk lane / 8 from that step, of token lane % 8.
namespace rote::cuda {

inline constexpr int kRowStride = kRowPieceBytes + 16;  // The padding puts consecutive rows in different banks.
inline constexpr int kRowChunks = kRowPieceBytes / 16;

// `weights(step, operand)` gives a step's share of the tile.
template <typename T, int kSteps, int kBatches, typename Weights, typename TokenAt>
__device__ __forceinline__ void MultiplySteps(const Weights& weights, const TokenAt& tokens, int first_step,
                                              float (&sums)[kBatches][4]) {
#pragma unroll
  for (int step = first_step; step < first_step + kSteps; step += 2) {
    uint32_t first[4], second[4];
    weights(step, first);
    weights(step + 1, second);
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) {
      uint32_t values[4];
      LoadMatrices(values, tokens(batch, step));
      Mma<T>(sums[batch], first, values[0], values[1]);
      Mma<T>(sums[batch], second, values[2], values[3]);
    }
  }
}

template <int kLayout>
class PackedReader {
 public:
  static constexpr int kPieceBytes = PackedTilePiece<kLayout>::kBytes;

  __device__ PackedReader(const WeightView& weight, const Segment& segment, int tile, int first_piece)
      : segment_(segment), source_(segment.data + segment.Offset(tile, first_piece, weight.pieces) + Lane() * 16) {}

  __device__ __forceinline__ void CopyNext(std::byte* slot, uint64_t policy) {
    std::byte* to = Opaque(slot + Lane() * 16);
#pragma unroll
    for (int at = 0; at < kPieceBytes; at += kWarpSize * 16) {
      if (at + Lane() * 16 < kPieceBytes) HintedCopyAsync16(to + at, source_ + at, policy);
    }
    source_ += kSlabTiles * kPieceBytes;
  }

  template <int kBatches, typename TokenAt>
  __device__ __forceinline__ void Multiply(int, const std::byte* slot, const TokenAt& tokens,
                                           float (&sums)[kBatches][4]) const {
    const PackedTilePiece<kLayout> piece(slot, Lane());
    const auto decode = [&](int step, uint32_t(&operand)[4]) { piece.Decode(step, segment_.levels, operand); };
    MultiplySteps<__nv_bfloat16, kPieceSteps>(decode, tokens, 0, sums);
  }

 private:
  const Segment& segment_;
  const std::byte* source_;
};

// Of 16-bit or FP8 elements.
template <typename T>
class RowMajorReader {
 public:
  __device__ RowMajorReader(const WeightView& weight, const Segment& segment, int tile, int first_piece)
      : weight_(weight), rows_(weight.pairs.Rows(tile * kTilePairs)) {
    const int start = first_piece * kRowPieceBytes + Lane() % kRowChunks * 16;
    source_ = segment.data + int64_t{rows_.x + Lane() / kRowChunks} * row_bytes() + start;
    bytes_left_ = row_bytes() - start;
  }

  // Each half of the warp takes every other row.
  __device__ __forceinline__ void CopyNext(std::byte* slot, uint64_t policy) {
    std::byte* to = Opaque(slot + Lane() / kRowChunks * kRowStride + Lane() % kRowChunks * 16);
#pragma unroll
    for (int i = 0; i < kTileRows; i += 2) {
      const int row = i < kTilePairs ? i : i - kTilePairs + weight_.pairs.distance;
      HintedCopyAsync16(to + i * kRowStride, source_ + int64_t{row} * row_bytes(), policy, bytes_left_ > 0);
    }
    source_ += kRowPieceBytes;
    bytes_left_ -= kRowPieceBytes;
  }

  template <int kBatches, typename TokenAt>
  __device__ __forceinline__ void Multiply(int piece, const std::byte* slot, const TokenAt& tokens,
                                           float (&sums)[kBatches][4]) const {
    constexpr int kSteps = kRowPieceBytes / kStepBytes;
    slot += Lane() % kTileRows * kRowStride + Lane() / kTileRows * 16;
    const auto load = [&](int step, uint32_t(&operand)[4]) { LoadMatrices(operand, slot + step * kStepBytes); };
    if constexpr (sizeof(T) == 2) {
      MultiplySteps<T, kSteps>(load, tokens, 0, sums);
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float2 scale{Scale(rows_.x, 2 * piece + half), Scale(rows_.y, 2 * piece + half)};
        float block[kBatches][4] = {};
        MultiplySteps<T, kSteps / 2>(load, tokens, half * kSteps / 2, block);
#pragma unroll
        for (int i = 0; i < 4 * kBatches; ++i) {
          sums[i / 4][i % 4] = fmaf(block[i / 4][i % 4], i % 4 < 2 ? scale.x : scale.y, sums[i / 4][i % 4]);
        }
      }
    }
  }

 private:
  __device__ int row_bytes() const { return weight_.cols * sizeof(T); }

  __device__ float Scale(int first_row, int block) const {
    const int blocks = weight_.has_blocks ? CeilDiv(weight_.cols, kRowPieceBytes / 2) : 1;
    return __ldg(weight_.scales + min(first_row + Lane() / 4, weight_.rows - 1) * blocks + min(block, blocks - 1));
  }

  const WeightView& weight_;
  int2 rows_;  // Of the tile's first pair.
  const std::byte* source_;
  int bytes_left_;  // In its row.
};

// What a kernel is compiled for. `WithReader` calls a function with the std::type_identity of a segment's reader.
struct PackedStorage {
  using Token = __nv_bfloat16;
  using Output = __nv_bfloat16;
  static constexpr float kUnit = kPackedUnit;

  template <typename Function>
  __device__ __forceinline__ static void WithReader(const Segment& segment, const Function& function) {
    WithLayout(segment.layout,
               [&](auto layout) { function(std::type_identity<PackedReader<decltype(layout)::value>>()); });
  }
};

template <typename T>
struct RowMajorStorage {
  using Token = T;
  using Output = std::conditional_t<sizeof(T) == 1, __nv_bfloat16, T>;
  static constexpr float kUnit = 1;

  template <typename Function>
  __device__ __forceinline__ static void WithReader(const Segment&, const Function& function) {
    function(std::type_identity<RowMajorReader<T>>());
  }
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_TILE_READERS_CUH_
