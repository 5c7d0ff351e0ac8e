#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/rms_norm.cuh"

namespace rote::cuda {
namespace {

// One block per output row.
template <typename T, int kPack>
__global__ void __launch_bounds__(kNormThreads)
    AddRmsNormKernel(Residual residual, const int32_t* picked_rows, NormWeights norm, T* output) {
  using Floats = Pack<float, kPack>;
  FollowLastKernel();
  const int width = residual.stream.cols;
  const int64_t start = int64_t{width} * (picked_rows != nullptr ? picked_rows[blockIdx.x] : blockIdx.x);
  float* stream = static_cast<float*>(residual.stream.data) + start;

  const auto load = [&](int column) {
    Floats sum = Floats::Load(stream + column);
    if (residual.addend == nullptr) return sum;
    const Floats addend = Floats::Load(residual.addend + start + column);
    const Floats bias = residual.addend_bias != nullptr ? Floats::Load(residual.addend_bias + column) : Floats{};
#pragma unroll
    for (int i = 0; i < kPack; ++i) sum.at[i] += addend.at[i] + bias.at[i];
    return sum;
  };
  NormaliseRow<kPack>(width, norm, load, [&](int column, const Floats& sum, const Floats& normalised) {
    if (residual.addend != nullptr && picked_rows == nullptr) sum.Store(stream + column);
    StoreRounded(normalised, output + int64_t{blockIdx.x} * width + column);
  });
}

}  // namespace

void AddRmsNorm(Stream& stream, const Residual& residual, const int32_t* picked_rows, NormWeights norm, Matrix output) {
  WithType(output.dtype, [&]<typename T>(T) {
    stream.Launch(output.cols % 4 == 0 ? AddRmsNormKernel<T, 4> : AddRmsNormKernel<T, 1>,
                  {dim3(output.rows), kNormThreads}, residual, picked_rows, norm, output.row<T>(0));
  });
}

}  // namespace rote::cuda
