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
  output += int64_t{blockIdx.x} * residual.stream.cols;
  AddAndNormalise<kPack>(residual, row, /*keeps_sum=*/picked_rows == nullptr, norm,
                         [&](int column, const Pack<float, kPack>& values) { StoreRounded(values, output + column); });
}

template <int kPack>
__global__ void __launch_bounds__(kNormThreads) JoinKernel(Residual branch, Joining joining, float* sums) {
  using Floats = Pack<float, kPack>;
  FollowLastKernel();
  sums += int64_t{blockIdx.x} * branch.stream.cols;
  AddAndNormalise<kPack>(branch, blockIdx.x, /*keeps_sum=*/false, joining.norm, [&](int column, Floats values) {
    const Floats kept = joining.kept != 0 ? Floats::Load(sums + column) : Floats{};
#pragma unroll
    for (int i = 0; i < kPack; ++i) values.at[i] = fmaf(kept.at[i], joining.kept, values.at[i]);
    values.Store(sums + column);
  });
}

}  // namespace

void AddRmsNorm(Stream& stream, const Residual& residual, const int32_t* picked_rows, NormWeights norm, Matrix output) {
  WithType(output.dtype, [&]<typename T>(T) {
    stream.Launch(output.cols % 4 == 0 ? AddRmsNormKernel<T, 4> : AddRmsNormKernel<T, 1>,
                  {dim3(output.rows), kNormThreads}, residual, picked_rows, norm, output.row<T>(0));
  });
}

void Join(Stream& stream, Matrix branch, const float* bias, Joining joining, Matrix sums) {
  stream.Launch(sums.cols % 4 == 0 ? JoinKernel<4> : JoinKernel<1>, {dim3(sums.rows), kNormThreads},
                Residual{.stream = branch, .addend_bias = bias}, joining, sums.row<float>(0));
}

}  // namespace rote::cuda
