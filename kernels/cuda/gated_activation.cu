#include "kernels/cuda/gated_activation.cuh"
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/primitives.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 256;

// Grid: (rows, slices of a row). A thread makes kPack outputs. An input row is `width` gates, then `width` ups.
template <typename T, int kPack>
__global__ void GatedActivationKernel(const T* gate_up, const float* bias, int width, T* output) {
  FollowLastKernel();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kPack;
  if (column >= width) return;
  const int64_t start = int64_t{blockIdx.x} * width;
  auto values = Pack<T, kPack>::Load(gate_up + 2 * start + column);
  const auto ups = Pack<T, kPack>::Load(gate_up + 2 * start + width + column);
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    float2 pair{static_cast<float>(values.at[i]), static_cast<float>(ups.at[i])};
    if (bias != nullptr) pair = {pair.x + bias[column + i], pair.y + bias[width + column + i]};
    values.at[i] = static_cast<T>(SiluTimes(pair.x, pair.y));
  }
  values.Store(output + start + column);
}

}  // namespace

void GatedActivation(Stream& stream, Matrix gate_up, const float* bias, Matrix output) {
  WithType(output.dtype, [&]<typename T>(T) {
    constexpr int kWidePack = 16 / sizeof(T);
    const int pack = output.cols % kWidePack == 0 ? kWidePack : 1;
    stream.Launch(pack > 1 ? GatedActivationKernel<T, kWidePack> : GatedActivationKernel<T, 1>,
                  {dim3(output.rows, CeilDiv(output.cols, kThreads * pack)), kThreads}, gate_up.row<T>(0), bias,
                  output.cols, output.row<T>(0));
  });
}

}  // namespace rote::cuda
