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

constexpr int kHeadsPerBlock = 4;

// Grid: (rows, groups of heads). A warp takes one head.
template <typename T>
__global__ void HeadNormKernel(T* qkv, const float* bias, HeadTransform transform, HeadShape shape) {
  FollowLastKernel();
  const int head = blockIdx.y * kHeadsPerBlock + threadIdx.x / kWarpSize;
  if (head >= shape.heads + 2 * shape.kv_heads) return;
  T* values = qkv + int64_t{blockIdx.x} * shape.qkv_width() + head * shape.head_dim;
  const auto load = [&](int i) {
    return static_cast<float>(values[i]) + (bias != nullptr ? bias[head * shape.head_dim + i] : 0);
  };
  float squares = 0;
  for (int i = threadIdx.x % kWarpSize; i < shape.head_dim; i += kWarpSize) squares = fmaf(load(i), load(i), squares);
  const NormWeights norm = head < shape.heads ? transform.query_norm : transform.key_norm;
  const float factor = rsqrtf(WarpReduce(squares, Sum{}) / static_cast<float>(shape.head_dim) + norm.epsilon);
  const bool is_value = head >= shape.heads + shape.kv_heads;
  for (int i = threadIdx.x % kWarpSize; i < shape.head_dim; i += kWarpSize) {
    values[i] = static_cast<T>(is_value ? load(i) : load(i) * factor * norm.scale[i]);
  }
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

void HeadNorm(Stream& stream, Matrix qkv, const float* bias, const HeadTransform& transform, HeadShape shape) {
  const dim3 grid(qkv.rows, CeilDiv(shape.heads + 2 * shape.kv_heads, kHeadsPerBlock));
  WithType(qkv.dtype, [&]<typename T>(T) {
    stream.Launch(HeadNormKernel<T>, {grid, kHeadsPerBlock * kWarpSize}, qkv.row<T>(0), bias, transform, shape);
  });
}

}  // namespace rote::cuda
