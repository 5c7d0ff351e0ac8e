#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/ops/rms_norm.cuh"

namespace rote::cuda {
namespace {

// One block per output row.
template <typename T, int kPack>
__global__ void __launch_bounds__(kNormThreads)
    AddRmsNormKernel(Residual residual, const int32_t* picked_rows, NormWeights norm, T* output) {
  FollowLastKernel();
  const int row = picked_rows != nullptr ? picked_rows[blockIdx.x] : blockIdx.x;
  AddAndNormalise<kPack>(residual, row, /*keeps_sum=*/picked_rows == nullptr, norm,
                         output + int64_t{blockIdx.x} * residual.stream.cols);
}

}  // namespace

void AddRmsNorm(Stream& stream, const Residual& residual, const int32_t* picked_rows, NormWeights norm, Matrix output) {
  WithType(output.dtype, [&]<typename T>(T) {
    stream.Launch(output.cols % 4 == 0 ? AddRmsNormKernel<T, 4> : AddRmsNormKernel<T, 1>,
                  {dim3(output.rows), kNormThreads}, residual, picked_rows, norm, output.row<T>(0));
  });
}

void PostNorm(Stream& stream, Matrix matrix, const float* bias, NormWeights norm) {
  AddRmsNorm(stream, {.stream = matrix, .addend_bias = bias}, nullptr, norm, matrix);
}

}  // namespace rote::cuda
