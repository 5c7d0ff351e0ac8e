#include <algorithm>

#include "kernels/cuda/linear/bulk_copy.cuh"
#include "kernels/cuda/linear/epilogues.cuh"
#include "kernels/cuda/linear/fused_linear.cuh"
#include "kernels/cuda/linear/staged_input.cuh"

namespace rote::cuda {
namespace {

constexpr int kMaxRows = 4;
constexpr int kTileRows = 16;  // Weight rows per block: one tensor-core tile.
constexpr int kChunk = 512;    // Columns per stage.
constexpr int kStageElements = kTileRows * (kChunk + kRowPadding);
constexpr int kMaxStages = 6;

// Adds 32 columns to the sums, in order.
template <typename T>
__device__ void Multiply32(float (&sums)[4], const T* weights, const T* inputs) {
  uint32_t first[4], second[4], input[4];
  LoadMatrices(input, inputs);
  LoadMatrices(first, weights);
  LoadMatrices(second, weights + 16);
  Mma<T>(sums, first, input[0], input[1]);
  Mma<T>(sums, second, input[2], input[3]);
}

// A block makes 16 outputs of each row. Warp 1 streams their weights by TMA through a ring of pipeline stages in shared
// memory, and fills the ring before the last kernel has ended, so memory stays busy between kernels. All 8 warps stage
// the input. Warp 0 then walks the columns in order with one accumulator, as cuBLAS does: the weights are the 16 × 16
// operand and the rows are columns of the 16 × 8 one.
template <typename T, typename Epilogue>
__global__ void __launch_bounds__(kNormThreads, 4)
    FusedLinearKernel(FusedInput input, const T* weight, int stages, Epilogue epilogue) {
  extern __shared__ __align__(128) std::byte shared[];
  __shared__ PhaseBarrier filled[kMaxStages];
  __shared__ PhaseBarrier drained[kMaxStages];
  T* ring = reinterpret_cast<T*>(shared);
  T* staged_input = ring + stages * kStageElements;

  LetNextKernelStart();
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int rows = input.matrix.rows;
  const int width = input.matrix.cols;
  const int chunks = CeilDiv(width, kChunk);

  const auto lane_weights = [&] {
    const int2 columns = epilogue.Columns(blockIdx.x * 8 + lane % 8);
    return weight + int64_t{lane < 8 ? columns.x : columns.y} * width;
  };
  const auto fill = [&](const T* source, int chunk, int stage) {
    const int bytes = min(kChunk, width - chunk * kChunk) * static_cast<int>(sizeof(T));
    if (lane == 0) filled[stage].ArriveExpecting(kTileRows * bytes);
    __syncwarp();
    if (lane < kTileRows) {
      BulkCopyOnce(ring + stage * kStageElements + lane * (kChunk + kRowPadding), source + chunk * kChunk, bytes,
                   filled[stage]);
    }
  };

  // Lane (g, t) of warp 0 finishes pair g of row t, so input row t is column 2t of the operand.
  const bool finishes = warp == 0 && lane % 4 < rows;
  typename Epilogue::Prepared prepared{};
  if (warp == 1) {
    if (lane < stages) {
      filled[lane].Init(1);
      drained[lane].Init(kWarpSize);
    }
    __syncwarp();
    const T* source = lane_weights();
    for (int stage = 0; stage < stages; ++stage) fill(source, stage, stage);
  } else if (finishes) {
    prepared = epilogue.Prepare(lane % 4, blockIdx.x * 8 + lane / 4);
  }
  PrefetchNorm(input);

  WaitForLastKernel();
  if (finishes) epilogue.Fetch(prepared);
  StageInput(input, staged_input);

  if (warp == 1) {
    const T* source = lane_weights();
    for (int chunk = stages, stage = 0, lap = 0; chunk < chunks; ++chunk) {
      drained[stage].Wait(lap);
      fill(source, chunk, stage);
      if (++stage == stages) stage = 0, ++lap;
    }
  } else if (warp == 0) {
    float sums[4] = {};
    const T* inputs = staged_input + min(lane % 8 / 2, rows - 1) * (width + kRowPadding) + lane / 8 * 8;
    for (int chunk = 0, stage = 0, lap = 0; chunk < chunks; ++chunk, inputs += kChunk) {
      const T* weights = ring + stage * kStageElements + lane % 16 * (kChunk + kRowPadding) + lane / 16 * 8;
      const int columns = width - chunk * kChunk;
      filled[stage].Wait(lap);
      if (columns >= kChunk) {
#pragma unroll
        for (int column = 0; column < kChunk; column += 32) Multiply32(sums, weights + column, inputs + column);
      } else {
        for (int column = 0; column < columns; column += 32) Multiply32(sums, weights + column, inputs + column);
      }
      drained[stage].Arrive();
      if (++stage == stages) stage = 0, ++lap;
    }
    if (finishes) epilogue.Finish(prepared, {sums[0], sums[2]});
  }
}

template <typename T, typename Epilogue>
void Launch(Stream& stream, const FusedInput& input, Matrix weight, const Epilogue& epilogue) {
  const int tiles = weight.rows / kTileRows;
  // A matrix with few tiles needs deep rings to keep enough bytes in flight.
  const int wanted_stages = std::clamp(CeilDiv(6 * stream.multiprocessors(), tiles), 3, kMaxStages);
  const int stages = std::min(wanted_stages, CeilDiv(weight.cols, kChunk));
  const size_t shared_bytes = sizeof(T) * (stages * kStageElements + input.matrix.rows * (weight.cols + kRowPadding));
  stream.Launch(FusedLinearKernel<T, Epilogue>, {dim3(tiles), kNormThreads, shared_bytes}, input, weight.row<T>(0),
                stages, epilogue);
}

}  // namespace

bool SuitsFusedLinear(int rows, int inputs) {
  constexpr int kMaxStagedElements = 32 * 1024;
  return rows <= kMaxRows && rows * inputs <= kMaxStagedElements;
}

void FusedLinear(Stream& stream, const FusedInput& input, Matrix weight, const LinearTargets& targets) {
  WithHalfType(weight.dtype, [&]<typename T>(T) {
    WithEpilogue<T>(targets, [&](const auto& epilogue) { Launch<T>(stream, input, weight, epilogue); });
  });
}

}  // namespace rote::cuda
