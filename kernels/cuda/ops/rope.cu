#include "kernels/cuda/ops/rope.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 128;

// Grid: (rows, slices of a row). A thread rotates and stores kPack neighbouring pairs of one head.
template <typename T, int kPack>
__global__ void RopeStoreKernel(const T* qkv, QkvTargets targets) {
  FollowLastKernel();
  const HeadShape shape = targets.kv.shape;
  const int pair = (blockIdx.y * kThreads + threadIdx.x) * kPack;
  if (pair >= shape.qkv_width() / 2) return;
  const PairTarget<T> target = LocatePair<T>(targets, blockIdx.x, pair);
  if (target.first == nullptr) return;

  const int half = shape.head_dim / 2;
  const int column = FirstColumnOfPair(pair, shape.head_dim);
  const T* source = qkv + int64_t{blockIdx.x} * shape.qkv_width() + column;
  auto firsts = Pack<T, kPack>::Load(source);
  auto seconds = Pack<T, kPack>::Load(source + half);
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    float2 values{static_cast<float>(firsts.at[i]), static_cast<float>(seconds.at[i])};
    if (targets.bias != nullptr)
      values = {values.x + targets.bias[column + i], values.y + targets.bias[column + half + i]};
    if (target.cos_sin != nullptr) values = Rotate(values, target.cos_sin[i]);
    firsts.at[i] = static_cast<T>(values.x);
    seconds.at[i] = static_cast<T>(values.y);
  }
  firsts.Store(target.first);
  seconds.Store(target.first + half);
}

}  // namespace

void RopeStore(Stream& stream, Matrix qkv, const QkvTargets& targets) {
  WithType(qkv.dtype, [&]<typename T>(T) {
    const int pack = targets.kv.shape.head_dim % 8 == 0 ? 4 : 1;
    stream.Launch(pack == 4 ? RopeStoreKernel<T, 4> : RopeStoreKernel<T, 1>,
                  {dim3(qkv.rows, CeilDiv(qkv.cols / 2, kThreads * pack)), kThreads}, qkv.row<T>(0), targets);
  });
}

}  // namespace rote::cuda
