#ifndef ROTE_KERNELS_CUDA_LINEAR_EPILOGUE_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_EPILOGUE_CUH_

#include "kernels/cuda/ops/gated_activation.cuh"
#include "kernels/cuda/ops/rope.cuh"

// What a fused matmul does with its sums. A lane ends up with a pair of outputs for each of its input rows, and the
// epilogue chooses which two weight rows make a pair. Sums are rounded to T wherever cuBLAS would have stored them as
// T.
namespace rote::cuda {

struct Epilogue {
  enum class Kind : uint8_t { kPlain, kRopeStore, kGated };

  // RoPE needs heads of a multiple of 16, and a gate an up and a multiple of 8.
  Epilogue(const PlainTargets& targets) : kind(Kind::kPlain), bias(targets.bias), plain(targets) {}
  Epilogue(const QkvTargets& targets) : kind(Kind::kRopeStore), bias(targets.bias), qkv(targets) {}
  Epilogue(const GatedTargets& targets) : kind(Kind::kGated), bias(targets.bias), gated(targets) {}

  // The weight rows of a pair. Eight consecutive pairs have consecutive ones. A plain product's may lie beyond the
  // last.
  __device__ int2 RowsOf(int pair) const {
    if (kind == Kind::kGated) return {pair, gated.output.cols + pair};
    const int distance = kind == Kind::kPlain ? 8 : qkv.kv.shape.head_dim / 2;
    const int first = FirstColumnOfPair(pair, 2 * distance);
    return {first, first + distance};
  }

  template <typename T>
  __device__ float2 RoundAndAddBias(float2 sums, float2 biases) const {
    const float2 rounded{RoundTo<T>(sums.x), RoundTo<T>(sums.y)};
    return bias != nullptr ? float2{rounded.x + biases.x, rounded.y + biases.y} : rounded;
  }

  // Where a pair goes takes three dependent loads, so a kernel finds out before its sums are done.
  template <typename T>
  struct RopeTarget {
    T* first = nullptr;
    float2 cos_sin = {};
  };

  template <typename T>
  __device__ RopeTarget<T> Locate(int row, int pair) const {
    const PairTarget<T> target = LocatePair<T>(qkv, row, pair);
    return target.cos_sin != nullptr ? RopeTarget<T>{target.first, *target.cos_sin} : RopeTarget<T>{target.first};
  }

  template <typename T>
  __device__ void RopeStore(const RopeTarget<T>& target, int pair, float2 sums, float2 biases) const {
    if (target.first == nullptr) return;
    float2 values = RoundAndAddBias<T>(sums, biases);
    const HeadShape shape = qkv.kv.shape;
    if (qkv.cos_sin != nullptr && 2 * pair < shape.query_width() + shape.kv_width())
      values = Rotate(values, target.cos_sin);
    target.first[0] = static_cast<T>(values.x);
    target.first[shape.head_dim / 2] = static_cast<T>(values.y);
  }

  template <typename T>
  __device__ void Gate(int row, int pair, float2 sums, float2 biases) const {
    const float2 values = RoundAndAddBias<T>(sums, biases);
    static_cast<T*>(gated.output.data)[int64_t{row} * gated.output.cols + pair] =
        static_cast<T>(Activate(gated.activation, values.x) * values.y);
  }

  Kind kind;
  const float* bias;
  PlainTargets plain = {};
  QkvTargets qkv = {};
  GatedTargets gated = {};
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_EPILOGUE_CUH_
