#ifndef ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_TILE_CUH_
#define ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_TILE_CUH_

#include <numbers>
#include <type_traits>

#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

// The warp-level core of both tensor-core attention kernels. They are compiled for a few widths, to which a head is
// padded with zeros.
namespace rote::cuda {

// A running maximum's start: finite, so that the difference of two is never NaN.
inline constexpr float kNoScoreYet = -1e30F;

// The elements between rows of keys or values in shared memory. The padding puts consecutive rows in different banks.
template <int kWidth>
inline constexpr int kKvStride = kWidth + 8;

__device__ inline float Exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Starts one warp's copy of kColumns of a page's keys and values for one head. Slots outside `wanted` become zeros:
// they may hold NaN, which a weight of zero would not hide. `place(slot, column)` is where an element goes in `keys`
// and `values`, and counts from the first column.
template <typename T, int kColumns, typename Place>
__device__ void CopyPage(const PagedKv& kv, const int32_t* page_table, int page_index, int kv_head, int first_column,
                         VisibleKeys wanted, T* keys, T* values, const Place& place) {
  const int first_key = page_index * kPageTokens;
  const bool any_wanted = first_key <= wanted.last && first_key + kPageTokens > wanted.first;
  const int64_t start = (any_wanted ? kv.Offset(page_table, first_key, kv_head) : 0) + first_column;
#pragma unroll
  for (int pass = 0; pass < kPageTokens * kColumns / (8 * kWarpSize); ++pass) {
    const int element = (pass * kWarpSize + threadIdx.x % kWarpSize) * 8;
    const int slot = element / kColumns;
    const int column = element % kColumns;
    const int from = slot * kv.shape.head_dim + column;
    const bool exists = wanted.Contains(first_key + slot) && first_column + column < kv.shape.head_dim;
    CopyAsync16(keys + place(slot, column), static_cast<const T*>(kv.keys) + start + from, exists);
    CopyAsync16(values + place(slot, column), static_cast<const T*>(kv.values) + start + from, exists);
  }
}

// A wide head is too much for one warp's registers, so kSize consecutive warps each take some of its columns. They add
// up their parts of each score here, all in one order.
template <int kSize, int kKeys>
struct HeadTeam {
  static constexpr int kWarpBytes = kSize > 1 ? kKeys / 8 * kWarpSize * sizeof(float4) : 0;

  std::byte* shared;  // kWarpBytes for each of the block's warps.

  __device__ static int member() { return threadIdx.x / kWarpSize % kSize; }

  __device__ void Add(float (&scores)[kKeys / 8][4]) const {
    if constexpr (kSize > 1) {
      const int team = threadIdx.x / kWarpSize / kSize;
      auto* parts = reinterpret_cast<float4*>(shared + team * kSize * kWarpBytes) + Lane();
      const auto part = [&](int warp, int n) -> float4& { return parts[(warp * (kKeys / 8) + n) * kWarpSize]; };
      SyncWarps(1 + team, kSize);  // The last scores have been read.
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) part(member(), n) = {scores[n][0], scores[n][1], scores[n][2], scores[n][3]};
      SyncWarps(1 + team, kSize);
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
        float4 sum = part(0, n);
#pragma unroll
        for (int warp = 1; warp < kSize; ++warp) {
          const float4 other = part(warp, n);
          sum = {sum.x + other.x, sum.y + other.y, sum.z + other.z, sum.w + other.w};
        }
        scores[n][0] = sum.x, scores[n][1] = sum.y, scores[n][2] = sum.z, scores[n][3] = sum.w;
      }
    }
  }
};

// 16 queries and their online softmax, spread over a warp as tensor-core fragments: lane (g, t) has a part of queries
// g (half 0) and g + 8 (half 1). Keys that a query cannot see leave its state as it was, to the bit, so its result does
// not depend on which queries share the tile.
template <typename T, int kWidth>
struct AttentionTile {
  uint32_t queries[kWidth / 16][4];
  float sums[kWidth / 8][4];  // Weighted values: columns 8i + 2t and 8i + 2t + 1.
  float max_score[2];         // Scaled, in powers of two.
  float weight[2];            // This lane's share of the softmax's denominator.

  // Only its first `columns` exist.
  __device__ void LoadQuery(int half, const T* query, int columns) {
    const auto* pairs = reinterpret_cast<const uint32_t*>(query) + threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < kWidth / 16; ++i) {
      queries[i][half] = 16 * i < columns ? pairs[i * 8] : 0;
      queries[i][half + 2] = 16 * i + 8 < columns ? pairs[i * 8 + 4] : 0;
    }
  }

  __device__ void Reset() {
#pragma unroll
    for (auto& fragment : sums) fragment[0] = fragment[1] = fragment[2] = fragment[3] = 0;
    max_score[0] = max_score[1] = kNoScoreYet;
    weight[0] = weight[1] = 0;
  }

  // Takes in keys first_key..first_key + kKeys - 1 and their values from shared memory.
  template <int kStride, int kTeam, int kKeys>
  __device__ void Attend(const T* keys, const T* values, int first_key, const VisibleKeys (&visible)[2],
                         const AttentionSettings& settings, HeadTeam<kTeam, kKeys> team) {
    const int lane = threadIdx.x % kWarpSize;

    float scores[kKeys / 8][4] = {};
#pragma unroll
    for (int i = 0; i < kWidth / 32; ++i) {
#pragma unroll
      for (int n = 0; n < kKeys / 8; ++n) {
        uint32_t key[4];
        LoadMatrices(key, keys + (n * 8 + lane % 8) * kStride + i * 32 + lane / 8 * 8);
        Mma<T>(scores[n], queries[2 * i], key[0], key[1]);
        Mma<T>(scores[n], queries[2 * i + 1], key[2], key[3]);
      }
    }

    team.Add(scores);

    uint32_t weights[kKeys / 16][4];
    Weigh(scores, first_key, visible, settings, weights);

#pragma unroll
    for (int n = 0; n < kKeys / 16; ++n) {
#pragma unroll
      for (int i = 0; i < kWidth / 16; ++i) {
        uint32_t value[4];
        LoadMatricesTransposed(value, values + (n * 16 + lane % 16) * kStride + i * 16 + lane / 16 * 8);
        Mma<T>(sums[2 * i], weights[n], value[0], value[1]);
        Mma<T>(sums[2 * i + 1], weights[n], value[2], value[3]);
      }
    }
  }

  // From raw scores to the operand that multiplies the values.
  template <int kFragments>
  __device__ void Weigh(float (&scores)[kFragments][4], int first_key, const VisibleKeys (&visible)[2],
                        const AttentionSettings& settings, uint32_t (&weights)[kFragments / 2][4]) {
    constexpr int kKeys = kFragments * 8;
    const int lane = threadIdx.x % kWarpSize;
    float scale = settings.scale;
    if (settings.soft_cap != 0) {
      const float steepness = 2 * std::numbers::log2e_v<float> * scale / settings.soft_cap;
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) {
        float& score = scores[i / 4][i % 4];
        score = 1 - __fdividef(2, 1 + Exp2(score * steepness));  // tanh
      }
      scale = settings.soft_cap;
    }

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (visible[half].first > first_key || visible[half].last < first_key + kKeys - 1) {
#pragma unroll
        for (int i = 0; i < kKeys / 4; ++i) {
          const int key = first_key + i / 2 * 8 + lane % 4 * 2 + i % 2;
          if (!visible[half].Contains(key)) scores[i / 2][2 * half + i % 2] = -INFINITY;
        }
      }
    }
    SoftmaxStep(scores, scale * std::numbers::log2e_v<float>);

#pragma unroll
    for (int i = 0; i < kFragments * 2; ++i)
      weights[i / 4][i % 4] = PackPair<T>(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
  }

  // Turns scores into weights under the new maximum, and rescales what was summed under the old.
  template <int kFragments>
  __device__ void SoftmaxStep(float (&scores)[kFragments][4], float scale) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float highest = -INFINITY;
#pragma unroll
      for (auto& fragment : scores) highest = fmaxf(highest, fmaxf(fragment[2 * half], fragment[2 * half + 1]));
      const float new_max = fmaxf(max_score[half], WarpReduce<4>(highest, Max{}) * scale);
      const float rescale = Exp2(max_score[half] - new_max);
      max_score[half] = new_max;
      weight[half] *= rescale;
#pragma unroll
      for (int column = 2 * half; column < 2 * half + 2; ++column) {
#pragma unroll
        for (auto& fragment : sums) fragment[column] *= rescale;
#pragma unroll
        for (auto& fragment : scores) {
          fragment[column] = Exp2(fmaf(fragment[column], scale, -new_max));
          weight[half] += fragment[column];
        }
      }
    }
  }

  // The whole warp must call this.
  __device__ float TotalWeight(int half) const { return WarpReduce<4>(weight[half], Sum{}); }
};

// Calls `function(T{}, the padded width as a constant)` for a call that SuitsTensorCores.
template <typename Function>
void WithAttentionShape(const AttentionCall& call, const Function& function) {
  const int head_dim = call.kv.shape.head_dim;
  WithHalfType(call.queries.dtype, [&](auto type) {
    if (head_dim <= 64) return function(type, std::integral_constant<int, 64>{});
    if (head_dim <= 96) return function(type, std::integral_constant<int, 96>{});
    if (head_dim <= 128) return function(type, std::integral_constant<int, 128>{});
    if (head_dim <= 256) return function(type, std::integral_constant<int, 256>{});
    function(type, std::integral_constant<int, 512>{});
  });
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_ATTENTION_ATTENTION_TILE_CUH_
