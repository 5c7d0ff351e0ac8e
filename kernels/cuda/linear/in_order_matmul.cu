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
constexpr int kResidentBlocks = 4;  // On a multiprocessor.
constexpr int kWarpTokens = 4;
constexpr int kCopyingWarp = kNormThreads / kWarpSize - 1;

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

// Each of these two fills `staged`, [tokens, width + kRowPadding], with the whole block.
template <typename T>
__device__ void CopyTokens(const T* tokens, int count, int width, T* staged) {
  for (int token = 0; token < count; ++token, staged += width + kRowPadding) {
    for (int column = threadIdx.x * 8; column < width; column += kNormThreads * 8) {
      CopyAsync16(staged + column, tokens + token * width + column);
    }
  }
  EndCopyGroup();
  WaitForCopyGroups<0>();
  __syncthreads();
}

template <typename T>
__device__ void NormaliseRawTokens(const Tokens& tokens, int width, T* staged) {
  for (int token = threadIdx.x / kWarpSize; token < tokens.count; token += kNormThreads / kWarpSize) {
    NormaliseRowInWarp(static_cast<const float*>(tokens.data) + token * width, width, tokens.norm,
                       staged + token * (width + kRowPadding));
  }
  __syncthreads();
}

// A block takes one tile. The last warp streams its weights by TMA through a ring of pipeline stages in shared memory,
// and fills the ring before the last kernel has ended, so memory stays busy between kernels. All 8 warps stage the
// input. A warp for each 4 tokens then walks the columns in order with one accumulator, as cuBLAS does: the weights are
// the 16 × 16 operand and the tokens are columns of the 16 × 8 one. A lone token has a leaner kernel of its own.
template <typename T, typename Epilogue, bool kIsLone>
__global__ void __launch_bounds__(kNormThreads, kResidentBlocks)
    InOrderKernel(Tokens input, const T* weight, int width, int stages, Epilogue epilogue) {
  extern __shared__ __align__(128) std::byte shared[];
  __shared__ PhaseBarrier filled[kMaxStages];
  __shared__ PhaseBarrier drained[kMaxStages];
  T* ring = reinterpret_cast<T*>(shared);
  T* staged_input = ring + stages * kStageElements;

  LetNextKernelStart();
  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const int tokens = kIsLone ? 1 : input.count;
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

  // Lane (g, t) finishes pair g of its warp's token t, so that token is column 2t of the operand.
  const int own_token = warp * kWarpTokens + lane % 4;
  PreparedPair prepared{};
  if (warp == kCopyingWarp) {
    if (lane < stages) {
      filled[lane].Init(1);
      drained[lane].Init(CeilDiv(tokens, kWarpTokens) * kWarpSize);
    }
    __syncwarp();
    const T* source = lane_weights();
    for (int stage = 0; stage < stages; ++stage) fill(source, stage, stage);
  } else if (own_token < tokens) {
    prepared = epilogue.Prepare(own_token, blockIdx.x * 8 + lane / 4);
  }
  PrefetchNorm(input, width);

  WaitForLastKernel();
  if (!input.is_raw) {
    CopyTokens(static_cast<const T*>(input.data), tokens, width, staged_input);
  } else {
    kIsLone ? NormaliseRawToken(input, width, staged_input) : NormaliseRawTokens(input, width, staged_input);
  }

  if (warp == kCopyingWarp) {
    const T* source = lane_weights();
    for (int chunk = stages, stage = 0, lap = 0; chunk < chunks; ++chunk) {
      drained[stage].Wait(lap);
      fill(source, chunk, stage);
      if (++stage == stages) stage = 0, ++lap;
    }
  } else if (warp * kWarpTokens < tokens) {
    float sums[4] = {};
    const int read_token = min(warp * kWarpTokens + lane % 8 / 2, tokens - 1);
    const T* inputs = staged_input + read_token * (width + kRowPadding) + lane / 8 * 8;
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
    if (own_token < tokens) epilogue.Finish(prepared, {sums[0], sums[2]});
  }
}

template <typename T, typename Epilogue>
void Launch(Stream& stream, const Tokens& input, Matrix weight, const Epilogue& epilogue) {
  const int tiles = weight.rows / kTileRows;
  // A matrix with few tiles needs deep rings to keep enough bytes in flight.
  const int wanted_stages = std::clamp(CeilDiv(6 * stream.card().multiprocessors, tiles), 3, kMaxStages);
  const int stages = std::min(wanted_stages, CeilDiv(weight.cols, kChunk));
  const size_t shared_bytes = sizeof(T) * (stages * kStageElements + input.count * (weight.cols + kRowPadding));
  stream.Launch(input.count == 1 ? InOrderKernel<T, Epilogue, true> : InOrderKernel<T, Epilogue, false>,
                {dim3(tiles), kNormThreads, shared_bytes}, input, weight.row<T>(0), weight.cols, stages, epilogue);
}

}  // namespace

bool SuitsInOrderMatmul(const Card& card, int tokens, const WeightView& weight, bool is_narrow) {
  constexpr int kMostStagedElements = 32 * 1024;
  // Each block stages all the tokens, which with many blocks or columns takes longer than their weights do.
  const bool is_small = is_narrow && weight.tiles() <= kResidentBlocks * card.multiprocessors;
  return tokens <= (is_small ? kMostInOrderTokens : kWarpTokens) && tokens * weight.cols <= kMostStagedElements;
}

void InOrderMatmul(Stream& stream, const Tokens& input, const CudaWeight& weight, const LinearTargets& targets) {
  WithHalfType(weight.activations, [&]<typename T>(T) {
    WithEpilogue<T>(targets, weight.view.pairs,
                    [&](const auto& epilogue) { Launch<T>(stream, input, weight.row_major(), epilogue); });
  });
}

}  // namespace rote::cuda
