#ifndef ROTE_KERNELS_CUDA_LINEAR_FP8_ROUNDING_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_FP8_ROUNDING_CUH_

#include <cuda_fp8.h>

#include "kernels/cuda/ops/rms_norm.cuh"
#include "kernels/quant/floats.h"

namespace rote::cuda {

// With a block of kNormThreads, for a width that is a multiple of 8. Returns the row's scale, which makes its largest
// value FP8's largest, and so keeps that one exact: outliers carry much of a product.
__device__ inline float RoundRowToFp8(const __nv_bfloat16* row, int width, std::byte* codes) {
  // As integers, NaN is the largest magnitude.
  uint32_t magnitudes = 0;
#pragma unroll 8
  for (int column = threadIdx.x * 8; column < width; column += kNormThreads * 8) {
    const auto pairs = Pack<uint32_t, 4>::Load(reinterpret_cast<const uint32_t*>(row + column));
#pragma unroll
    for (const uint32_t pair : pairs.at) magnitudes = __vmaxu2(magnitudes, pair & 0x7fff7fff);
  }
  const uint32_t largest = BlockReduce<kNormThreads>(max(magnitudes >> 16, magnitudes & 0xffff), Max{});
  const float scale = largest < 0x7f80 ? fmaxf(__uint_as_float(largest << 16) / kLargestE4M3, 0x1p-80F) : NAN;
  const float inverse = 1 / scale;
#pragma unroll 8
  for (int column = threadIdx.x * 8; column < width; column += kNormThreads * 8) {
    const auto values = Pack<__nv_bfloat16, 8>::Load(row + column);
    Pack<__nv_fp8x2_storage_t, 4> rounded;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair{static_cast<float>(values.at[2 * i]) * inverse,
                        static_cast<float>(values.at[2 * i + 1]) * inverse};
      rounded.at[i] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
    }
    rounded.Store(reinterpret_cast<__nv_fp8x2_storage_t*>(codes + column));
  }
  return scale;
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_FP8_ROUNDING_CUH_
