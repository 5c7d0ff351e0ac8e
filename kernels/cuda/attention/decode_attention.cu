#include <algorithm>

#include "kernels/cuda/attention/attention_tile.cuh"

namespace rote::cuda {
namespace {

// Flash-decoding. The context is cut into segments at fixed positions, which are dealt in turn to at most kSplits
// splits; a segment's pages are dealt in turn to a block's teams of warps. Teams, then splits, are merged in order. So
// the order of every sum depends on the token's position alone, however many blocks share the splits.
constexpr int kSplits = 32;
constexpr int kTileHeads = 16;

template <int kWidth>
struct Plan {
  static constexpr int kWarps = kWidth <= 64 ? 8 : 4;
  static constexpr int kTeamWarps = CeilDiv(kWidth, 128);
  static constexpr int kTeams = kWarps / kTeamWarps;
  static constexpr int kWarpColumns = kWidth / kTeamWarps;
  static constexpr int kSegmentPages = 32 / kTeamWarps;
  static constexpr int kPageElements = kPageTokens * kKvStride<kWarpColumns>;
  // Two pipeline stages of its columns of a page's keys and values.
  static constexpr int kWarpBytes = 4 * sizeof(__half) * kPageElements;
  using Team = HeadTeam<kTeamWarps, kPageTokens>;
};

// A softmax over some of the keys, for one head: head_dim weighted sums, the maximum score, the total weight, padding.
__host__ __device__ constexpr int PartialSize(int head_dim) { return head_dim + 4; }

struct Merged {
  float4 sums;
  float max_score;
  float weight;
};

// Merges four columns of `count` partials of `width` sums, which lie `stride` floats apart.
__device__ inline Merged MergePartials(const float* partials, int width, int count, int stride, int column) {
  Merged merged{.max_score = kNoScoreYet};
#pragma unroll 8
  for (int i = 0; i < count; ++i) merged.max_score = fmaxf(merged.max_score, partials[i * stride + width]);
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const float* partial = partials + i * stride;
    const float factor = Exp2(partial[width] - merged.max_score);
    const float4 sums = *reinterpret_cast<const float4*>(partial + column);
    merged.sums = {fmaf(sums.x, factor, merged.sums.x), fmaf(sums.y, factor, merged.sums.y),
                   fmaf(sums.z, factor, merged.sums.z), fmaf(sums.w, factor, merged.sums.w)};
    merged.weight = fmaf(partial[width + 1], factor, merged.weight);
  }
  return merged;
}

// For the block's row.
template <typename T>
__device__ void StoreOutput(const AttentionCall& call, const Merged& merged, int head, int column) {
  const int element = head * call.kv.shape.head_dim + column;
  const float factor = 1 / (merged.weight + call.SinkWeight(head, merged.max_score * std::numbers::ln2_v<float>));
  const auto gated = [&](float sum, int i) { return sum * factor * call.Gate<T>(blockIdx.x, element + i); };
  T* to = static_cast<T*>(call.output) + int64_t{blockIdx.x} * call.kv.shape.query_width() + element;
  *reinterpret_cast<uint2*>(to) = {PackPair<T>(gated(merged.sums.x, 0), gated(merged.sums.y, 1)),
                                   PackPair<T>(gated(merged.sums.z, 2), gated(merged.sums.w, 3))};
}

template <typename T, int kWidth>
__device__ void StorePartials(const AttentionTile<T, kWidth>& tile, int heads, float* partials) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = tile.TotalWeight(half);
    const int head = lane / 4 + 8 * half;
    if (head >= heads) continue;
    auto* pairs = reinterpret_cast<float2*>(partials + head * PartialSize(kWidth));
#pragma unroll
    for (int i = 0; i < kWidth / 8; ++i) pairs[i * 4 + lane % 4] = {tile.sums[i][2 * half], tile.sums[i][2 * half + 1]};
    if (lane % 4 == 0) pairs[kWidth / 2] = {tile.max_score[half], weight};
  }
}

// A block takes one row's queries for one KV head (16 at most) through some of the splits. Each team streams its own
// pages. The block that finishes a row's last split merges them all.
// Grid: (rows, KV heads × tiles of heads, blocks that share the splits).
template <typename T, int kWidth>
__global__ void __launch_bounds__(Plan<kWidth>::kWarps* kWarpSize)
    DecodeAttentionKernel(AttentionCall call, float* split_partials, int* finished_splits) {
  using Own = Plan<kWidth>;
  constexpr int kColumns = Own::kWarpColumns;
  constexpr int kPageElements = Own::kPageElements;
  constexpr int kSegmentPages = Own::kSegmentPages;
  extern __shared__ __align__(128) std::byte shared[];

  LetNextKernelStart();
  const TokenRow row = call.rows[blockIdx.x];
  const VisibleKeys keys(row, call.settings.window);
  const int first_segment = keys.first / (kSegmentPages * kPageTokens);
  const int last_page = keys.last / kPageTokens;
  const int splits = row.is_padding() ? 0 : min(kSplits, last_page / kSegmentPages - first_segment + 1);
  // Idle blocks leave at once, but this kernel must not end before the last one has.
  if (splits == 0) WaitForLastKernel();

  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const HeadShape shape = call.kv.shape;
  const int kv_head = blockIdx.y % shape.kv_heads;
  const int head_in_group = blockIdx.y / shape.kv_heads * kTileHeads;
  const int heads = min(kTileHeads, shape.group() - head_in_group);
  const int first_head = kv_head * shape.group() + head_in_group;
  const int64_t first_query = int64_t{blockIdx.x} * shape.heads + first_head;
  T* stages = reinterpret_cast<T*>(shared + warp * Own::kWarpBytes);
  const typename Own::Team team{shared + Own::kWarps * Own::kWarpBytes};
  const int own_column = team.member() * kColumns;
  const int partial_size = PartialSize(shape.head_dim);
  const auto for_each_four_columns = [&](const auto& function) {
    for (int i = threadIdx.x * 4; i < heads * kWidth; i += Own::kWarps * kWarpSize * 4) {
      if (i % kWidth < shape.head_dim) function(i / kWidth, i % kWidth);
    }
  };

  for (int split = blockIdx.z; split < splits; split += gridDim.z) {
    const auto page_at = [&](int turn) {
      constexpr int kTurnsPerSegment = kSegmentPages / Own::kTeams;
      const int segment = first_segment + split + turn / kTurnsPerSegment * kSplits;
      return segment * kSegmentPages + turn % kTurnsPerSegment * Own::kTeams + warp / Own::kTeamWarps;
    };
    const auto load = [&](int turn) {
      if (const int page = page_at(turn); page <= last_page) {
        if ((page + 1) * kPageTokens > row.settled_keys) WaitForLastKernel();
        T* stage = stages + turn % 2 * 2 * kPageElements;
        CopyPage<T, kColumns>(call.kv, call.pages + row.page_table, page, kv_head, own_column, keys, stage,
                              stage + kPageElements,
                              [](int slot, int column) { return slot * kKvStride<kColumns> + column; });
      }
      EndCopyGroup();
    };
    load(0);
    load(1);
    WaitForLastKernel();

    AttentionTile<T, kColumns> tile;
    tile.Reset();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = lane / 4 + 8 * half;
      tile.LoadQuery(half, call.Query<T>(blockIdx.x, (first_head + head) * shape.head_dim + own_column),
                     head < heads ? shape.head_dim - own_column : 0);
    }
    const VisibleKeys visible[2] = {keys, keys};
    for (int turn = 0; page_at(turn) <= last_page; ++turn) {
      WaitForCopyGroups<1>();
      __syncwarp();
      const T* stage = stages + turn % 2 * 2 * kPageElements;
      tile.template Attend<kKvStride<kColumns>>(stage, stage + kPageElements, page_at(turn) * kPageTokens, visible,
                                                call.settings, team);
      __syncwarp();
      load(turn + 2);
    }

    // Each warp's stages now hold its partials.
    StorePartials(tile, heads, reinterpret_cast<float*>(stages));
    __syncthreads();
    for_each_four_columns([&](int head, int column) {
      const auto* of_first_team = reinterpret_cast<const float*>(shared + column / kColumns * Own::kWarpBytes);
      const Merged merged = MergePartials(of_first_team + head * PartialSize(kColumns), kColumns, Own::kTeams,
                                          Own::kTeamWarps * Own::kWarpBytes / sizeof(float), column % kColumns);
      if (splits == 1) return StoreOutput<T>(call, merged, first_head + head, column);
      float* partial = split_partials + ((first_query + head) * kSplits + split) * partial_size;
      *reinterpret_cast<float4*>(partial + column) = merged.sums;
      if (column == 0) *reinterpret_cast<float2*>(partial + shape.head_dim) = {merged.max_score, merged.weight};
    });
    if (splits == 1) return;

    __threadfence();
    __syncthreads();
    int* finished = finished_splits + first_query;
    if (__syncthreads_or(threadIdx.x == 0 && atomicAdd(finished, 1) == splits - 1) == 0) continue;
    __threadfence();
    if (threadIdx.x == 0) *finished = 0;
    for_each_four_columns([&](int head, int column) {
      const float* partials = split_partials + (first_query + head) * kSplits * partial_size;
      StoreOutput<T>(call, MergePartials(partials, shape.head_dim, splits, partial_size, column), first_head + head,
                     column);
    });
  }
}

}  // namespace

DecodeAttention::DecodeAttention(Stream& stream, BufferPool& pool, HeadShape shape, int max_rows)
    : partials_(pool.Acquire(sizeof(float) * max_rows * shape.heads * kSplits * PartialSize(shape.head_dim))),
      finished_splits_(pool.Acquire(sizeof(int) * max_rows * shape.heads)) {
  Check(cudaMemsetAsync(finished_splits_.data(), 0, finished_splits_.bytes(), stream.handle()), "clearing memory");
  stream.Fence();
}

void DecodeAttention::Run(Stream& stream, const AttentionCall& call, int rows) {
  const HeadShape shape = call.kv.shape;
  const int head_tiles = shape.kv_heads * CeilDiv(shape.group(), kTileHeads);
  // Enough blocks to fill the device if the contexts are long; the host does not look, so that a graph can replay this.
  const int sharers = std::min(kSplits, CeilDiv(3 * stream.card().multiprocessors, rows * head_tiles));
  WithAttentionShape(call, [&]<typename T, int kWidth>(T, std::integral_constant<int, kWidth>) {
    using Own = Plan<kWidth>;
    const size_t shared_bytes = Own::kWarps * (Own::kWarpBytes + Own::Team::kWarpBytes);
    stream.Launch(DecodeAttentionKernel<T, kWidth>,
                  {dim3(rows, head_tiles, sharers), Own::kWarps * kWarpSize, shared_bytes}, call,
                  partials_.data<float>(), finished_splits_.data<int>());
  });
}

}  // namespace rote::cuda
