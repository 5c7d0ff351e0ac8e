#include "kernels/cuda/linear/input_form.cuh"

namespace rote::cuda {
namespace {

// One block per row.
__global__ void __launch_bounds__(kNormThreads)
    ReformKernel(Matrix input, Residual residual, NormWeights norm, InputForm form, std::byte* output, float* scales) {
  extern __shared__ __align__(128) std::byte shared[];
  FollowLastKernel();
  const int64_t start = int64_t{blockIdx.x} * input.cols;
  auto* row = reinterpret_cast<__nv_bfloat16*>(shared);
  if (input.data != nullptr) {
    row = static_cast<__nv_bfloat16*>(input.data) + start;
  } else {
    AddAndNormalise<4>(residual, blockIdx.x, /*keeps_sum=*/true, norm, row);
    __syncthreads();
  }
  const float scale = ReformRow(row, input.cols, form, output + (form.is_fp8 ? start : 2 * start));
  if (threadIdx.x == 0 && form.is_fp8) scales[blockIdx.x] = scale;
}

}  // namespace

void Reform(Stream& stream, Matrix input, const Residual& residual, NormWeights norm, InputForm form, void* output,
            float* scales) {
  const size_t shared_bytes = input.data == nullptr ? sizeof(__nv_bfloat16) * input.cols : 0;
  stream.Launch(ReformKernel, {dim3(input.rows), kNormThreads, shared_bytes}, input, residual, norm, form,
                static_cast<std::byte*>(output), scales);
}

}  // namespace rote::cuda
