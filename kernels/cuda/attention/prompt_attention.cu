#include "kernels/cuda/attention/attention_tile.cuh"
#include "kernels/cuda/attention/prompt_queries.cuh"

namespace rote::cuda {
namespace {

constexpr int kWarps = 8;

template <int kWidth>
struct Plan {
  static constexpr int kKeys = kWidth <= 128 ? 64 : 8192 / kWidth;  // In a block of keys.
  static constexpr int kTeamWarps = CeilDiv(kWidth, 256);
  static constexpr int kWarpColumns = kWidth / kTeamWarps;
  static constexpr int kQueries = 16 * kWarps / kTeamWarps;
  static constexpr int kBlockElements = kKeys * kKvStride<kWidth>;
  static constexpr int kStageBytes = 2 * sizeof(__half) * kBlockElements;
  using Team = HeadTeam<kTeamWarps, kKeys>;
};

// FlashAttention over pages. A block takes 16 queries for each team of warps, and walks the keys in blocks at fixed
// positions, loading one while it uses another.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kWarps* kWarpSize, kWidth <= 64 ? 2 : 1)
    PromptAttentionKernel(const __grid_constant__ AttentionCall call, const RowRange* chunks) {
  using Own = Plan<kWidth>;
  constexpr int kKeys = Own::kKeys;
  constexpr int kBlockElements = Own::kBlockElements;
  extern __shared__ __align__(128) std::byte shared[];
  T* stages = reinterpret_cast<T*>(shared);  // [2 stages, keys then values, kBlockElements]
  const typename Own::Team team{shared + 2 * Own::kStageBytes};

  FollowLastKernel();
  const PromptQueries<Own::kQueries> queries(call, chunks);
  if (!queries.Has(0)) return;
  const int warp = threadIdx.x / kWarpSize;
  const int team_query = warp / Own::kTeamWarps * 16;
  const VisibleKeys block_keys = queries.VisibleTo(0, Own::kQueries);
  const VisibleKeys team_keys = queries.VisibleTo(team_query, 16);
  const int32_t* page_table = queries.page_table();

  const auto load = [&](int key_block) {
    // A warp copies a page, or 64 columns of a wide one.
    constexpr int kPages = kKeys / kPageTokens;
    constexpr int kColumns = kWidth <= 128 ? kWidth : 64;
    const int first_column = kColumns == kWidth ? 0 : warp / kPages * kColumns;
    if (warp < kPages * kWidth / kColumns && key_block * kKeys <= block_keys.last) {
      T* keys =
          stages + key_block % 2 * 2 * kBlockElements + warp % kPages * kPageTokens * kKvStride<kWidth> + first_column;
      PageCopy<T, kColumns>(call.kv, page_table, key_block * kPages + warp % kPages, queries.kv_head(), first_column,
                            block_keys)
          .template Start<kKvStride<kWidth>>(call.kv, keys, keys + kBlockElements);
    }
    EndCopyGroup();
  };
  load(block_keys.first / kKeys);

  const int lane_query = team_query + Lane() / 4;
  const VisibleKeys visible[2] = {queries.VisibleTo(lane_query), queries.VisibleTo(lane_query + 8)};
  const int own_column = team.member() * Own::kWarpColumns;
  AttentionTile<T, Own::kWarpColumns> tile;
  tile.Reset();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    tile.LoadQuery(half, queries.template At<T>(lane_query + 8 * half, own_column),
                   call.kv.shape.head_dim - own_column);
  }

  for (int key_block = block_keys.first / kKeys; key_block * kKeys <= block_keys.last; ++key_block) {
    WaitForCopyGroups<0>();
    __syncthreads();
    load(key_block + 1);
    const int first_key = key_block * kKeys;
    if (queries.Has(team_query) && first_key <= team_keys.last && first_key + kKeys > team_keys.first) {
      const T* keys = stages + key_block % 2 * 2 * kBlockElements + own_column;
      tile.template Attend<kKvStride<kWidth>>(keys, keys + kBlockElements, first_key, visible, call.settings, team);
    }
  }
  queries.template Store<T>(tile, lane_query, own_column);
}

}  // namespace

void PromptAttention(Stream& stream, const AttentionCall& call, const StepView& step, SplitWorkspace workspace) {
  if (stream.card().is_hopper && call.kv.shape.head_dim <= 256)
    return WarpgroupAttention(stream, call, step, workspace);
  WithAttentionShape(call, [&]<typename T, int kWidth>(T, std::integral_constant<int, kWidth>) {
    using Own = Plan<kWidth>;
    stream.Launch(PromptAttentionKernel<T, kWidth>,
                  {PromptQueries<Own::kQueries>::Grid(call.kv.shape, step), kWarps * kWarpSize,
                   2 * Own::kStageBytes + kWarps * Own::Team::kWarpBytes},
                  call, step.prompt_chunks);
  });
}

}  // namespace rote::cuda
