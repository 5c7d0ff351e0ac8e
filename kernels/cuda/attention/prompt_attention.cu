#include <algorithm>

#include "kernels/cuda/attention/warpgroup_attention.cuh"

namespace rote::cuda {
namespace {

constexpr int kWarps = 8;

template <int kWidth, bool kWarpgroups>
struct Plan {
  static constexpr int kKeys = kWidth <= 128 ? 64 : 8192 / kWidth;  // In a block of keys.
  static constexpr int kTeamWarps = CeilDiv(kWidth, 256);
  static constexpr int kWarpColumns = kWidth / kTeamWarps;
  static constexpr int kQueries = 16 * kWarps / kTeamWarps;
  static constexpr int kBlockElements = kKeys * (kWarpgroups ? RoundUp(kWidth, kPanelSide) : kKvStride<kWidth>);
  static constexpr int kStageBytes = 2 * sizeof(__half) * kBlockElements;
  using Team = HeadTeam<kTeamWarps, kKeys>;
};

// FlashAttention over pages. A chunk's queries for one KV head are numbered token by token, so the heads of a group
// share each load of keys. A block takes 16 of them for each team of warps, and walks the keys in blocks at fixed
// positions, loading one while it uses another. Grid: (KV heads × chunks, tiles), the tiles with the most keys first.
template <typename T, int kWidth, bool kWarpgroups>
__global__ void __launch_bounds__(kWarps* kWarpSize, kWidth <= 80 ? 2 : 1)
    PromptAttentionKernel(AttentionCall call, const RowRange* chunks) {
  using Own = Plan<kWidth, kWarpgroups>;
  constexpr int kKeys = Own::kKeys;
  constexpr int kBlockQueries = Own::kQueries;
  constexpr int kBlockElements = Own::kBlockElements;
  constexpr int kSquadQueries = kWarpgroups ? 64 : 16;  // Those that take or skip a block of keys together.
  extern __shared__ __align__(1024) std::byte shared[];
  T* stages = reinterpret_cast<T*>(shared);  // [2 stages, keys then values, kBlockElements]
  const typename Own::Team team{shared + 2 * Own::kStageBytes};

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
  const int warp_query = warp / Own::kTeamWarps * 16;
  const int squad_query = first_query + warp_query / kSquadQueries * kSquadQueries;
  const VisibleKeys squad_keys = visible_to(squad_query, kSquadQueries);
  const int32_t* page_table = call.pages + call.rows[chunk.first].page_table;

  const auto load = [&](int key_block) {
    // A warp copies a page, or 64 columns of a wide one.
    constexpr int kPages = kKeys / kPageTokens;
    constexpr int kColumns = kWidth <= 128 ? kWidth : 64;
    const int first_column = kColumns == kWidth ? 0 : warp / kPages * kColumns;
    if (warp < kPages * kWidth / kColumns && key_block * kKeys <= block_keys.last) {
      T* keys = stages + key_block % 2 * 2 * kBlockElements + first_column;
      CopyPage<T, kColumns>(call.kv, page_table, key_block * kPages + warp % kPages, kv_head, first_column, block_keys,
                            keys, keys + kBlockElements, [&](int slot, int column) {
                              const int row = warp % kPages * kPageTokens + slot;
                              return kWarpgroups ? SwizzledOffset(row, column) : row * kKvStride<kWidth> + column;
                            });
    }
    EndCopyGroup();
  };
  load(block_keys.first / kKeys);

  const int lane_query = first_query + warp_query + lane / 4;
  const VisibleKeys visible[2] = {visible_to(lane_query, 1), visible_to(lane_query + 8, 1)};
  const int own_column = team.member() * Own::kWarpColumns;
  const int own_columns = shape.head_dim - own_column;
  const auto head_of = [&](int query) { return kv_head * group + query % group; };
  const auto start_of = [&](int query) { return head_of(query) * shape.head_dim + own_column; };
  AttentionTile<T, Own::kWarpColumns> tile;
  tile.Reset();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    tile.LoadQuery(half, call.Query<T>(row_of(lane_query + 8 * half), start_of(lane_query + 8 * half)), own_columns);
  }

  for (int key_block = block_keys.first / kKeys; key_block * kKeys <= block_keys.last; ++key_block) {
    WaitForCopyGroups<0>();
    if constexpr (kWarpgroups) PublishToTensorCores();
    __syncthreads();
    load(key_block + 1);
    const int first_key = key_block * kKeys;
    if (squad_query < chunk_queries && first_key <= squad_keys.last && first_key + kKeys > squad_keys.first) {
      const T* keys = stages + key_block % 2 * 2 * kBlockElements + own_column;
      if constexpr (kWarpgroups) {
        AttendAsWarpgroup(tile, keys, keys + kBlockElements, first_key, visible, call.settings);
      } else {
        tile.template Attend<kKvStride<kWidth>>(keys, keys + kBlockElements, first_key, visible, call.settings, team);
      }
    }
  }

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float factor =
        1 / (tile.TotalWeight(half) +
             call.SinkWeight(head_of(lane_query + 8 * half), tile.max_score[half] * std::numbers::ln2_v<float>));
    if (lane_query + 8 * half >= chunk_queries) continue;
    const int row = row_of(lane_query + 8 * half);
    const int start = start_of(lane_query + 8 * half) + lane % 4 * 2;
    T* output = static_cast<T*>(call.output) + int64_t{row} * shape.query_width() + start;
    if (call.queries.cols > shape.query_width()) {
#pragma unroll
      for (int i = 0; i < Own::kWarpColumns / 4; ++i) {
        if (i / 2 * 8 < own_columns) tile.sums[i / 2][2 * half + i % 2] *= call.Gate<T>(row, start + i / 2 * 8 + i % 2);
      }
    }
#pragma unroll
    for (int i = 0; i < Own::kWarpColumns / 8; ++i) {
      if (i * 8 >= own_columns) continue;
      *reinterpret_cast<uint32_t*>(output + i * 8) =
          PackPair<T>(tile.sums[i][2 * half] * factor, tile.sums[i][2 * half + 1] * factor);
    }
  }
}

template <typename T, int kWidth, bool kWarpgroups>
void Launch(Stream& stream, const AttentionCall& call, const StepView& step) {
  using Own = Plan<kWidth, kWarpgroups>;
  const HeadShape shape = call.kv.shape;
  const int longest_chunk = std::ranges::max(step.host_prompt_chunks, {}, &RowRange::count).count;
  const dim3 grid(shape.kv_heads * step.host_prompt_chunks.size(),
                  CeilDiv(longest_chunk * shape.group(), Own::kQueries));
  stream.Launch(PromptAttentionKernel<T, kWidth, kWarpgroups>,
                {grid, kWarps * kWarpSize, 2 * Own::kStageBytes + kWarps * Own::Team::kWarpBytes}, call,
                step.prompt_chunks);
}

}  // namespace

void PromptAttention(Stream& stream, const AttentionCall& call, const StepView& step) {
  WithAttentionShape(call, [&]<typename T, int kWidth>(T, std::integral_constant<int, kWidth>) {
    if constexpr (kWidth == 96) {
      // Most vision towers have heads of 72.
      if (stream.card().is_hopper && call.kv.shape.head_dim <= 80) return Launch<T, 80, true>(stream, call, step);
    } else if constexpr (kWidth <= 128) {
      if (stream.card().is_hopper) return Launch<T, kWidth, true>(stream, call, step);
    }
    Launch<T, kWidth, false>(stream, call, step);
  });
}

}  // namespace rote::cuda
