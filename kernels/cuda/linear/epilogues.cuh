#ifndef ROTE_KERNELS_CUDA_LINEAR_EPILOGUES_CUH_
#define ROTE_KERNELS_CUDA_LINEAR_EPILOGUES_CUH_

#include "kernels/cuda/linear/weight.cuh"
#include "kernels/cuda/ops/gated_activation.cuh"
#include "kernels/cuda/ops/rope.cuh"

// An epilogue is what a matmul does with one token's sums for one pair of rows:
//   Prepare(token, pair)     reads only what no kernel writes, so it may run before the last kernel has ended
//   Finish(prepared, sums)   writes the result
// Two of them also have FinishTokens(first_token, pair, each), for a lane that has many tokens' sums. `each(finish)`
// calls `finish(tokens after the first, sums, whether there is such a token)` for all of them. Products are rounded to
// T wherever cuBLAS would have stored them as T. A last argument gives the rows that are stored before an expert's.
namespace rote::cuda {

struct PreparedPair {
  void* target = nullptr;  // Of the first row. Null if nothing is stored.
  float2 bias = {};
  float2 cos_sin = {};
  bool is_whole = false;  // The pair is rotated, or for a plain product has a second row.
};

__device__ inline float2 LoadBias(const float* bias, int2 rows) {
  return bias != nullptr ? float2{bias[rows.x], bias[rows.y]} : float2{};
}

template <typename T>
__device__ float2 RoundAndAddBias(float2 sums, const float* bias, float2 bias_values) {
  const float2 rounded{RoundTo<T>(sums.x), RoundTo<T>(sums.y)};
  return bias != nullptr ? float2{rounded.x + bias_values.x, rounded.y + bias_values.y} : rounded;
}

// The pairs are half a head apart.
template <typename T>
struct RopeStoreEpilogue {
  QkvTargets targets;
  RowPairs pairs;

  __device__ PreparedPair Prepare(int token, int pair, int /*expert_start*/ = 0) const {
    const auto [first, cos_sin] = LocatePair<T>(targets, token, pair);
    return {first, LoadBias(targets.bias, pairs.Rows(pair)), cos_sin != nullptr ? *cos_sin : float2{},
            cos_sin != nullptr};
  }
  __device__ void Finish(const PreparedPair& prepared, float2 sums) const {
    if (prepared.target == nullptr) return;
    float2 values = RoundAndAddBias<T>(sums, targets.bias, prepared.bias);
    if (prepared.is_whole) values = Rotate(values, prepared.cos_sin);
    static_cast<T*>(prepared.target)[0] = static_cast<T>(values.x);
    static_cast<T*>(prepared.target)[pairs.distance] = static_cast<T>(values.y);
  }
};

// A pair is a gate and its up.
template <typename T>
struct GatedEpilogue {
  GatedTargets targets;
  RowPairs pairs;

  __device__ PreparedPair Prepare(int token, int pair, int expert_start = 0) const {
    return {static_cast<T*>(targets.output.data) + int64_t{token} * targets.output.cols + pair,
            LoadBias(targets.bias, {expert_start + pair, expert_start + pair + pairs.distance})};
  }
  __device__ void Finish(const PreparedPair& prepared, float2 sums) const {
    *static_cast<T*>(prepared.target) = Gate(prepared, sums);
  }
  template <typename Each>
  __device__ __forceinline__ void FinishTokens(int first_token, int pair, const Each& each,
                                               int expert_start = 0) const {
    const PreparedPair prepared = Prepare(first_token, pair, expert_start);
    each([&](int later, float2 sums, bool exists) {
      const T value = Gate(prepared, sums);
      if (exists) static_cast<T*>(prepared.target)[later * targets.output.cols] = value;
    });
  }
  __device__ T Gate(const PreparedPair& prepared, float2 sums) const {
    const float2 values = RoundAndAddBias<T>(sums, targets.bias, prepared.bias);
    return static_cast<T>(Activate(targets.gating.activation, values.x, values.y));
  }
};

// The last tile may have rows that the weight has not.
template <typename T>
struct PlainEpilogue {
  PlainTargets targets;
  RowPairs pairs;

  __device__ PreparedPair Prepare(int token, int pair, int /*expert_start*/ = 0) const {
    const int2 rows = pairs.Rows(pair);
    const int width = targets.output.cols;
    if (rows.x >= width) return {};
    const int64_t element_bytes = targets.output.dtype == DType::kF32 ? sizeof(float) : sizeof(T);
    return {.target = static_cast<std::byte*>(targets.output.data) + (int64_t{token} * width + rows.x) * element_bytes,
            .bias = LoadBias(targets.bias, {rows.x, min(rows.y, width - 1)}),
            .is_whole = rows.y < width};
  }
  __device__ void Finish(const PreparedPair& prepared, float2 sums) const {
    StoreTokens(prepared, [&](const auto& finish) { finish(0, sums, true); });
  }
  template <typename Each>
  __device__ __forceinline__ void FinishTokens(int first_token, int pair, const Each& each,
                                               int /*expert_start*/ = 0) const {
    StoreTokens(Prepare(first_token, pair), each);
  }

  template <typename Each>
  __device__ __forceinline__ void StoreTokens(const PreparedPair& prepared, const Each& each) const {
    const auto store_with = [&](auto* first, const auto& store) {
      each([&](int later, float2 sums, bool exists) {
        auto* to = first + later * targets.output.cols;
        if (exists) store(to, sums.x + prepared.bias.x);
        if (exists && prepared.is_whole) store(to + pairs.distance, sums.y + prepared.bias.y);
      });
    };
    if (prepared.target == nullptr) return;
    if (targets.add) {
      store_with(static_cast<float*>(prepared.target), [](float* to, float sum) { AddWithoutReading(to, sum); });
    } else if (targets.output.dtype == DType::kF32) {
      store_with(static_cast<float*>(prepared.target), [](float* to, float sum) { *to = sum; });
    } else {
      store_with(static_cast<T*>(prepared.target), [](T* to, float sum) { *to = static_cast<T>(sum); });
    }
  }
};

template <typename T, typename Function>
void WithEpilogue(const LinearTargets& targets, RowPairs pairs, const Function& function) {
  if (const auto* qkv = std::get_if<QkvTargets>(&targets)) return function(RopeStoreEpilogue<T>{*qkv, pairs});
  if (const auto* gated = std::get_if<GatedTargets>(&targets)) return function(GatedEpilogue<T>{*gated, pairs});
  function(PlainEpilogue<T>{std::get<PlainTargets>(targets), pairs});
}

// Any of the three, for kernels that are too large to compile for each.
template <typename T>
struct AnyEpilogue {
  AnyEpilogue(const LinearTargets& targets, RowPairs pairs) {
    WithEpilogue<T>(targets, pairs, [&](const auto& epilogue) { Set(epilogue); });
  }

  template <bool kMayRotate = true, typename Function>
  __device__ __forceinline__ void Visit(const Function& function) const {
    if (gated.targets.output.data != nullptr) return function(gated);
    if constexpr (kMayRotate) {
      if (rope.targets.queries.data != nullptr) return function(rope);
    }
    function(plain);
  }

  void Set(const PlainEpilogue<T>& epilogue) { plain = epilogue; }
  void Set(const GatedEpilogue<T>& epilogue) { gated = epilogue; }
  void Set(const RopeStoreEpilogue<T>& epilogue) { rope = epilogue; }

  PlainEpilogue<T> plain = {};
  GatedEpilogue<T> gated = {};
  RopeStoreEpilogue<T> rope = {};
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_LINEAR_EPILOGUES_CUH_
