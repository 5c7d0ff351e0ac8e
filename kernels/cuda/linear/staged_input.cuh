#ifndef ROTE_KERNELS_CUDA_LINEAR_STAGED_INPUT_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_STAGED_INPUT_CUH_

#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/ops/rms_norm.cuh"

// How a fused matmul brings its few input rows, normalised or as they are, into shared memory.
namespace rote::cuda {

inline constexpr int kRowPadding = 8;  // Elements that put consecutive rows in different banks.

// Brings the norm's weights to the L2 cache while the last kernel still runs.
__device__ inline void PrefetchNorm(const FusedInput& input) {
  constexpr int kLineFloats = 32;
  if (blockIdx.x >= 4 || input.norm.scale == nullptr) return;
  for (int column = threadIdx.x * kLineFloats; column < input.matrix.cols; column += kNormThreads * kLineFloats) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(input.norm.scale + column));
  }
}

// Fills `staged`, [rows, width + kRowPadding], with a whole block of kNormThreads.
template <typename T>
__device__ void StageInput(const FusedInput& input, T* staged) {
  const int width = input.matrix.cols;
  for (int row = 0; row < input.matrix.rows; ++row, staged += width + kRowPadding) {
    if (input.norm.scale == nullptr) {
      const T* source = static_cast<const T*>(input.matrix.data) + row * width;
      for (int column = threadIdx.x * 8; column < width; column += kNormThreads * 8) {
        CopyAsync16(staged + column, source + column);
      }
      continue;
    }
    using Floats = Pack<float, 4>;
    const float* source = static_cast<const float*>(input.matrix.data) + row * width;
    NormaliseRow<4>(
        width, input.norm, 0, [&](int column) { return Floats::Load(source + column); },
        [&](int column, const Floats&, const Floats& normalised) { StoreRounded(normalised, staged + column); });
  }
  EndCopyGroup();
  WaitForCopyGroups<0>();
  __syncthreads();
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_STAGED_INPUT_CUH_
