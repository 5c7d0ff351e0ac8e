#include "kernels/cuda/attention/attention_tile.cuh"
#include "kernels/cuda/attention/prompt_queries.cuh"
#include "kernels/cuda/runtime/bulk_copy.cuh"
#include "kernels/cuda/runtime/warpgroup.cuh"

// For cards without wgmma the kernel is empty, which leaves its helpers unused.
#pragma nv_diag_suppress declared_but_not_referenced

// FlashAttention on wgmma, warp-specialised. The first warpgroup fills a ring with tiles of keys and of values, by
// turns, from blocks of keys at fixed positions. It uses cp.async, as TMA could not zero a page's unused slots. Two
// more warpgroups take 64 queries each. Each starts a block's scores together with the product of the block before, and
// they take turns at that, so that the tensor cores stay busy during every softmax.
//
// Each segment of keys has its own softmax, and they are merged in order. So a few queries on a long context can take a
// block for each segment, and get the same bits.
namespace rote::cuda {
namespace {

constexpr int kConsumers = 2;
constexpr int kConsumerQueries = 64;
constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads;
constexpr int kSegmentKeys = 8192;
constexpr int kPanelColumns = kPanelBytes / sizeof(__half);

using Queries = PromptQueries<kConsumers * kConsumerQueries>;

// The keys that the block walks. With several blocks along z, that is the segment of its number, which may have none.
__device__ inline VisibleKeys OwnKeys(const Queries& queries) {
  VisibleKeys keys = queries.VisibleTo(0, kConsumers * kConsumerQueries);
  if (gridDim.z == 1) return keys;
  keys.first = max(keys.first, static_cast<int>(blockIdx.z) * kSegmentKeys);
  keys.last = min(keys.last, static_cast<int>(blockIdx.z + 1) * kSegmentKeys - 1);
  return keys;
}

// Of one thread's RunningSoftmax.
__host__ __device__ constexpr int SoftmaxFloats(int width) { return width / 2 + 4; }

// Rows of kWidth, as panels under the 128-byte swizzle.
template <typename T, int kRows, int kWidth>
struct alignas(1024) Tile {
  T elements[kRows * RoundUp(kWidth, kPanelColumns)];

  __device__ static int Offset(int row, int column) {
    return (column / kPanelColumns * kRows + row) * kPanelColumns + (column % kPanelColumns ^ row % 8 * 8);
  }
  // In an operand's units.
  __device__ static int Step(int row, int column) { return Offset(row, column) * sizeof(T) / 16; }
  __device__ uint64_t operand() const { return SwizzledOperand(SharedAddress(elements), kRows * kPanelBytes); }
};

template <typename T, int kWidth>
struct Shared {
  static constexpr int kKeys = kWidth <= 128 ? 128 : 64;
  static constexpr int kStages = kWidth <= 128 ? 6 : 5;
  using QueryTile = Tile<T, kConsumerQueries, kWidth>;
  using KeyTile = Tile<T, kKeys, kWidth>;

  QueryTile queries[kConsumers];
  KeyTile ring[kStages];
  RingBarriers barriers;
};

template <typename T, int kWidth>
__device__ __forceinline__ void Produce(const AttentionCall& call, const Queries& queries, Shared<T, kWidth>& shared) {
  using Own = Shared<T, kWidth>;
  constexpr int kWarpPages = Own::kKeys / kPageTokens / 4;
  const VisibleKeys keys = OwnKeys(queries);
  const int32_t* page_table = queries.page_table();
  const int first_slot = threadIdx.x / kWarpSize * kWarpPages * kPageTokens;
  RingPlace at;
  for (int first_key = keys.first / Own::kKeys * Own::kKeys; first_key <= keys.last; first_key += Own::kKeys) {
    const auto copy_of = [&](int index) {
      return PageCopy<T, kWidth>(call.kv, page_table, (first_key + first_slot) / kPageTokens + index, queries.kv_head(),
                                 0, keys);
    };
    const PageCopy<T, kWidth> copies[2] = {copy_of(0), copy_of(kWarpPages - 1)};
#pragma unroll 1
    for (int tensor = 0; tensor < 2; ++tensor, at.Advance(Own::kStages)) {
      if (at.lap > 0) shared.barriers.drained[at.stage].Wait(at.lap - 1);
#pragma unroll
      for (int index = 0; index < kWarpPages; ++index) {
        T* page = shared.ring[at.stage].elements + (first_slot + index * kPageTokens) * kPanelColumns;
        copies[index].Start(tensor == 0 ? call.kv.keys : call.kv.values, page,
                            [](int slot, int column) { return Own::KeyTile::Offset(slot, column); });
      }
      shared.barriers.filled[at.stage].ArriveAfterCopies();
    }
  }
  EndCopyGroup();
  WaitForCopyGroups<0>();
}

template <typename T, int kWidth>
class Consumer {
 public:
  __device__ Consumer(Shared<T, kWidth>& shared, int index) : shared_(shared), index_(index) {}

  __device__ __forceinline__ void Run(const AttentionCall& call, const Queries& queries, SplitWorkspace workspace) {
    LoadQueries(call, queries);
    const VisibleKeys keys = OwnKeys(queries);
    const int lane_query = index_ * kConsumerQueries + threadIdx.x / kWarpSize % 4 * 16 + Lane() / 4;
    const VisibleKeys visible[2] = {queries.VisibleTo(lane_query), queries.VisibleTo(lane_query + 8)};
    const int last_key = __shfl_sync(kWholeWarp, keys.last, 0);
    int first_key = __shfl_sync(kWholeWarp, keys.first, 0) / kKeys * kKeys;
    WaitForCopyGroups<0>();
    PublishToTensorCores();
    SyncWarps(1 + kConsumers + index_, 4);
    if (index_ == 1) PassTurn();

    // Volatile keeps it out of registers.
    volatile float earlier[SoftmaxFloats(kWidth)];
#pragma unroll 1
    for (bool has_earlier = false;; has_earlier = true) {
      const int next_segment = (first_key / kSegmentKeys + 1) * kSegmentKeys;
      WalkSegment(call, visible, first_key, min(last_key, next_segment - 1));
      if (has_earlier) MergeAfter([&](int i) { return earlier[i]; });
      if ((first_key = next_segment) > last_key) break;
      ForEachFloat([&](int i, float& value) { earlier[i] = value; });
    }
    if (index_ == 0) WaitForTurn();  // So that no arrival is left over.
    if (gridDim.z == 1 || GatherSegments(queries, workspace, earlier))
      queries.template Store<T>(softmax_, lane_query, 0);
  }

 private:
  using Own = Shared<T, kWidth>;
  static constexpr int kKeys = Own::kKeys;

  template <typename Function>
  __device__ __forceinline__ void ForEachFloat(const Function& function) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) function(i, softmax_.sums[i / 4][i % 4]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      function(kWidth / 2 + half, softmax_.weight[half]);
      function(kWidth / 2 + 2 + half, softmax_.max_score[half]);
    }
  }

  // `earlier(i)` is a float of the softmax of the keys before its own.
  template <typename Earlier>
  __device__ __forceinline__ void MergeAfter(const Earlier& earlier) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float max_score = earlier(kWidth / 2 + 2 + half);
      const Merge merge(max_score, softmax_.max_score[half]);
      softmax_.max_score[half] = max_score;
      const auto add = [&](int i, float& later) {
        float sum = earlier(i);
        merge.Add(sum, later);
        later = sum;
      };
      add(kWidth / 2 + half, softmax_.weight[half]);
#pragma unroll
      for (int i = 0; i < kWidth / 4; ++i) add(i / 2 * 4 + 2 * half + i % 2, softmax_.sums[i / 2][2 * half + i % 2]);
    }
  }

  // Of the warps that have the same queries, the last to end merges all their segments, and returns true.
  __device__ __forceinline__ bool GatherSegments(const Queries& queries, SplitWorkspace workspace,
                                                 volatile float* earlier) {
    const VisibleKeys all = queries.VisibleTo(0, kConsumers * kConsumerQueries);
    const int first = all.first / kSegmentKeys;
    const int last = all.last / kSegmentKeys;
    const int block = blockIdx.y * gridDim.x + blockIdx.x;
    const int thread = threadIdx.x - kWarpgroupThreads;
    const auto partial = [&](int segment) {
      return workspace.partials.data() + (block * gridDim.z + segment) * SoftmaxFloats(kWidth) * kConsumerThreads +
             thread;
    };
    ForEachFloat([&](int i, float& value) { partial(blockIdx.z)[i * kConsumerThreads] = value; });
    __threadfence();
    __syncwarp();
    int* finished = workspace.counters.data() + (block * kConsumerThreads + thread) / kWarpSize;
    if (!__any_sync(kWholeWarp, Lane() == 0 && atomicAdd(finished, 1) == last - first)) return false;
    __threadfence();
    *finished = 0;
#pragma unroll 1
    for (int segment = first; segment <= last; ++segment) {
      ForEachFloat([&](int i, float& value) { value = __ldcg(partial(segment) + i * kConsumerThreads); });
      if (segment > first) MergeAfter([&](int i) { return earlier[i]; });
      ForEachFloat([&](int i, float& value) { earlier[i] = value; });
    }
    return true;
  }

  __device__ __forceinline__ void WalkSegment(const AttentionCall& call, const VisibleKeys (&visible)[2], int first_key,
                                              int last_key) {
    softmax_.Reset();
    int key_stage = WaitForTile();
    PublishToTensorCores();
    StartScores(key_stage);
    FinishScores<0>(key_stage);
    softmax_.Weigh(scores_, first_key, visible, call.settings);
    PackWeights<T>(scores_, weights_);
#pragma unroll 1
    while ((first_key += kKeys) <= last_key) {
      const int value_stage = WaitForTile();
      key_stage = WaitForTile();
      PublishToTensorCores();
      WaitForTurn();
      StartScores(key_stage);
      StartSums(value_stage);
      PassTurn();
      FinishScores<1>(key_stage);
      const float2 factors = softmax_.Weigh(scores_, first_key, visible, call.settings);
      Pin(scores_);
      FinishSums(value_stage);
      // Far into a context, a maximum seldom rises.
      if (__any_sync(kWholeWarp, factors.x != 1 || factors.y != 1)) softmax_.Rescale(factors);
      PackWeights<T>(scores_, weights_);
    }
    const int value_stage = WaitForTile();
    PublishToTensorCores();
    StartSums(value_stage);
    FinishSums(value_stage);
  }

  __device__ void WaitForTurn() const { SyncWarps(1 + index_, 4 * kConsumers); }
  __device__ void PassTurn() const { ArriveAtWarps(2 - index_, 4 * kConsumers); }

  // Two threads copy each query.
  __device__ __forceinline__ void LoadQueries(const AttentionCall& call, const Queries& queries) {
    const int row = threadIdx.x % kWarpgroupThreads / 2;
    const T* query = queries.template At<T>(index_ * kConsumerQueries + row, 0);
#pragma unroll
    for (int pass = 0; pass < kWidth / 16; ++pass) {
      const int column = pass * 16 + threadIdx.x % 2 * 8;
      CopyAsync16(shared_.queries[index_].elements + Own::QueryTile::Offset(row, column), query + column,
                  column < call.kv.shape.head_dim);
    }
    EndCopyGroup();
  }

  __device__ __forceinline__ int WaitForTile() {
    const int stage = at_.stage;
    shared_.barriers.filled[stage].Wait(at_.lap);
    at_.Advance(Own::kStages);
    return stage;
  }

  __device__ __forceinline__ void StartScores(int stage) {
    const uint64_t queries = shared_.queries[index_].operand();
    const uint64_t keys = shared_.ring[stage].operand();
    StartWarpgroupMmas([&] {
      StartWarpgroupMma<T, kKeys, /*kAdds=*/false>(scores_, queries, keys);
#pragma unroll
      for (int column = 16; column < kWidth; column += 16) {
        StartWarpgroupMma<T, kKeys>(scores_, queries + Own::QueryTile::Step(0, column),
                                    keys + Own::KeyTile::Step(0, column));
      }
    });
  }

  template <int kLaterGroups>
  __device__ __forceinline__ void FinishScores(int stage) {
    WaitForWarpgroupMmas<kLaterGroups>();
    Pin(scores_);
    shared_.barriers.drained[stage].ArriveAsWarp();
  }

  __device__ __forceinline__ void StartSums(int stage) {
    // The widest product, and what is left after it.
    constexpr int kFirst = kWidth < 128 ? 64 : 128;
    const uint64_t values = shared_.ring[stage].operand();
    StartWarpgroupMmas([&] {
#pragma unroll
      for (int n = 0; n < kKeys / 16; ++n) {
        StartWarpgroupMma<T, kFirst, true, /*kTransposed=*/true>(softmax_.sums, weights_[n],
                                                                 values + Own::KeyTile::Step(n * 16, 0));
        if constexpr (kWidth > kFirst) {
          StartWarpgroupMma<T, kWidth - kFirst, true, /*kTransposed=*/true>(
              softmax_.sums + kFirst / 8, weights_[n], values + Own::KeyTile::Step(n * 16, kFirst));
        }
      }
    });
  }

  __device__ __forceinline__ void FinishSums(int stage) {
    WaitForWarpgroupMmas<0>();
    Pin(softmax_.sums);
    Pin(weights_);
    shared_.barriers.drained[stage].ArriveAsWarp();
  }

  Own& shared_;
  int index_;
  RingPlace at_;
  RunningSoftmax<kWidth> softmax_;
  float scores_[kKeys / 8][4] = {};
  uint32_t weights_[kKeys / 16][4];
};

template <typename T, int kWidth>
__global__ void __launch_bounds__((1 + kConsumers) * kWarpgroupThreads, 1)
    WarpgroupAttentionKernel(const __grid_constant__ AttentionCall call, const RowRange* chunks,
                             SplitWorkspace workspace) {
  if constexpr (kHasWgmma) {
    extern __shared__ __align__(1024) std::byte memory[];
    auto& shared = *reinterpret_cast<Shared<T, kWidth>*>(memory);
    FollowLastKernel();
    const Queries queries(call, chunks);
    if (threadIdx.x < Shared<T, kWidth>::kStages) {
      shared.barriers.filled[threadIdx.x].Init(kWarpgroupThreads);
      shared.barriers.drained[threadIdx.x].Init(4 * kConsumers);
    }
    const VisibleKeys keys = OwnKeys(queries);
    if (__syncthreads_or(queries.Has(0) && keys.first <= keys.last) == 0) return;
    if (const int warpgroup = WarpgroupIndex(); warpgroup == 0) {
      GiveUpRegisters<72>();
      Produce(call, queries, shared);
    } else {
      TakeRegisters<216>();
      Consumer<T, kWidth>(shared, warpgroup - 1).Run(call, queries, workspace);
    }
  } else {
    __trap();
  }
}

template <typename T, int kWidth>
void Launch(Stream& stream, const AttentionCall& call, const StepView& step, SplitWorkspace workspace) {
  dim3 grid = Queries::Grid(call.kv.shape, step);
  const size_t blocks = grid.x * grid.y;
  if (2 * static_cast<int>(blocks) <= stream.card().multiprocessors) {
    const int last_key =
        std::ranges::max(step.host_rows.subspan(step.generated_rows), {}, &TokenRow::last_key).last_key;
    const int segments = last_key / kSegmentKeys + 1;
    if (blocks * segments * SoftmaxFloats(kWidth) * kConsumerThreads <= workspace.partials.size() &&
        blocks * kConsumerThreads / kWarpSize <= workspace.counters.size()) {
      grid.z = segments;
    }
  }
  stream.Launch(WarpgroupAttentionKernel<T, kWidth>,
                {grid, (1 + kConsumers) * kWarpgroupThreads, sizeof(Shared<T, kWidth>)}, call, step.prompt_chunks,
                workspace);
}

}  // namespace

void WarpgroupAttention(Stream& stream, const AttentionCall& call, const StepView& step, SplitWorkspace workspace) {
  const int head_dim = call.kv.shape.head_dim;
  WithHalfType(call.queries.dtype, [&]<typename T>(T) {
    if (head_dim <= 64) return Launch<T, 64>(stream, call, step, workspace);
    if (head_dim <= 80) return Launch<T, 80>(stream, call, step, workspace);  // Most vision towers have heads of 72.
    head_dim <= 128 ? Launch<T, 128>(stream, call, step, workspace) : Launch<T, 256>(stream, call, step, workspace);
  });
}

}  // namespace rote::cuda
