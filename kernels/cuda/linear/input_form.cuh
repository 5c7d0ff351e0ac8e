#ifndef ROTE_KERNELS_CUDA_LINEAR_INPUT_FORM_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_INPUT_FORM_CUH_

#include <cuda_fp8.h>

#include "kernels/cuda/linear/weight.cuh"
#include "kernels/cuda/ops/rms_norm.cuh"

// Brings rows of bf16 into the form that a weight takes.
namespace rote::cuda {

// With a block of kNormThreads, for a width that is a multiple of 32. Returns what the new row is to be multiplied by.
// For FP8 that is the least power of two that brings the row into range, so it can be applied anywhere without
// rounding.
__device__ inline float ReformRow(const __nv_bfloat16* row, int width, InputForm form, void* to) {
  using Eight = Pack<__nv_bfloat16, 8>;
  if (!form.is_fp8) {
    for (int column = threadIdx.x * 8; column < width; column += kNormThreads * 8) {
      const auto order = Pack<int32_t, 8>::Load(form.column_order + column);
      Eight gathered;
#pragma unroll
      for (int i = 0; i < 8; ++i) gathered.at[i] = row[order.at[i]];
      gathered.Store(static_cast<__nv_bfloat16*>(to) + column);
    }
    return 1;
  }

  // As integers, NaN is the largest magnitude.
  uint32_t magnitudes = 0;
#pragma unroll 8
  for (int column = threadIdx.x * 8; column < width; column += kNormThreads * 8) {
    const auto pairs = Pack<uint32_t, 4>::Load(reinterpret_cast<const uint32_t*>(row + column));
#pragma unroll
    for (const uint32_t pair : pairs.at) magnitudes = __vmaxu2(magnitudes, pair & 0x7fff7fff);
  }
  const int largest = BlockReduce<kNormThreads>(max(magnitudes >> 16, magnitudes & 0xffff), Max{});
  // FP8 reaches 1.75 · 2^8. A mantissa above 1.75 carries into the exponent.
  const int exponent = max(((largest + 0x1f) >> 7) - 8, 32);
  const float inverse = __int_as_float((254 - exponent) << 23);
#pragma unroll 8
  for (int column = threadIdx.x * 8; column < width; column += kNormThreads * 8) {
    const Eight values = Eight::Load(row + column);
    Pack<__nv_fp8x2_storage_t, 4> codes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair{static_cast<float>(values.at[2 * i]) * inverse,
                        static_cast<float>(values.at[2 * i + 1]) * inverse};
      codes.at[i] = __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
    }
    codes.Store(static_cast<__nv_fp8x2_storage_t*>(to) + column / 2);
  }
  return largest < 0x7f80 ? __int_as_float(exponent << 23) : NAN;
}

// Rows in a weight's form.
struct FormedRows {
  const void* data = nullptr;
  const float* scales = nullptr;  // One for each row, with FP8.
  int rows = 0;
};

// Reforms `input`, or if its data is null the residual after AddRmsNorm. `scales` is written for FP8.
void Reform(Stream& stream, Matrix input, const Residual& residual, NormWeights norm, InputForm form, void* output,
            float* scales);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_INPUT_FORM_CUH_
