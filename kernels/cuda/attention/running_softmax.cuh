#ifndef ROTE_KERNELS_CUDA_ATTENTION_RUNNING_SOFTMAX_CUH_
#define ROTE_KERNELS_CUDA_ATTENTION_RUNNING_SOFTMAX_CUH_

#include <numbers>

#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {

__device__ inline float Exp2(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

// Adds one more softmax's sums, or its total weight, to those of the ones before it.
class Merge {
 public:
  // Raises the earlier ones' maximum.
  __device__ Merge(float& max_score, float later_max) {
    const float earlier_max = max_score;
    max_score = fmaxf(earlier_max, later_max);
    factors_ = {Exp2(earlier_max - max_score), Exp2(later_max - max_score)};
  }

  __device__ void Add(float& earlier, float later) const { earlier = fmaf(later, factors_.y, earlier * factors_.x); }

 private:
  float2 factors_;
};

// The online softmax of 16 queries, spread over a warp as tensor-core fragments: lane (g, t) has a part of queries g
// (half 0) and g + 8 (half 1). Keys that a query cannot see leave its state as it was, to the bit, so its result does
// not depend on which queries are beside it.
template <int kWidth>
struct RunningSoftmax {
  float sums[kWidth / 8][4];  // Weighted values: columns 8i + 2t and 8i + 2t + 1.
  float max_score[2];         // Scaled, in powers of two.
  float weight[2];            // This lane's share of the softmax's denominator.

  __device__ void Reset() {
#pragma unroll
    for (auto& fragment : sums) fragment[0] = fragment[1] = fragment[2] = fragment[3] = 0;
    max_score[0] = max_score[1] = kNoScoreYet;
    weight[0] = weight[1] = 0;
  }

  // Turns raw scores into weights under the new maxima, and returns what Rescale needs. It leaves the sums alone, to
  // which the tensor cores may still be adding.
  template <int kFragments>
  __device__ float2 Weigh(float (&scores)[kFragments][4], int first_key, const VisibleKeys (&visible)[2],
                          const AttentionSettings& settings) {
    constexpr int kKeys = kFragments * 8;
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
          const int key = first_key + i / 2 * 8 + Lane() % 4 * 2 + i % 2;
          if (!visible[half].Contains(key)) scores[i / 2][2 * half + i % 2] = -INFINITY;
        }
      }
    }
    scale *= std::numbers::log2e_v<float>;
    return {WeighHalf(0, scores, scale), WeighHalf(1, scores, scale)};
  }

  // Brings what was summed under the old maxima under the new.
  __device__ void Rescale(float2 factors) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[i / 4][i % 4] *= i % 4 < 2 ? factors.x : factors.y;
  }

  // The whole warp must call this.
  __device__ float TotalWeight(int half) const { return WarpReduce<4>(weight[half], Sum{}); }

 private:
  template <int kFragments>
  __device__ __forceinline__ float WeighHalf(int half, float (&scores)[kFragments][4], float scale) {
    float highest = -INFINITY;
#pragma unroll
    for (auto& fragment : scores) highest = fmaxf(highest, fmaxf(fragment[2 * half], fragment[2 * half + 1]));
    const float new_max = fmaxf(max_score[half], WarpReduce<4>(highest, Max{}) * scale);
    const float factor = Exp2(max_score[half] - new_max);
    max_score[half] = new_max;
    weight[half] *= factor;
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      score = Exp2(fmaf(score, scale, -new_max));
      weight[half] += score;
    }
    return factor;
  }
};

// The operand that multiplies the values.
template <typename T, int kFragments>
__device__ void PackWeights(const float (&weights)[kFragments][4], uint32_t (&packed)[kFragments / 2][4]) {
#pragma unroll
  for (int i = 0; i < kFragments * 2; ++i) {
    packed[i / 4][i % 4] = PackPair<T>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
  }
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_ATTENTION_RUNNING_SOFTMAX_CUH_
