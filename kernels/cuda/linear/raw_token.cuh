#ifndef ROTE_KERNELS_CUDA_LINEAR_RAW_TOKEN_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_RAW_TOKEN_CUH_

#include "kernels/cuda/linear/matmuls.cuh"
#include "kernels/cuda/ops/rms_norm.cuh"

// How a matmul's block, of kNormThreads or more, normalises a raw token into shared memory.
namespace rote::cuda {

// Brings the norm's weights to the L2 cache while the last kernel still runs.
__device__ inline void PrefetchNorm(const Tokens& token, int width) {
  constexpr int kLineFloats = 32;
  if (blockIdx.x + blockIdx.y >= 4 || token.norm.scale == nullptr) return;
  for (int column = threadIdx.x * kLineFloats; column < width; column += blockDim.x * kLineFloats) {
    PrefetchLine(token.norm.scale + column);
  }
}

template <typename T>
__device__ void NormaliseRawToken(const Tokens& token, int width, T* normalised) {
  using Floats = Pack<float, 4>;
  NormaliseRow<4>(
      width, token.norm, 0, [&](int column) { return Floats::Load(static_cast<const float*>(token.data) + column); },
      [&](int column, const Floats&, const Floats& values) { StoreRounded(values, normalised + column); });
  __syncthreads();
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_RAW_TOKEN_CUH_
