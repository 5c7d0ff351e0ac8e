#include <numbers>

#include "kernels/cuda/ops/gated_activation.cuh"
#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 256;

// Grid: (rows, slices of a row). A thread makes kPack outputs. An input row is `width` gates, then `width` ups if any.
template <typename T, int kPack>
__global__ void GatedActivationKernel(const T* gate_up, bool has_up, GatedTargets targets) {
  FollowLastKernel();
  const int width = targets.output.cols;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kPack;
  if (column >= width) return;
  const int64_t start = int64_t{blockIdx.x} * width;
  const T* gates = gate_up + (has_up ? 2 : 1) * start + column;
  auto values = Pack<T, kPack>::Load(gates);
  const auto ups = has_up ? Pack<T, kPack>::Load(gates + width) : values;
  const auto with_bias = [&](T value, int at) {
    return targets.bias != nullptr ? static_cast<float>(value) + targets.bias[at] : static_cast<float>(value);
  };
  const auto [activation, other_ups, up_stride] = targets.gating;
  if (activation == Activation::kGeluErf) {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      const float gate = with_bias(values.at[i], column + i);
      values.at[i] = static_cast<T>(gate * 0.5F * (1 + erff(gate * (std::numbers::sqrt2_v<float> / 2))));
    }
  } else {
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      float up = has_up ? with_bias(ups.at[i], width + column + i) : 1;
      if (other_ups != nullptr) up = other_ups[int64_t{blockIdx.x} * up_stride + column + i];
      values.at[i] = static_cast<T>(Activate(activation, with_bias(values.at[i], column + i), up));
    }
  }
  values.Store(static_cast<T*>(targets.output.data) + start + column);
}

// The same grid, one element per thread. An infinity must stay visible to the sampler.
__global__ void SoftCapKernel(float* matrix, int width, float cap) {
  FollowLastKernel();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= width) return;
  float& value = matrix[int64_t{blockIdx.x} * width + column];
  if (isfinite(value)) value = cap * tanhf(value / cap);
}

}  // namespace

void GatedActivation(Stream& stream, Matrix gate_up, const GatedTargets& targets) {
  const Matrix output = targets.output;
  WithType(output.dtype, [&]<typename T>(T) {
    constexpr int kWidePack = 16 / sizeof(T);
    const int pack = output.cols % kWidePack == 0 ? kWidePack : 1;
    stream.Launch(pack > 1 ? GatedActivationKernel<T, kWidePack> : GatedActivationKernel<T, 1>,
                  {dim3(output.rows, CeilDiv(output.cols, kThreads * pack)), kThreads}, gate_up.row<T>(0),
                  gate_up.cols > output.cols, targets);
  });
}

void SoftCap(Stream& stream, Matrix matrix, float cap) {
  stream.Launch(SoftCapKernel, {dim3(matrix.rows, CeilDiv(matrix.cols, kThreads)), kThreads}, matrix.row<float>(0),
                matrix.cols, cap);
}

}  // namespace rote::cuda
