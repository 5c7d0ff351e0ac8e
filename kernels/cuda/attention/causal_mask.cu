#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 256;

// One block per query.
__global__ void CausalMaskKernel(const TokenRow* rows, int row_count, int first_key, int window, int keys,
                                 float* mask) {
  FollowLastKernel();
  const int query = blockIdx.x;
  const VisibleKeys visible(query < row_count ? rows[query] : TokenRow{}, window);
  for (int key = threadIdx.x; key < keys; key += kThreads) {
    mask[int64_t{query} * keys + key] = visible.Contains(first_key + key) ? 0 : -INFINITY;
  }
}

}  // namespace

void CausalMask(Stream& stream, const TokenRow* rows, int row_count, int first_key, int window, Matrix mask) {
  stream.Launch(CausalMaskKernel, {dim3(mask.rows), kThreads}, rows, row_count, first_key, window, mask.cols,
                mask.row<float>(0));
}

}  // namespace rote::cuda
