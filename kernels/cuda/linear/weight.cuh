#ifndef ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_

#include <cuda.h>

#include "kernels/backend.h"
#include "kernels/cuda/runtime/transfers.cuh"
#include "kernels/quant/layout.h"

// A weight on the device. In the matmuls a "row" is always a weight's, and a row of their input is a "token".
namespace rote::cuda {

// A tile is the 16 rows of a tensor-core operand: the first rows of 8 consecutive pairs, and then their second rows.
inline constexpr int kTilePairs = kTileRows / 2;
inline constexpr int kSlabTiles = 4;  // What a warpgroup multiplies.

// A lane ends up with the sums of one pair of rows, so rows whose sums an epilogue needs together are paired. The rows
// are groups of twice `distance`, whose halves pair up.
struct RowPairs {
  int distance = kTilePairs;  // A multiple of kTilePairs.

  [[nodiscard]] __host__ __device__ int2 Rows(int pair) const {
    const int first = pair + pair / distance * distance;
    return {first, first + distance};
  }
};

// Which tokens cuBLAS takes.
enum class CublasShare : uint8_t {
  kNone,
  kLargeSteps,  // It has our kernel's bits.
  kPrompts,     // The two round differently, so a token's role decides.
  kAll,
};

enum class Storage : uint8_t {
  kDense,   // Row-major, in the activation type.
  kFp8,     // Row-major, with float32 scales.
  kPacked,  // [slabs, pieces, kSlabTiles, the bands of first and of second rows], as packed_piece.cuh has a band's.
};

// Consecutive tiles that are stored alike.
struct Segment {
  const std::byte* data = nullptr;
  int first_tile = 0;
  int tiles = 0;  // Of experts, which have one segment, each one's.
  // Of packed storage:
  int layout = 0;       // In kPackedLayouts.
  int piece_bytes = 0;  // Of one tile.
  uint4 levels = {};    // A table's, raised by 128.

  // `tile` counts from the segment's first.
  __host__ __device__ int64_t Offset(int tile, int piece, int pieces) const {
    return ((int64_t{tile / kSlabTiles} * pieces + piece) * kSlabTiles + tile % kSlabTiles) * piece_bytes;
  }
};

// What a kernel needs of a weight.
struct WeightView {
  int rows = 0;
  int cols = 0;
  RowPairs pairs;
  // The order of every sum. A row's pieces are cut into `slices` (split-K). Each slice is summed from zero in
  // plain order, and then the slices' sums are added in order.
  int pieces = 0;
  int slices = 1;
  int segment_count = 0;
  Segment segments[kMostSegments];
  const float* scales = nullptr;  // Of FP8: one for each row or, with blocks, for each 128 columns of each row.
  bool has_blocks = false;

  [[nodiscard]] std::span<const Segment> used_segments() const { return std::span(segments).first(segment_count); }
  [[nodiscard]] int tiles() const { return CeilDiv(rows, kTileRows); }
  [[nodiscard]] int widest_piece_bytes() const;
  [[nodiscard]] __device__ int FirstPiece(int slice) const { return slice * pieces / slices; }

  // Of at most `size` tiles, none of which spans two segments.
  [[nodiscard]] int CountGroups(int size) const;
};

struct CudaWeight : Weight {
  CUtensorMap fp8_bands;  // On Hopper.
  Storage storage = Storage::kDense;
  CublasShare cublas_share = CublasShare::kNone;
  DType activations = DType::kF32;
  WeightView view;
  const int32_t* column_order = nullptr;  // As in HostMatrix.
  std::vector<Buffer> memory;

  [[nodiscard]] Matrix row_major() const {
    return {const_cast<std::byte*>(view.segments[0].data), storage == Storage::kFp8 ? DType::kFp8 : activations,
            outputs, inputs};
  }
};

inline const CudaWeight& Own(const Weight& weight) { return static_cast<const CudaWeight&>(weight); }

// Quantised parts stay quantised where PackOnGpu says so.
std::unique_ptr<CudaWeight> LoadWeight(const Card& card, BufferPool& pool, Transfers& transfers,
                                       std::span<const HostMatrix> parts, DType activations, WeightUse use);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_WEIGHT_CUH_
