#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 256;

// Grid: (rows, slices of a row). A thread copies one element.
template <typename T>
__global__ void EmbedKernel(const T* table, const int32_t* tokens, const int32_t* sampled, float scale, int width,
                            float* output) {
  FollowLastKernel();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= width) return;
  const int64_t token = TokenOfEntry(tokens[blockIdx.x], sampled);
  output[int64_t{blockIdx.x} * width + column] = scale * static_cast<float>(table[token * width + column]);
}

}  // namespace

void Embed(Stream& stream, Matrix table, const int32_t* tokens, const int32_t* sampled, float scale, Matrix output) {
  WithType(table.dtype, [&]<typename T>(T) {
    stream.Launch(EmbedKernel<T>, {dim3(output.rows, CeilDiv(output.cols, kThreads)), kThreads}, table.row<T>(0),
                  tokens, sampled, scale, output.cols, output.row<float>(0));
  });
}

}  // namespace rote::cuda
