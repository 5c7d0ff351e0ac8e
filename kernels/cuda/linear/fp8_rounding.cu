#include "kernels/cuda/linear/fp8.cuh"
#include "kernels/cuda/linear/fp8_rounding.cuh"

namespace rote::cuda {
namespace {

// Both have one block per row.
__device__ void RoundOwnRow(const __nv_bfloat16* row, int width, const Fp8Rows& output) {
  const float scale = RoundRowToFp8(row, width, output.codes + int64_t{blockIdx.x} * width);
  if (threadIdx.x == 0) output.scales[blockIdx.x] = scale;
}

__global__ void __launch_bounds__(kNormThreads) RoundKernel(const __nv_bfloat16* input, int width, Fp8Rows output) {
  FollowLastKernel();
  RoundOwnRow(input + int64_t{blockIdx.x} * width, width, output);
}

__global__ void __launch_bounds__(kNormThreads)
    NormAndRoundKernel(Residual residual, NormWeights norm, Fp8Rows output) {
  extern __shared__ __align__(128) std::byte shared[];
  FollowLastKernel();
  auto* row = reinterpret_cast<__nv_bfloat16*>(shared);
  AddAndNormalise<4>(residual, blockIdx.x, /*keeps_sum=*/true, norm, row);
  __syncthreads();
  RoundOwnRow(row, residual.stream.cols, output);
}

}  // namespace

void RoundToFp8(Stream& stream, Matrix input, const Fp8Rows& output) {
  stream.Launch(RoundKernel, {dim3(output.count), kNormThreads}, input.row<__nv_bfloat16>(0), input.cols, output);
}

void NormAndRoundToFp8(Stream& stream, const Residual& residual, NormWeights norm, const Fp8Rows& output) {
  const size_t shared_bytes = sizeof(__nv_bfloat16) * residual.stream.cols;
  stream.Launch(NormAndRoundKernel, {dim3(output.count), kNormThreads, shared_bytes}, residual, norm, output);
}

}  // namespace rote::cuda
