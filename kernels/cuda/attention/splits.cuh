#ifndef ROTE_KERNELS_CUDA_ATTENTION_SPLITS_CUH_
#define ROTE_KERNELS_CUDA_ATTENTION_SPLITS_CUH_

#include "kernels/cuda/attention/attention_tile.cuh"

// The order of a generated row's sums (flash-decoding). The context is cut into segments at fixed positions, which are
// dealt in turn to at most kSplits splits; a segment's pages are dealt in turn to a few strands. A strand is a running
// softmax over its pages. Strands, then splits, are merged in order. So the order depends on the token's position
// alone, whichever blocks and warps do the work.
namespace rote::cuda {

inline constexpr int kSplits = 32;
inline constexpr int kMostStrands = 8;

template <int kWidth>
struct SplitPlan {
  static constexpr int kTeamWarps = CeilDiv(kWidth, 128);
  static constexpr int kWarpColumns = kWidth / kTeamWarps;
  static constexpr int kStrands = kWidth <= 64 ? kMostStrands : 4 / kTeamWarps;
  static constexpr int kSegmentPages = 32 / kTeamWarps;
  static constexpr int kSegmentTurns = kSegmentPages / kStrands;
  static constexpr int kPageElements = kPageTokens * kKvStride<kWarpColumns>;  // Of a warp's columns.
  using Team = HeadTeam<kTeamWarps, kPageTokens>;

  // The split is the one that starts with this segment.
  __device__ static int PageAt(int segment, int strand, int turn) {
    return (segment + turn / kSegmentTurns * kSplits) * kSegmentPages + turn % kSegmentTurns * kStrands + strand;
  }
};

// A partial is a softmax over some of the keys, for one head: `width` weighted sums, the maximum score, padding, and
// four shares of the total weight.
__host__ __device__ constexpr int PartialSize(int width) { return width + 8; }

// Each row's head has a partial for each split. After those come the strands of the split in which its bundle's pages
// end, as far as they have got there.
struct Partials {
  static constexpr int kOfHead = kSplits + kMostStrands;

  float* data;
  HeadShape shape;

  __device__ float* At(int row, int head, int index) const {
    return data + ((int64_t{row} * shape.heads + head) * kOfHead + index) * PartialSize(shape.head_dim);
  }
};

// One half of a warp's softmax, whose columns start at `first_column` of the partial's `width`.
template <int kColumns>
__device__ void StorePartial(const RunningSoftmax<kColumns>& softmax, int half, float* partial, int first_column,
                             int width) {
  auto* pairs = reinterpret_cast<float2*>(partial + first_column) + Lane() % 4;
#pragma unroll
  for (int i = 0; i < kColumns / 8; ++i) {
    if (first_column + i * 8 < width) pairs[i * 4] = {softmax.sums[i][2 * half], softmax.sums[i][2 * half + 1]};
  }
  if (first_column > 0) return;
  partial[width + Lane() % 4] = softmax.max_score[half];
  partial[width + 4 + Lane() % 4] = softmax.weight[half];
}

template <int kColumns>
__device__ void LoadPartial(RunningSoftmax<kColumns>& softmax, int half, const float* partial, int first_column,
                            int width) {
  const auto* pairs = reinterpret_cast<const float2*>(partial + first_column) + Lane() % 4;
#pragma unroll
  for (int i = 0; i < kColumns / 8; ++i) {
    const float2 pair = first_column + i * 8 < width ? pairs[i * 4] : float2{};
    softmax.sums[i][2 * half] = pair.x, softmax.sums[i][2 * half + 1] = pair.y;
  }
  softmax.max_score[half] = partial[width];
  softmax.weight[half] = partial[width + 4 + Lane() % 4];
}

// Takes the bundles' queries through their common pages, and leaves the partials.
void BundleAttention(Stream& stream, const AttentionCall& call, int bundles, Partials partials);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_ATTENTION_SPLITS_CUH_
