#include <algorithm>

#include "kernels/cuda/attention/attention_tile.cuh"

namespace rote::cuda {
namespace {

// Flash-decoding. The context is cut into segments at fixed positions, which are dealt in turn to at most kSplits
// splits; a segment's pages are dealt in turn to a block's warps. Warps, then splits, are merged in order. So the order
// of every sum depends on the token's position alone, however many blocks share the splits.
constexpr int kSegmentPages = 32;
constexpr int kSplits = 32;
constexpr int kTileHeads = 16;

template <int kHeadDim>
constexpr int kWarps = kHeadDim <= 64    ? 8
                       : kHeadDim <= 128 ? 4
                                         : 2;

// Per warp: two pipeline stages of a page's keys and values.
template <int kHeadDim>
constexpr int kWarpElements = 4 * kPageTokens * kKvStride<kHeadDim>;

// A softmax over some of the keys, for one head: head_dim weighted sums, the maximum score, the total weight, padding.
__host__ __device__ constexpr int PartialSize(int head_dim) { return head_dim + 4; }

struct Merged {
  float4 sums;
  float max_score;
  float weight;
};

// Merges four columns of `count` partials that lie `stride` floats apart.
template <int kHeadDim>
__device__ Merged MergePartials(const float* partials, int count, int stride, int column) {
  Merged merged{.max_score = kNoScoreYet};
#pragma unroll 8
  for (int i = 0; i < count; ++i) merged.max_score = fmaxf(merged.max_score, partials[i * stride + kHeadDim]);
#pragma unroll 8
  for (int i = 0; i < count; ++i) {
    const float* partial = partials + i * stride;
    const float factor = Exp2(partial[kHeadDim] - merged.max_score);
    const float4 sums = *reinterpret_cast<const float4*>(partial + column);
    merged.sums = {fmaf(sums.x, factor, merged.sums.x), fmaf(sums.y, factor, merged.sums.y),
                   fmaf(sums.z, factor, merged.sums.z), fmaf(sums.w, factor, merged.sums.w)};
    merged.weight = fmaf(partial[kHeadDim + 1], factor, merged.weight);
  }
  return merged;
}

// For the block's row, from that element of it.
template <typename T>
__device__ void StoreOutput(const AttentionCall& call, const Merged& merged, int element) {
  const float factor = 1 / merged.weight;
  const auto gated = [&](float sum, int i) { return sum * factor * call.Gate<T>(blockIdx.x, element + i); };
  T* to = static_cast<T*>(call.output) + int64_t{blockIdx.x} * call.kv.shape.query_width() + element;
  *reinterpret_cast<uint2*>(to) = {PackPair<T>(gated(merged.sums.x, 0), gated(merged.sums.y, 1)),
                                   PackPair<T>(gated(merged.sums.z, 2), gated(merged.sums.w, 3))};
}

template <typename T, int kHeadDim>
__device__ void StorePartials(const AttentionTile<T, kHeadDim>& tile, int heads, float* partials) {
  const int lane = threadIdx.x % kWarpSize;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float weight = tile.TotalWeight(half);
    const int head = lane / 4 + 8 * half;
    if (head >= heads) continue;
    auto* pairs = reinterpret_cast<float2*>(partials + head * PartialSize(kHeadDim));
#pragma unroll
    for (int i = 0; i < kHeadDim / 8; ++i)
      pairs[i * 4 + lane % 4] = {tile.sums[i][2 * half], tile.sums[i][2 * half + 1]};
    if (lane % 4 == 0) pairs[kHeadDim / 2] = {tile.max_score[half], weight};
  }
}

// A block takes one row's queries for one KV head (16 at most) through some of the splits. Each warp streams its own
// pages. The block that finishes a row's last split merges them all.
// Grid: (rows, KV heads × tiles of heads, blocks that share the splits).
template <typename T, int kHeadDim>
__global__ void __launch_bounds__(kWarps<kHeadDim>* kWarpSize)
    DecodeAttentionKernel(AttentionCall call, float* split_partials, int* finished_splits) {
  constexpr int kWarpCount = kWarps<kHeadDim>;
  constexpr int kPageElements = kPageTokens * kKvStride<kHeadDim>;
  constexpr int kPartial = PartialSize(kHeadDim);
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
  const int64_t first_head = int64_t{blockIdx.x} * shape.heads + kv_head * shape.group() + head_in_group;
  const int first_element = (kv_head * shape.group() + head_in_group) * kHeadDim;
  T* stages = reinterpret_cast<T*>(shared) + warp * kWarpElements<kHeadDim>;
  const auto for_each_four_columns = [&](const auto& function) {
    for (int i = threadIdx.x * 4; i < heads * kHeadDim; i += kWarpCount * kWarpSize * 4)
      function(i / kHeadDim, i % kHeadDim);
  };

  for (int split = blockIdx.z; split < splits; split += gridDim.z) {
    const auto page_at = [&](int turn) {
      constexpr int kTurnsPerSegment = kSegmentPages / kWarpCount;
      const int segment = first_segment + split + turn / kTurnsPerSegment * kSplits;
      return segment * kSegmentPages + turn % kTurnsPerSegment * kWarpCount + warp;
    };
    const auto load = [&](int turn) {
      if (const int page = page_at(turn); page <= last_page) {
        if ((page + 1) * kPageTokens > row.settled_keys) WaitForLastKernel();
        T* stage = stages + turn % 2 * 2 * kPageElements;
        CopyPage<T, kHeadDim>(call.kv, call.pages + row.page_table, page, kv_head, keys, stage, stage + kPageElements,
                              [](int slot, int column) { return slot * kKvStride<kHeadDim> + column; });
      }
      EndCopyGroup();
    };
    load(0);
    load(1);
    WaitForLastKernel();

    AttentionTile<T, kHeadDim> tile;
    tile.Reset();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = lane / 4 + 8 * half;
      tile.LoadQuery(half, head < heads ? call.Query<T>(blockIdx.x, first_element + head * kHeadDim) : nullptr);
    }
    const VisibleKeys visible[2] = {keys, keys};
    for (int turn = 0; page_at(turn) <= last_page; ++turn) {
      WaitForCopyGroups<1>();
      __syncwarp();
      const T* stage = stages + turn % 2 * 2 * kPageElements;
      tile.template Attend<kPageTokens>(stage, stage + kPageElements, page_at(turn) * kPageTokens, visible,
                                        call.settings);
      __syncwarp();
      load(turn + 2);
    }

    // Each warp's stages now hold its partials.
    StorePartials(tile, heads, reinterpret_cast<float*>(stages));
    __syncthreads();
    for_each_four_columns([&](int head, int column) {
      const Merged merged =
          MergePartials<kHeadDim>(reinterpret_cast<const float*>(shared) + head * kPartial, kWarpCount,
                                  kWarpElements<kHeadDim> * sizeof(T) / sizeof(float), column);
      if (splits == 1) return StoreOutput<T>(call, merged, first_element + head * kHeadDim + column);
      float* partial = split_partials + ((first_head + head) * kSplits + split) * kPartial;
      *reinterpret_cast<float4*>(partial + column) = merged.sums;
      if (column == 0) *reinterpret_cast<float2*>(partial + kHeadDim) = {merged.max_score, merged.weight};
    });
    if (splits == 1) return;

    __threadfence();
    __syncthreads();
    int* finished = finished_splits + first_head;
    if (__syncthreads_or(threadIdx.x == 0 && atomicAdd(finished, 1) == splits - 1) == 0) continue;
    __threadfence();
    if (threadIdx.x == 0) *finished = 0;
    for_each_four_columns([&](int head, int column) {
      const float* partials = split_partials + (first_head + head) * kSplits * kPartial;
      StoreOutput<T>(call, MergePartials<kHeadDim>(partials, splits, kPartial, column),
                     first_element + head * kHeadDim + column);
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
  WithAttentionShape(call, [&]<typename T, int kHeadDim>(T, std::integral_constant<int, kHeadDim>) {
    const size_t shared_bytes = sizeof(T) * kWarps<kHeadDim> * kWarpElements<kHeadDim>;
    stream.Launch(DecodeAttentionKernel<T, kHeadDim>,
                  {dim3(rows, head_tiles, sharers), kWarps<kHeadDim> * kWarpSize, shared_bytes}, call,
                  partials_.data<float>(), finished_splits_.data<int>());
  });
}

}  // namespace rote::cuda
