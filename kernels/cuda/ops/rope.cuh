#ifndef ROTE_KERNELS_CUDA_OPS_ROPE_CUH_
#define ROTE_KERNELS_CUDA_OPS_ROPE_CUH_

#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

// The arithmetic and addressing that the fused and the separate RoPE share. A "pair" is elements i and i + head_dim / 2
// of a head; pairs are numbered through the query heads, then the key heads, then the value heads.
namespace rote::cuda {

__device__ inline int FirstColumnOfPair(int pair, int head_dim) {
  return pair / (head_dim / 2) * head_dim + pair % (head_dim / 2);
}

template <typename T>
struct PairTarget {
  T* first = nullptr;               // Null if the pair is not stored. The second is head_dim / 2 further on.
  const float2* cos_sin = nullptr;  // Null if the pair is not rotated.
};

template <typename T>
__device__ PairTarget<T> LocatePair(const QkvTargets& targets, int row, int pair) {
  const HeadShape shape = targets.kv.shape;
  const int half = shape.head_dim / 2;
  const int head = pair / half;
  const int within = pair % half;
  const TokenRow token = targets.rows[row];
  const auto* cos_sin = reinterpret_cast<const float2*>(targets.cos_sin);
  if (cos_sin != nullptr) cos_sin += int64_t{token.rope_offset + token.position} * half + within;
  if (head < shape.heads) {
    return {
        static_cast<T*>(targets.queries.data) + int64_t{row} * targets.queries.cols + head * shape.head_dim + within,
        cos_sin};
  }
  if (token.is_padding()) return {};
  const int kv_head = (head - shape.heads) % shape.kv_heads;
  const int64_t offset = targets.kv.Offset(targets.pages + token.page_table, token.position, kv_head) + within;
  if (head < shape.heads + shape.kv_heads) return {static_cast<T*>(targets.kv.keys) + offset, cos_sin};
  return {static_cast<T*>(targets.kv.values) + offset, nullptr};
}

__device__ inline float2 Rotate(float2 pair, float2 cos_sin) {
  return {fmaf(pair.x, cos_sin.x, -(pair.y * cos_sin.y)), fmaf(pair.x, cos_sin.y, pair.y * cos_sin.x)};
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_OPS_ROPE_CUH_
