#include <algorithm>
#include <limits>

#include "kernels/cuda/attention/splits.cuh"

namespace rote::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kCopyingWarps = 4;  // Each copies its columns of one page of a stage.

template <int kWidth>
struct Plan : SplitPlan<kWidth> {
  static constexpr int kQueries = 16 * kWarps / Plan::kTeamWarps;
  static constexpr int kStagePages = kCopyingWarps / Plan::kTeamWarps;
  static constexpr int kStageElements = kCopyingWarps * 2 * Plan::kPageElements;
  static constexpr int kRingBytes = 2 * sizeof(__half) * kStageElements;
  // With few queries, a stage has a page of each of several strands, which different teams take. They hand their sums
  // on through the ring if that is not being filled for more strands.
  static constexpr int kNarrowQueries = kQueries / kStagePages;
  static constexpr int kHandoverStart =
      kStagePages == Plan::kStrands ? 0 : kRingBytes + kWarps * Plan::Team::kWarpBytes;
  static constexpr int kSharedBytes =
      std::max<int>(kRingBytes + kWarps * Plan::Team::kWarpBytes,
                    kHandoverStart + kNarrowQueries * sizeof(float) * PartialSize(kWidth));
};

// Some of a bundle's queries for one KV head, which are numbered row by row, and one split of its pages.
struct Task {
  RowRange rows;
  int pages;
  int first_query;
  int split;
  int kv_head;
};

// Each team of warps takes 16 queries through the split's strands, kAbreast at a time, and all share each page's copy.
template <typename T, int kWidth, int kAbreast>
__device__ void RunTask(const AttentionCall& call, const Task& task, Partials partials, std::byte* shared) {
  using Own = Plan<kWidth>;
  constexpr int kColumns = Own::kWarpColumns;
  const HeadShape shape = call.kv.shape;
  const int warp = threadIdx.x / kWarpSize;
  const typename Own::Team team{shared + Own::kRingBytes};
  const int own_column = team.member() * kColumns;
  const int32_t* page_table = call.pages + call.rows[task.rows.first].page_table;
  const VisibleKeys all(TokenRow{.last_key = std::numeric_limits<int32_t>::max()}, /*window=*/0);
  const VisibleKeys visible[2] = {all, all};

  // A round is one pipeline stage: a few turns of one strand, or one turn of a few.
  constexpr int kRoundTurns = Own::kStagePages / kAbreast;
  constexpr int kPasses = Own::kStrands / kAbreast;
  const int later_segments = task.pages / Own::kSegmentPages - task.split;
  const int pass_rounds = (later_segments / kSplits + 1) * (Own::kSegmentTurns / kRoundTurns);
  const auto page_at = [&](int round, int index) {
    return Own::PageAt(task.split, round / pass_rounds * kAbreast + index % kAbreast,
                       round % pass_rounds * kRoundTurns + index / kAbreast);
  };
  const auto keys_at = [&](int round, int index) {
    return reinterpret_cast<T*>(shared) + round % 2 * Own::kStageElements +
           (index * Own::kTeamWarps + team.member()) * 2 * Own::kPageElements;
  };
  const auto load = [&](int round) {
    const int index = warp / Own::kTeamWarps;
    if (warp < kCopyingWarps && round < kPasses * pass_rounds && page_at(round, index) < task.pages) {
      PageCopy<T, kColumns>(call.kv, page_table, page_at(round, index), task.kv_head, own_column, all)
          .template Start<kKvStride<kColumns>>(call.kv, keys_at(round, index),
                                               keys_at(round, index) + Own::kPageElements);
    }
    EndCopyGroup();
  };
  __syncthreads();  // The last task's pages have been read.
  load(0);

  const int queries = task.rows.count * shape.group();
  const int place = warp / Own::kTeamWarps % kAbreast;
  const int team_query = task.first_query + warp / Own::kTeamWarps / kAbreast * 16;
  const auto for_each_query = [&](const auto& function) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (const int query = team_query + 8 * half + Lane() / 4; query < queries) {
        function(half, task.rows.first + query / shape.group(), task.kv_head * shape.group() + query % shape.group());
      }
    }
  };
  const auto store = [&](const RunningSoftmax<kColumns>& softmax, int index) {
    for_each_query([&](int half, int row, int head) {
      StorePartial(softmax, half, partials.At(row, head, index), own_column, shape.head_dim);
    });
  };
  AttentionTile<T, kColumns> tile = {};
  for_each_query([&](int half, int row, int head) {
    tile.LoadQuery(half, call.Query<T>(row, head * shape.head_dim + own_column), shape.head_dim - own_column);
  });

  const bool is_unfinished = later_segments % kSplits == 0;
  RunningSoftmax<kColumns> merged;
  merged.Reset();
  const auto add_strand = [&] {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Merge merge(merged.max_score[half], tile.max_score[half]);
      const float weight = tile.TotalWeight(half);
      merge.Add(merged.weight[half], Lane() % 4 == 0 ? weight : 0);
#pragma unroll
      for (int i = 0; i < kColumns / 4; ++i) {
        merge.Add(merged.sums[i / 2][2 * half + i % 2], tile.sums[i / 2][2 * half + i % 2]);
      }
    }
  };
  const auto handover = [&](int half) {
    const int query = team_query - task.first_query + 8 * half + Lane() / 4;
    return reinterpret_cast<float*>(shared + Own::kHandoverStart) + query * PartialSize(kWidth);
  };
  for (int pass = 0, round = 0; pass < kPasses; ++pass) {
    tile.Reset();
    for (; round < (pass + 1) * pass_rounds; ++round) {
      WaitForCopyGroups<0>();
      __syncthreads();
      load(round + 1);
      const int first_page = page_at(round, place);
      for (int i = 0; i < kRoundTurns && first_page + i * Own::kStrands < task.pages && team_query < queries; ++i) {
        const T* keys = keys_at(round, place + i);
        tile.template Attend<kKvStride<kColumns>>(keys, keys + Own::kPageElements, 0, visible, call.settings, team);
      }
    }
    if (is_unfinished) {
      store(tile, kSplits + pass * kAbreast + place);
    } else if constexpr (kAbreast == 1) {
      add_strand();
    } else {
      for (int turn = 0; turn < kAbreast; ++turn) {
        __syncthreads();
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          if (turn == place && pass + turn > 0) LoadPartial(merged, half, handover(half), own_column, kWidth);
        }
        if (Own::kTeamWarps > 1) __syncthreads();  // A team's first warp overwrites the maximum that the others read.
        if (turn != place) continue;
        add_strand();
#pragma unroll
        for (int half = 0; half < 2; ++half) StorePartial(merged, half, handover(half), own_column, kWidth);
      }
    }
  }
  if (!is_unfinished && place == kAbreast - 1) store(merged, task.split);
}

// A persistent kernel, as a graph fixes its grid. A block takes every gridDim.x-th task.
template <typename T, int kWidth>
__global__ void __launch_bounds__(kThreads, 1) BundleAttentionKernel(AttentionCall call, int slots, Partials partials) {
  using Own = Plan<kWidth>;
  extern __shared__ __align__(128) std::byte shared[];
  LetNextKernelStart();
  int bundles = 0;
  int most_rows = 0;
  int most_pages = 0;
  for (int index = threadIdx.x; index < slots; index += kThreads) {
    const Bundle bundle = call.bundles[index];
    if (bundle.rows.count > 0) bundles = index + 1;
    most_rows = max(most_rows, bundle.rows.count);
    most_pages = max(most_pages, bundle.pages);
  }
  const HeadShape shape = call.kv.shape;
  const int splits = min(kSplits, BlockReduce<kThreads>(most_pages, Max{}) / Own::kSegmentPages + 1);
  const int most_queries = BlockReduce<kThreads>(most_rows, Max{}) * shape.group();
  const int parts = CeilDiv(most_queries, Own::kQueries);
  const int tasks = BlockReduce<kThreads>(bundles, Max{}) * parts * splits * shape.kv_heads;
  WaitForLastKernel();

  for (int index = blockIdx.x; index < tasks; index += gridDim.x) {
    const int part = index / (splits * shape.kv_heads);
    const Bundle bundle = call.bundles[part / parts];
    const Task task{bundle.rows, bundle.PagesUnder(call.settings.window), part % parts * Own::kQueries,
                    index / shape.kv_heads % splits, index % shape.kv_heads};
    if (task.pages == 0 || task.split > task.pages / Own::kSegmentPages) continue;
    if (task.rows.count * shape.group() <= Own::kNarrowQueries && task.first_query == 0) {
      RunTask<T, kWidth, Own::kStagePages>(call, task, partials, shared);
    } else if (task.first_query < task.rows.count * shape.group()) {
      RunTask<T, kWidth, 1>(call, task, partials, shared);
    }
  }
}

}  // namespace

void BundleAttention(Stream& stream, const AttentionCall& call, int bundles, Partials partials) {
  WithAttentionShape(call, [&]<typename T, int kWidth>(T, std::integral_constant<int, kWidth>) {
    using Own = Plan<kWidth>;
    stream.Launch(BundleAttentionKernel<T, kWidth>, {dim3(stream.card().multiprocessors), kThreads, Own::kSharedBytes},
                  call, bundles, partials);
  });
}

}  // namespace rote::cuda
