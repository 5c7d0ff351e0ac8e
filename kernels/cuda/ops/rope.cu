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

// Grid: (rows, groups of heads). A warp takes one head of queries, keys, values or gates, and a lane every 32nd pair.
template <typename T>
__global__ void NormHeadsKernel(Matrix qkv, HeadTransform transform, QkvTargets targets) {
  LetNextKernelStart();
  const HeadShape shape = targets.kv.shape;
  const int half = shape.head_dim / 2;
  const int row = blockIdx.x;
  const int head = (blockIdx.y * kThreads + threadIdx.x) / kWarpSize;
  const int start = head * shape.head_dim;
  PairTarget<T> target;
  if (start < min(shape.qkv_width(), qkv.cols)) {
    target = LocatePair<T>(targets, row, head * half);
  } else if (start < qkv.cols) {
    target.first =
        static_cast<T*>(targets.queries.data) + int64_t{row} * targets.queries.cols + start - 2 * shape.kv_width();
  }
  const NormWeights norm = head < shape.heads                    ? transform.query_norm
                           : head < shape.heads + shape.kv_heads ? transform.key_norm
                           : start < shape.qkv_width()           ? transform.value_norm
                                                                 : NormWeights{};
  WaitForLastKernel();
  if (target.first == nullptr) return;

  const T* source = static_cast<const T*>(qkv.data) + int64_t{row} * qkv.cols + start;
  const auto load = [&](int i) {
    return static_cast<float>(source[i]) + (targets.bias != nullptr ? targets.bias[start + i] : 0);
  };
  // The pairs of the usual heads stay in registers, so that all their loads overlap.
  constexpr int kHeld = 4;
  struct Pair {
    float2 values;
    float2 scales;
    float2 cos_sin;
  };
  const auto load_pair = [&](int i) -> Pair {
    return {{load(i), load(half + i)},
            norm.scale != nullptr ? float2{norm.scale[i], norm.scale[half + i]} : float2{},
            target.cos_sin != nullptr ? target.cos_sin[i] : float2{}};
  };
  Pair held[kHeld] = {};
#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    if (i * kWarpSize + Lane() < half) held[i] = load_pair(i * kWarpSize + Lane());
  }
  const auto for_each_pair = [&](const auto& function) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i * kWarpSize + Lane() < half) function(i * kWarpSize + Lane(), held[i]);
    }
    for (int i = kHeld * kWarpSize + Lane(); i < half; i += kWarpSize) function(i, load_pair(i));
  };
  float squares = 0;
  for_each_pair([&](int, Pair pair) {
    squares = fmaf(pair.values.x, pair.values.x, fmaf(pair.values.y, pair.values.y, squares));
  });
  const float factor = rsqrtf(WarpReduce(squares, Sum{}) / static_cast<float>(shape.head_dim) + norm.epsilon);
  for_each_pair([&](int i, Pair pair) {
    float2 values = pair.values;
    if (norm.scale != nullptr) values = {values.x * factor * pair.scales.x, values.y * factor * pair.scales.y};
    if (target.cos_sin != nullptr) values = Rotate(values, pair.cos_sin);
    target.first[i] = static_cast<T>(values.x);
    target.first[half + i] = static_cast<T>(values.y);
  });
}

}  // namespace

void RopeStore(Stream& stream, Matrix qkv, const QkvTargets& targets) {
  WithType(qkv.dtype, [&]<typename T>(T) {
    const int pack = targets.kv.shape.head_dim % 8 == 0 ? 4 : 1;
    stream.Launch(pack == 4 ? RopeStoreKernel<T, 4> : RopeStoreKernel<T, 1>,
                  {dim3(qkv.rows, CeilDiv(qkv.cols / 2, kThreads * pack)), kThreads}, qkv.row<T>(0), targets);
  });
}

void NormHeadsRopeStore(Stream& stream, Matrix qkv, const HeadTransform& transform, const QkvTargets& targets) {
  const dim3 grid(qkv.rows, CeilDiv(qkv.cols / targets.kv.shape.head_dim * kWarpSize, kThreads));
  WithType(qkv.dtype,
           [&]<typename T>(T) { stream.Launch(NormHeadsKernel<T>, {grid, kThreads}, qkv, transform, targets); });
}

}  // namespace rote::cuda
