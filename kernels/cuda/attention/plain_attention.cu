#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kKeyLanes = 8;  // That share a key's dot product.

// A block takes one query through its keys, kThreads at a time and at fixed positions, with a running softmax. Thread t
// weighs key t of those, and sums columns t, t + kThreads, and so on. Grid: (rows, heads).
template <typename T>
__global__ void __launch_bounds__(kThreads) PlainAttentionKernel(AttentionCall call) {
  extern __shared__ __align__(128) std::byte shared[];
  FollowLastKernel();
  const TokenRow row = call.rows[blockIdx.x];
  if (row.is_padding()) return;
  const HeadShape shape = call.kv.shape;
  const int start = blockIdx.y * shape.head_dim;
  auto* offsets = reinterpret_cast<int64_t*>(shared);  // Of each key in the cache.
  auto* weights = reinterpret_cast<float*>(offsets + kThreads);
  float* query = weights + kThreads;
  float* sums = query + shape.head_dim;
  for (int i = threadIdx.x; i < shape.head_dim; i += kThreads) {
    query[i] = static_cast<float>(*call.Query<T>(blockIdx.x, start + i));
    sums[i] = 0;
  }

  const VisibleKeys visible(row, call.settings.window);
  float max_score = kNoScoreYet;
  float total = 0;
  for (int block = visible.first / kThreads * kThreads; block <= visible.last; block += kThreads) {
    const int own_key = block + threadIdx.x;
    const int seen_key = min(max(own_key, visible.first), visible.last);  // Other slots may hold NaN.
    __syncthreads();
    offsets[threadIdx.x] = call.kv.Offset(call.pages + row.page_table, seen_key, blockIdx.y / shape.group());
    __syncthreads();
    float score = 0;
    for (int turn = 0; turn < kKeyLanes; ++turn) {
      const T* key = static_cast<const T*>(call.kv.keys) + offsets[threadIdx.x / kKeyLanes * kKeyLanes + turn];
      float dot = 0;
      for (int i = threadIdx.x % kKeyLanes; i < shape.head_dim; i += kKeyLanes) {
        dot = fmaf(query[i], static_cast<float>(key[i]), dot);
      }
      dot = WarpReduce<kKeyLanes>(dot, Sum{});
      if (turn == static_cast<int>(threadIdx.x) % kKeyLanes) score = dot * call.settings.scale;
    }
    if (const float cap = call.settings.soft_cap; cap != 0) score = cap * tanhf(score / cap);
    if (own_key != seen_key) score = -INFINITY;
    const float new_max = fmaxf(max_score, BlockReduce<kThreads>(score, Max{}));
    const float rescale = expf(max_score - new_max);
    max_score = new_max;
    weights[threadIdx.x] = expf(score - new_max);
    total = fmaf(total, rescale, BlockReduce<kThreads>(weights[threadIdx.x], Sum{}));
    for (int i = threadIdx.x; i < shape.head_dim; i += kThreads) {
      float sum = 0;
#pragma unroll 8
      for (int key = max(visible.first - block, 0); key <= min(visible.last - block, kThreads - 1); ++key) {
        sum = fmaf(weights[key], static_cast<float>(static_cast<const T*>(call.kv.values)[offsets[key] + i]), sum);
      }
      sums[i] = fmaf(sums[i], rescale, sum);
    }
  }
  total += call.SinkWeight(blockIdx.y, max_score);
  T* output = static_cast<T*>(call.output) + int64_t{blockIdx.x} * shape.query_width() + start;
  for (int i = threadIdx.x; i < shape.head_dim; i += kThreads) {
    output[i] = static_cast<T>(sums[i] / total * call.Gate<T>(blockIdx.x, start + i));
  }
}

}  // namespace

void PlainAttention(Stream& stream, const AttentionCall& call) {
  const HeadShape shape = call.kv.shape;
  const size_t shared_bytes = (sizeof(int64_t) + sizeof(float)) * kThreads + 2 * sizeof(float) * shape.head_dim;
  WithType(call.queries.dtype, [&]<typename T>(T) {
    stream.Launch(PlainAttentionKernel<T>, {dim3(call.queries.rows, shape.heads), kThreads, shared_bytes}, call);
  });
}

}  // namespace rote::cuda
