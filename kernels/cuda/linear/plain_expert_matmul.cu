#include "kernels/cuda/linear/matmuls.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {
namespace {

constexpr int kWarps = 8;

// A warp takes one row of the run's expert, and each of its tokens in turn. Grid: (runs, groups of rows).
template <typename T>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    PlainExpertKernel(Tokens tokens, const T* weights, const float* bias, int width, Matrix output) {
  FollowLastKernel();
  const ExpertRun run = tokens.experts.runs[blockIdx.x];
  const int row = blockIdx.y * kWarps + threadIdx.x / kWarpSize;
  if (row >= output.cols) return;
  weights += (int64_t{run.expert} * output.cols + row) * width;
  for (int64_t place = run.places.first; place < run.places.first + run.places.count; ++place) {
    const T* token = static_cast<const T*>(tokens.data) + (tokens.count > 1 ? place * width : 0);
    float sum = 0;
    for (int i = Lane(); i < width; i += kWarpSize) {
      sum = fmaf(static_cast<float>(weights[i]), static_cast<float>(token[i]), sum);
    }
    sum = WarpReduce(sum, Sum{});
    if (Lane() > 0) continue;
    if (bias != nullptr) sum += bias[run.expert * output.cols + row];
    if (output.dtype == DType::kF32) {
      static_cast<float*>(output.data)[place * output.cols + row] = sum;
    } else {
      static_cast<T*>(output.data)[place * output.cols + row] = static_cast<T>(sum);
    }
  }
}

}  // namespace

void PlainExpertMatmul(Stream& stream, const Tokens& tokens, Matrix weight, const float* bias, Matrix output) {
  const dim3 grid(tokens.experts.count, CeilDiv(output.cols, kWarps));
  WithType(weight.dtype, [&]<typename T>(T) {
    stream.Launch(PlainExpertKernel<T>, {grid, kWarps * kWarpSize}, tokens, weight.row<T>(0), bias, weight.cols,
                  output);
  });
}

}  // namespace rote::cuda
