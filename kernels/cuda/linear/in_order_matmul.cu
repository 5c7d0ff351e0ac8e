#include <algorithm>

#include "kernels/cuda/linear/epilogues.cuh"
#include "kernels/cuda/linear/raw_token.cuh"
#include "kernels/cuda/runtime/bulk_copy.cuh"

namespace rote::cuda {
namespace {

constexpr int kRowPadding = 8;  // Elements that put consecutive rows in different banks.
constexpr int kChunk = 512;     // Columns per stage.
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

// Fills `staged`, [tokens, width + kRowPadding], with the whole block.
template <typename T>
__device__ void StageTokens(const Tokens& tokens, int width, T* staged) {
  for (int token = 0; token < tokens.count; ++token, staged += width + kRowPadding) {
    for (int column = threadIdx.x * 8; column < width; column += kNormThreads * 8) {
      CopyAsync16(staged + column, static_cast<const T*>(tokens.data) + token * width + column);
    }
  }
  EndCopyGroup();
  WaitForCopyGroups<0>();
  __syncthreads();
}

// A block takes one tile. Warp 1 streams their weights by TMA through a ring of pipeline stages in shared
// memory, and fills the ring before the last kernel has ended, so memory stays busy between kernels. All 8 warps stage
// the input. Warp 0 then walks the columns in order with one accumulator, as cuBLAS does: the weights are the 16 × 16
// operand and the tokens are columns of the 16 × 8 one.
template <typename T, typename Epilogue>
__global__ void __launch_bounds__(kNormThreads, 4)
    InOrderKernel(Tokens input, const T* weight, int width, int stages, Epilogue epilogue) {
  extern __shared__ __align__(128) std::byte shared[];
  __shared__ PhaseBarrier filled[kMaxStages];
  __shared__ PhaseBarrier drained[kMaxStages];
  T* ring = reinterpret_cast<T*>(shared);
  T* staged_input = ring + stages * kStageElements;

  LetNextKernelStart();
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int tokens = input.count;
  const int chunks = CeilDiv(width, kChunk);

  const auto lane_weights = [&] {
    const int2 columns = epilogue.pairs.Rows(blockIdx.x * 8 + lane % 8);
    return weight + int64_t{lane < 8 ? columns.x : columns.y} * width;
  };
  const auto fill = [&](const T* source, int chunk, int stage) {
    const int bytes = min(kChunk, width - chunk * kChunk) * static_cast<int>(sizeof(T));
    if (lane == 0) filled[stage].ArriveExpecting(kTileRows * bytes);
    __syncwarp();
    if (lane < kTileRows) {
      BulkCopy(ring + stage * kStageElements + lane * (kChunk + kRowPadding), source + chunk * kChunk, bytes,
               filled[stage], CachePolicy(true));
    }
  };

  // Lane (g, t) of warp 0 finishes pair g of token t, so that token is column 2t of the operand.
  const bool finishes = warp == 0 && lane % 4 < tokens;
  PreparedPair prepared{};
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
  PrefetchNorm(input, width);

  WaitForLastKernel();
  input.is_raw ? NormaliseRawToken(input, width, staged_input) : StageTokens(input, width, staged_input);

  if (warp == 1) {
    const T* source = lane_weights();
    for (int chunk = stages, stage = 0, lap = 0; chunk < chunks; ++chunk) {
      drained[stage].Wait(lap);
      fill(source, chunk, stage);
      if (++stage == stages) stage = 0, ++lap;
    }
  } else if (warp == 0) {
    float sums[4] = {};
    const T* inputs = staged_input + min(lane % 8 / 2, tokens - 1) * (width + kRowPadding) + lane / 8 * 8;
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
void Launch(Stream& stream, const Tokens& input, Matrix weight, const Epilogue& epilogue) {
  const int tiles = weight.rows / kTileRows;
  // A matrix with few tiles needs deep rings to keep enough bytes in flight.
  const int wanted_stages = std::clamp(CeilDiv(6 * stream.card().multiprocessors, tiles), 3, kMaxStages);
  const int stages = std::min(wanted_stages, CeilDiv(weight.cols, kChunk));
  const size_t shared_bytes = sizeof(T) * (stages * kStageElements + input.count * (weight.cols + kRowPadding));
  stream.Launch(InOrderKernel<T, Epilogue>, {dim3(tiles), kNormThreads, shared_bytes}, input, weight.row<T>(0),
                weight.cols, stages, epilogue);
}

}  // namespace

bool SuitsInOrderMatmul(int tokens, int inputs) {
  constexpr int kMostTokens = 4;
  constexpr int kMostStagedElements = 32 * 1024;
  return tokens <= kMostTokens && tokens * inputs <= kMostStagedElements;
}

void InOrderMatmul(Stream& stream, const Tokens& input, const CudaWeight& weight, const LinearTargets& targets) {
  WithHalfType(weight.activations, [&]<typename T>(T) {
    WithEpilogue<T>(targets, weight.view.pairs,
                    [&](const auto& epilogue) { Launch<T>(stream, input, weight.row_major(), epilogue); });
  });
}

}  // namespace rote::cuda
