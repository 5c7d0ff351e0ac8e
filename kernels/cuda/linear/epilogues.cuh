#ifndef ROTE_KERNELS_CUDA_LINEAR_EPILOGUES_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_EPILOGUES_CUH_

#include "kernels/cuda/ops/gated_activation.cuh"
#include "kernels/cuda/ops/rope.cuh"

// An epilogue is what a fused matmul does with its sums. A lane ends up with two outputs of each row, so an epilogue
// chooses which two belong together:
//   Columns(pair)            their weight rows; 8 consecutive pairs have consecutive ones
//   Prepare(row, pair)       reads what no kernel writes, before the last kernel has ended
//   Fetch(prepared)          reads what the last kernel wrote
//   Finish(prepared, sums)   writes the result
// Products are rounded to T wherever cuBLAS would have stored them as T.
namespace rote::cuda {

__device__ inline float2 LoadBias(const float* bias, int2 columns) {
  return bias != nullptr ? float2{bias[columns.x], bias[columns.y]} : float2{};
}

template <typename T>
__device__ float2 RoundAndAddBias(float2 sums, const float* bias, float2 bias_values) {
  const float2 rounded{RoundTo<T>(sums.x), RoundTo<T>(sums.y)};
  return bias != nullptr ? float2{rounded.x + bias_values.x, rounded.y + bias_values.y} : rounded;
}

template <typename T>
struct RopeStoreEpilogue {
  struct Prepared {
    PairTarget<T> target;
    float2 cos_sin;
    float2 bias;
  };
  QkvTargets targets;

  __device__ int2 Columns(int pair) const {
    const int first = FirstColumnOfPair(pair, targets.kv.shape.head_dim);
    return {first, first + targets.kv.shape.head_dim / 2};
  }
  __device__ Prepared Prepare(int row, int pair) const {
    const PairTarget<T> target = LocatePair<T>(targets, row, pair);
    return {target, target.cos_sin != nullptr ? *target.cos_sin : float2{}, LoadBias(targets.bias, Columns(pair))};
  }
  __device__ void Fetch(Prepared&) const {}
  __device__ void Finish(const Prepared& prepared, float2 sums) const {
    if (prepared.target.first == nullptr) return;
    float2 values = RoundAndAddBias<T>(sums, targets.bias, prepared.bias);
    if (prepared.target.cos_sin != nullptr) values = Rotate(values, prepared.cos_sin);
    prepared.target.first[0] = static_cast<T>(values.x);
    prepared.target.first[targets.kv.shape.head_dim / 2] = static_cast<T>(values.y);
  }
};

template <typename T>
struct GatedEpilogue {
  struct Prepared {
    T* target;
    float2 bias;
  };
  GatedTargets targets;

  __device__ int2 Columns(int pair) const { return {pair, targets.output.cols + pair}; }
  __device__ Prepared Prepare(int row, int pair) const {
    return {static_cast<T*>(targets.output.data) + row * targets.output.cols + pair,
            LoadBias(targets.bias, Columns(pair))};
  }
  __device__ void Fetch(Prepared&) const {}
  __device__ void Finish(const Prepared& prepared, float2 sums) const {
    const float2 values = RoundAndAddBias<T>(sums, targets.bias, prepared.bias);
    *prepared.target = static_cast<T>(Activate(targets.activation, values.x) * values.y);
  }
};

// Any number of outputs: columns past the last stand for the last, and are not written.
template <typename T>
struct PlainEpilogue {
  struct Prepared {
    int64_t offset;
    int columns_left;
    float2 bias;
    float2 before;
  };
  PlainTargets targets;

  __device__ int2 Columns(int pair) const {
    const int first = pair / 8 * 16 + pair % 8;
    return {min(first, targets.output.cols - 1), min(first + 8, targets.output.cols - 1)};
  }
  __device__ Prepared Prepare(int row, int pair) const {
    const int first = pair / 8 * 16 + pair % 8;
    return {int64_t{row} * targets.output.cols + first, targets.output.cols - first,
            LoadBias(targets.bias, Columns(pair))};
  }
  __device__ void Fetch(Prepared& prepared) const {
    const float* before = static_cast<const float*>(targets.output.data) + prepared.offset;
    if (targets.add && prepared.columns_left > 0) prepared.before.x = before[0];
    if (targets.add && prepared.columns_left > 8) prepared.before.y = before[8];
  }
  __device__ void Finish(const Prepared& prepared, float2 sums) const {
    if (prepared.columns_left > 0) Store(prepared.offset, prepared.before.x, sums.x, prepared.bias.x);
    if (prepared.columns_left > 8) Store(prepared.offset + 8, prepared.before.y, sums.y, prepared.bias.y);
  }
  __device__ void Store(int64_t offset, float before, float sum, float bias) const {
    if (targets.output.dtype == DType::kF32) {
      static_cast<float*>(targets.output.data)[offset] = before + (sum + bias);
    } else {
      static_cast<T*>(targets.output.data)[offset] = static_cast<T>(sum);
    }
  }
};

template <typename T, typename Function>
void WithEpilogue(const LinearTargets& targets, const Function& function) {
  if (const auto* qkv = std::get_if<QkvTargets>(&targets)) return function(RopeStoreEpilogue<T>{*qkv});
  if (const auto* gated = std::get_if<GatedTargets>(&targets)) return function(GatedEpilogue<T>{*gated});
  function(PlainEpilogue<T>{std::get<PlainTargets>(targets)});
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_EPILOGUES_CUH_
