#include "kernels/cuda/linear/fp8_rounding.cuh"
#include "kernels/cuda/linear/token_forms.cuh"

namespace rote::cuda {
namespace {

// Each kernel has one block per token.
__device__ void RoundOwnRow(const __nv_bfloat16* row, int width, Fp8Tokens output) {
  const float scale = RoundRowToFp8(row, width, output.codes + int64_t{blockIdx.x} * width);
  if (threadIdx.x == 0) output.scales[blockIdx.x] = scale;
}

__global__ void __launch_bounds__(kNormThreads) RoundKernel(const __nv_bfloat16* input, int width, Fp8Tokens output) {
  FollowLastKernel();
  RoundOwnRow(input + int64_t{blockIdx.x} * width, width, output);
}

__global__ void __launch_bounds__(kNormThreads)
    NormAndRoundKernel(Residual residual, NormWeights norm, Fp8Tokens output) {
  extern __shared__ __align__(128) std::byte shared[];
  FollowLastKernel();
  auto* row = reinterpret_cast<__nv_bfloat16*>(shared);
  AddAndNormalise<4>(residual, blockIdx.x, /*keeps_sum=*/true, norm,
                     [&](int column, const Pack<float, 4>& values) { StoreRounded(values, row + column); });
  __syncthreads();
  RoundOwnRow(row, residual.stream.cols, output);
}

__global__ void __launch_bounds__(kNormThreads)
    GatherKernel(const __nv_bfloat16* input, int width, const int32_t* order, __nv_bfloat16* output) {
  FollowLastKernel();
  const int64_t start = int64_t{blockIdx.x} * width;
#pragma unroll 4
  for (int column = threadIdx.x * 4; column < width; column += kNormThreads * 4) {
    const auto sources = Pack<int32_t, 4>::Load(order + column);
    Pack<__nv_bfloat16, 4> values;
#pragma unroll
    for (int i = 0; i < 4; ++i) values.at[i] = input[start + sources.at[i]];
    values.Store(output + start + column);
  }
}

}  // namespace

void RoundToFp8(Stream& stream, Matrix input, Fp8Tokens output) {
  stream.Launch(RoundKernel, {dim3(input.rows), kNormThreads}, input.row<__nv_bfloat16>(0), input.cols, output);
}

void NormAndRoundToFp8(Stream& stream, const Residual& residual, NormWeights norm, Fp8Tokens output) {
  const size_t shared_bytes = sizeof(__nv_bfloat16) * residual.stream.cols;
  stream.Launch(NormAndRoundKernel, {dim3(residual.stream.rows), kNormThreads, shared_bytes}, residual, norm, output);
}

void GatherColumns(Stream& stream, Matrix input, const int32_t* order, void* output) {
  stream.Launch(GatherKernel, {dim3(input.rows), kNormThreads}, input.row<__nv_bfloat16>(0), input.cols, order,
                static_cast<__nv_bfloat16*>(output));
}

}  // namespace rote::cuda
