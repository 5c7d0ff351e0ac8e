#include <algorithm>

#include "kernels/cuda/attention/splits.cuh"

namespace rote::cuda {
namespace {

constexpr int kTileHeads = 16;

template <int kWidth>
struct Plan : SplitPlan<kWidth> {
  static constexpr int kWarps = Plan::kStrands * Plan::kTeamWarps;
  // Two pipeline stages of its columns of a page's keys and values.
  static constexpr int kWarpBytes = 4 * sizeof(__half) * Plan::kPageElements;
};

struct Merged {
  float4 sums = {};
  float max_score = kNoScoreYet;
  float weight = 0;
};

// Merges four columns of `count` partials of `width` sums, which lie `stride` floats apart.
__device__ inline Merged MergePartials(const float* partials, int width, int count, int stride, int column) {
  Merged merged;
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const float* partial = partials + i * stride;
    const float4 sums = *reinterpret_cast<const float4*>(partial + column);
    const float4 shares = *reinterpret_cast<const float4*>(partial + width + 4);
    const Merge merge(merged.max_score, partial[width]);
    merge.Add(merged.sums.x, sums.x), merge.Add(merged.sums.y, sums.y);
    merge.Add(merged.sums.z, sums.z), merge.Add(merged.sums.w, sums.w);
    merge.Add(merged.weight, (shares.x + shares.z) + (shares.y + shares.w));  // As TotalWeight adds them.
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

// A block takes one row's queries for one KV head (16 at most) through some of the splits, from where the row's bundle
// left off. Each team of warps streams the pages of one strand. The block that finishes a row's last split merges them
// all. Grid: (rows, KV heads × tiles of heads, blocks that share the splits).
template <typename T, int kWidth>
__global__ void __launch_bounds__(Plan<kWidth>::kWarps* kWarpSize)
    DecodeAttentionKernel(AttentionCall call, Partials partials, int* finished_splits) {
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
  const int bundled_pages = row.bundle < 0 ? 0 : call.bundles[row.bundle].PagesUnder(call.settings.window);
  const int bundled_segments = bundled_pages / kSegmentPages;
  const int own_splits = min(splits, last_page / kSegmentPages - bundled_segments + 1);
  // Idle blocks leave at once, but this kernel must not end before the last one has.
  if (splits == 0) WaitForLastKernel();

  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const HeadShape shape = call.kv.shape;
  const int kv_head = blockIdx.y % shape.kv_heads;
  const int head_in_group = blockIdx.y / shape.kv_heads * kTileHeads;
  const int heads = min(kTileHeads, shape.group() - head_in_group);
  const int first_head = kv_head * shape.group() + head_in_group;
  T* stages = reinterpret_cast<T*>(shared + warp * Own::kWarpBytes);
  const typename Own::Team team{shared + Own::kWarps * Own::kWarpBytes};
  const int own_column = team.member() * kColumns;
  const int strand = warp / Own::kTeamWarps;
  const auto for_each_four_columns = [&](const auto& function) {
    for (int i = threadIdx.x * 4; i < heads * kWidth; i += Own::kWarps * kWarpSize * 4) {
      if (i % kWidth < shape.head_dim) function(i / kWidth, i % kWidth);
    }
  };

  for (int own_split = blockIdx.z; own_split < own_splits; own_split += gridDim.z) {
    const int split = (bundled_segments + own_split) % kSplits;
    const bool resumes = own_split == 0 && bundled_pages > 0;
    const int first_turn = resumes ? bundled_segments / kSplits * Own::kSegmentTurns +
                                         (bundled_pages % kSegmentPages + Own::kStrands - 1 - strand) / Own::kStrands
                                   : 0;
    const auto page_at = [&](int turn) { return Own::PageAt(first_segment + split, strand, turn); };
    const auto load = [&](int turn) {
      if (const int page = page_at(turn); page <= last_page) {
        if ((page + 1) * kPageTokens > row.settled_keys) WaitForLastKernel();
        T* stage = stages + turn % 2 * 2 * kPageElements;
        PageCopy<T, kColumns>(call.kv, call.pages + row.page_table, page, kv_head, own_column, keys)
            .template Start<kKvStride<kColumns>>(call.kv, stage, stage + kPageElements);
      }
      EndCopyGroup();
    };
    load(first_turn);
    load(first_turn + 1);
    WaitForLastKernel();

    AttentionTile<T, kColumns> tile;
    tile.Reset();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = lane / 4 + 8 * half;
      tile.LoadQuery(half, call.Query<T>(blockIdx.x, (first_head + head) * shape.head_dim + own_column),
                     head < heads ? shape.head_dim - own_column : 0);
      if (resumes && head < heads) {
        LoadPartial(tile, half, partials.At(blockIdx.x, first_head + head, kSplits + strand), own_column,
                    shape.head_dim);
      }
    }
    const VisibleKeys visible[2] = {keys, keys};
    for (int turn = first_turn; page_at(turn) <= last_page; ++turn) {
      WaitForCopyGroups<1>();
      __syncwarp();
      const T* stage = stages + turn % 2 * 2 * kPageElements;
      tile.template Attend<kKvStride<kColumns>>(stage, stage + kPageElements, page_at(turn) * kPageTokens, visible,
                                                call.settings, team);
      __syncwarp();
      load(turn + 2);
    }

    // Each warp's stages now hold its partials.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (const int head = lane / 4 + 8 * half; head < heads) {
        StorePartial(tile, half, reinterpret_cast<float*>(stages) + head * PartialSize(kColumns), 0, kColumns);
      }
    }
    __syncthreads();
    for_each_four_columns([&](int head, int column) {
      const auto* of_first_team = reinterpret_cast<const float*>(shared + column / kColumns * Own::kWarpBytes);
      const Merged merged = MergePartials(of_first_team + head * PartialSize(kColumns), kColumns, Own::kStrands,
                                          Own::kTeamWarps * Own::kWarpBytes / sizeof(float), column % kColumns);
      if (splits == 1) return StoreOutput<T>(call, merged, first_head + head, column);
      auto* partial = reinterpret_cast<float4*>(partials.At(blockIdx.x, first_head + head, split));
      partial[column / 4] = merged.sums;
      if (column > 0) return;
      partial[shape.head_dim / 4] = {merged.max_score};
      partial[shape.head_dim / 4 + 1] = {merged.weight};
    });
    if (splits == 1) return;

    if (own_splits > 1) __threadfence();
    __syncthreads();
    if (own_splits > 1) {
      int* finished = finished_splits + int64_t{blockIdx.x} * shape.heads + first_head;
      if (__syncthreads_or(threadIdx.x == 0 && atomicAdd(finished, 1) == own_splits - 1) == 0) continue;
      __threadfence();
      if (threadIdx.x == 0) *finished = 0;
    }
    for_each_four_columns([&](int head, int column) {
      const Merged merged = MergePartials(partials.At(blockIdx.x, first_head + head, 0), shape.head_dim, splits,
                                          PartialSize(shape.head_dim), column);
      StoreOutput<T>(call, merged, first_head + head, column);
    });
  }
}

}  // namespace

DecodeAttention::DecodeAttention(Stream& stream, BufferPool& pool, HeadShape shape, int max_rows)
    : partials_(pool.Acquire(sizeof(float) * max_rows * shape.heads * Partials::kOfHead * PartialSize(shape.head_dim))),
      finished_splits_(pool.Acquire(sizeof(int) * max_rows * shape.heads)) {
  Check(cudaMemsetAsync(finished_splits_.data(), 0, finished_splits_.bytes(), stream.handle()), "clearing memory");
  stream.Fence();
}

void DecodeAttention::Run(Stream& stream, const AttentionCall& call, const StepView& step) {
  const HeadShape shape = call.kv.shape;
  const int rows = step.generated_rows;
  const Partials partials{partials_.data<float>(), shape};
  if (!step.bundles.empty()) BundleAttention(stream, call, static_cast<int>(step.bundles.size()), partials);
  const int head_tiles = shape.kv_heads * CeilDiv(shape.group(), kTileHeads);
  // Enough blocks to fill the device if the contexts are long; the host does not look, so that a graph can replay this.
  const int sharers = std::min(kSplits, CeilDiv(3 * stream.card().multiprocessors, rows * head_tiles));
  WithAttentionShape(call, [&]<typename T, int kWidth>(T, std::integral_constant<int, kWidth>) {
    using Own = Plan<kWidth>;
    const size_t shared_bytes = Own::kWarps * (Own::kWarpBytes + Own::Team::kWarpBytes);
    stream.Launch(DecodeAttentionKernel<T, kWidth>,
                  {dim3(rows, head_tiles, sharers), Own::kWarps * kWarpSize, shared_bytes}, call, partials,
                  finished_splits_.data<int>());
  });
}

}  // namespace rote::cuda
