#include <algorithm>

#include "kernels/cuda/attention/warpgroup_attention.cuh"

namespace rote::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kBlockQueries = 16 * kWarps;

template <int kHeadDim>
constexpr int kBlockKeys = kHeadDim <= 128 ? 64 : 32;

// FlashAttention over pages. A chunk's queries for one KV head are numbered token by token, so the heads of a group
// share each load of keys. A block takes 128 of them, 16 per warp, and walks the keys in blocks at fixed positions,
// loading one while it uses another. Grid: (KV heads × chunks, tiles), the tiles with the most keys first.
template <typename T, int kHeadDim, bool kWarpgroups>
__global__ void __launch_bounds__(kWarps* kWarpSize, kHeadDim <= 64 ? 2 : 1)
    PromptAttentionKernel(AttentionCall call, const RowRange* chunks) {
  constexpr int kKeys = kBlockKeys<kHeadDim>;
  constexpr int kTeamQueries = kWarpgroups ? 64 : 16;  // Those that take or skip a block of keys together.
  constexpr int kBlockElements = kKeys * (kWarpgroups ? kHeadDim : kKvStride<kHeadDim>);
  extern __shared__ __align__(1024) std::byte shared[];
  T* stages = reinterpret_cast<T*>(shared);  // [2 stages, keys then values, kBlockElements]

  FollowLastKernel();
  const HeadShape shape = call.kv.shape;
  const int group = shape.group();
  const int kv_head = blockIdx.x % shape.kv_heads;
  const RowRange chunk = chunks[blockIdx.x / shape.kv_heads];
  const int chunk_queries = chunk.count * group;
  const int first_query = (gridDim.y - 1 - blockIdx.y) * kBlockQueries;
  if (first_query >= chunk_queries) return;

  const int warp = threadIdx.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  const auto row_of = [&](int query) { return chunk.first + min(query, chunk_queries - 1) / group; };
  const auto visible_to = [&](int first, int count) {
    VisibleKeys keys(call.rows[row_of(first)], call.settings.window);
    keys.last = call.rows[row_of(first + count - 1)].last_key;
    return keys;
  };
  const VisibleKeys block_keys = visible_to(first_query, kBlockQueries);
  const int team_query = first_query + warp * 16 / kTeamQueries * kTeamQueries;
  const VisibleKeys team_keys = visible_to(team_query, kTeamQueries);
  const int32_t* page_table = call.pages + call.rows[chunk.first].page_table;

  const auto load = [&](int key_block) {
    if (warp < kKeys / kPageTokens && key_block * kKeys <= block_keys.last) {
      T* keys = stages + key_block % 2 * 2 * kBlockElements;
      CopyPage<T, kHeadDim>(call.kv, page_table, key_block * (kKeys / kPageTokens) + warp, kv_head, block_keys, keys,
                            keys + kBlockElements, [&](int slot, int column) {
                              const int row = warp * kPageTokens + slot;
                              return kWarpgroups ? SwizzledOffset(row, column) : row * kKvStride<kHeadDim> + column;
                            });
    }
    EndCopyGroup();
  };
  load(block_keys.first / kKeys);

  const int lane_query = first_query + warp * 16 + lane / 4;
  const VisibleKeys visible[2] = {visible_to(lane_query, 1), visible_to(lane_query + 8, 1)};
  const auto start_of = [&](int query) { return (kv_head * group + query % group) * kHeadDim; };
  AttentionTile<T, kHeadDim> tile;
  tile.Reset();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    tile.LoadQuery(half, call.Query<T>(row_of(lane_query + 8 * half), start_of(lane_query + 8 * half)));
  }

  for (int key_block = block_keys.first / kKeys; key_block * kKeys <= block_keys.last; ++key_block) {
    WaitForCopyGroups<0>();
    if constexpr (kWarpgroups) PublishToTensorCores();
    __syncthreads();
    load(key_block + 1);
    const int first_key = key_block * kKeys;
    if (team_query < chunk_queries && first_key <= team_keys.last && first_key + kKeys > team_keys.first) {
      const T* keys = stages + key_block % 2 * 2 * kBlockElements;
      if constexpr (kWarpgroups) {
        AttendAsWarpgroup(tile, keys, keys + kBlockElements, first_key, visible, call.settings);
      } else {
        tile.template Attend<kKeys>(keys, keys + kBlockElements, first_key, visible, call.settings);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor = 1 / tile.TotalWeight(half);
    if (lane_query + 8 * half >= chunk_queries) continue;
    const int row = row_of(lane_query + 8 * half);
    const int start = start_of(lane_query + 8 * half) + lane % 4 * 2;
    T* output = static_cast<T*>(call.output) + int64_t{row} * shape.query_width() + start;
    if (call.queries.cols > shape.query_width()) {
#pragma unroll
      for (int i = 0; i < kHeadDim / 4; ++i)
        tile.sums[i / 2][2 * half + i % 2] *= call.Gate<T>(row, start + i / 2 * 8 + i % 2);
    }
#pragma unroll
    for (int i = 0; i < kHeadDim / 8; ++i) {
      *reinterpret_cast<uint32_t*>(output + i * 8) =
          PackPair<T>(tile.sums[i][2 * half] * factor, tile.sums[i][2 * half + 1] * factor);
    }
  }
}

}  // namespace

void PromptAttention(Stream& stream, const AttentionCall& call, const StepView& step) {
  const HeadShape shape = call.kv.shape;
  int longest_chunk = 0;
  for (const RowRange& chunk : step.host_prompt_chunks) longest_chunk = std::max(longest_chunk, chunk.count);
  const dim3 grid(shape.kv_heads * step.host_prompt_chunks.size(),
                  CeilDiv(longest_chunk * shape.group(), kBlockQueries));
  WithAttentionShape(call, [&]<typename T, int kHeadDim>(T, std::integral_constant<int, kHeadDim>) {
    const size_t shared_bytes = sizeof(T) * 4 * kBlockKeys<kHeadDim> * kKvStride<kHeadDim>;
    constexpr bool kSuitsWgmma = kBlockKeys<kHeadDim> == kPanelSide && kHeadDim % kPanelSide == 0;
    const auto kernel = stream.card().is_hopper ? PromptAttentionKernel<T, kHeadDim, kSuitsWgmma>
                                                : PromptAttentionKernel<T, kHeadDim, false>;
    stream.Launch(kernel, {grid, kWarps * kWarpSize, shared_bytes}, call, step.prompt_chunks);
  });
}

}  // namespace rote::cuda
