#ifndef ROTE_KERNELS_CUDA_OPS_RMS_NORM_CUH_
#define ROTE_KERNELS_CUDA_OPS_RMS_NORM_CUH_

#include "kernels/backend.h"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {

inline constexpr int kNormThreads = 256;

// Normalises one row with a block of kNormThreads or more. The fused and the separate norm both call this, so they
// agree to the bit. Thread t takes packs t, t + 256, ... of kPack columns. `load(column)` returns a pack of the row,
// and `store(column, input, output)` takes a pack's result. `mean` is 0 for RMSNorm.
template <int kPack, typename Load, typename Store>
__device__ void NormaliseRow(int width, NormWeights norm, float mean, const Load& load, const Store& store) {
  using Floats = Pack<float, kPack>;
  constexpr int kStride = kNormThreads * kPack;
  constexpr int kHeld = 4;  // Packs that stay in registers; those of a wider row are read twice.
  const int first = threadIdx.x < kNormThreads ? threadIdx.x * kPack : width;

  Floats inputs[kHeld] = {};
  Floats scales[kHeld] = {};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * kStride < width) {
      inputs[i] = load(first + i * kStride);
      scales[i] = Floats::Load(norm.scale + first + i * kStride);
    }
  }
  float squares = 0;
  const auto add_squares = [&](const Floats& input) {
#pragma unroll
    for (const float value : input.at) squares = fmaf(value - mean, value - mean, squares);
  };
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * kStride < width) add_squares(inputs[i]);
  }
  for (int column = first + kHeld * kStride; column < width; column += kStride) add_squares(load(column));

  const float factor = rsqrtf(BlockReduce<kNormThreads>(squares, Sum{}) / static_cast<float>(width) + norm.epsilon);
  const auto finish = [&](int column, const Floats& input, Floats scale) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) scale.at[i] *= (input.at[i] - mean) * factor;
    store(column, input, scale);
  };
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (first + i * kStride < width) finish(first + i * kStride, inputs[i], scales[i]);
  }
  for (int column = first + kHeld * kStride; column < width; column += kStride) {
    finish(column, load(column), Floats::Load(norm.scale + column));
  }
}

template <typename T, int kPack>
__device__ void StoreRounded(const Pack<float, kPack>& values, T* to) {
  Pack<T, kPack> rounded;
#pragma unroll
  for (int i = 0; i < kPack; ++i) rounded.at[i] = static_cast<T>(values.at[i]);
  rounded.Store(to);
}

inline constexpr int kWidestWarpRow = 4 * kNormThreads;

// An RMSNorm with the bits of NormaliseRow<4>, by one warp that plays each of the block's in turn.
template <typename T>
__device__ void NormaliseRowInWarp(const float* row, int width, NormWeights norm, T* normalised) {
  using Floats = Pack<float, 4>;
  constexpr int kWarps = kNormThreads / kWarpSize;
  const auto column = [](int warp) { return (warp * kWarpSize + Lane()) * 4; };
  Floats inputs[kWarps] = {};
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (column(warp) < width) inputs[warp] = Floats::Load(row + column(warp));
  }
  float of_warp = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    float squares = 0;
#pragma unroll
    for (const float value : inputs[warp].at) squares = fmaf(value, value, squares);
    squares = WarpReduce(squares, Sum{});
    if (Lane() % kWarps == warp) of_warp = squares;
  }
  const float factor = rsqrtf(WarpReduce<kWarps>(of_warp, Sum{}) / static_cast<float>(width) + norm.epsilon);
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    if (column(warp) >= width) continue;
    Floats values = Floats::Load(norm.scale + column(warp));
#pragma unroll
    for (int i = 0; i < 4; ++i) values.at[i] *= inputs[warp].at[i] * factor;
    StoreRounded(values, normalised + column(warp));
  }
}

// Normalises a row of the residual plus its pending addend. `emit(column, pack)` takes the results.
template <int kPack, typename Emit>
__device__ void AddAndNormalise(const Residual& residual, int row, bool keeps_sum, NormWeights norm, const Emit& emit) {
  using Floats = Pack<float, kPack>;
  const int width = residual.stream.cols;
  const int64_t start = int64_t{width} * row;
  float* stream = static_cast<float*>(residual.stream.data) + start;

  const auto load = [&](int column) {
    Floats sum = Floats::Load(stream + column);
    const Floats addend = residual.addend != nullptr ? Floats::Load(residual.addend + start + column) : Floats{};
    const Floats bias = residual.addend_bias != nullptr ? Floats::Load(residual.addend_bias + column) : Floats{};
    if (residual.addend == nullptr && residual.addend_bias == nullptr) return sum;
#pragma unroll
    for (int i = 0; i < kPack; ++i) sum.at[i] += addend.at[i] + bias.at[i];
    return sum;
  };
  const auto store = [&](int column, const Floats& sum, Floats normalised) {
    if (residual.addend != nullptr && keeps_sum) sum.Store(stream + column);
    if (norm.shift != nullptr) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) normalised.at[i] += norm.shift[column + i];
    }
    emit(column, normalised);
  };
  if (norm.scale == nullptr) {
    for (int column = threadIdx.x * kPack; column < width; column += kNormThreads * kPack) {
      const Floats sum = load(column);
      store(column, sum, sum);
    }
    return;
  }

  float mean = 0;
  if (norm.shift != nullptr) {
    for (int column = threadIdx.x * kPack; column < width; column += kNormThreads * kPack) {
      const Floats values = load(column);
#pragma unroll
      for (const float value : values.at) mean += value;
    }
    mean = BlockReduce<kNormThreads>(mean, Sum{}) / static_cast<float>(width);
  }
  NormaliseRow<kPack>(width, norm, mean, load, store);
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_OPS_RMS_NORM_CUH_
