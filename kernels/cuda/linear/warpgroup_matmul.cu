#include <algorithm>

#include "kernels/cuda/linear/epilogues.cuh"
#include "kernels/cuda/linear/matmuls.cuh"
#include "kernels/cuda/linear/packed_piece.cuh"
#include "kernels/cuda/runtime/bulk_copy.cuh"
#include "kernels/cuda/runtime/warpgroup.cuh"

// For cards without wgmma the kernel is empty, which leaves its helpers unused.
#pragma nv_diag_suppress declared_but_not_referenced

// A persistent, warp-specialised matmul of one segment. A task is two slabs by kTokens tokens, and a block takes every
// gridDim.x-th. The first warpgroup fills a ring of pipeline stages by TMA. A stage is one piece: two panels of the
// tokens, and then the slabs. Each other warpgroup decodes its slab into wgmma's operand in registers, half a piece
// while the tensor cores multiply the half before.
namespace rote::cuda {
namespace {

constexpr int kSlabs = 2;
constexpr int kTaskTiles = kSlabs * kSlabTiles;
constexpr int kPanelSteps = kPieceSteps / 2;

struct Job {
  CUtensorMap token_panels;
  WeightView weight;
  Segment segment;
  ExpertRuns experts;
  int token_count;
  int token_groups;  // Or runs of experts.
  int stages;

  __host__ __device__ int tile_groups() const { return CeilDiv(segment.tiles, kTaskTiles); }
  __host__ __device__ int tasks() const { return token_groups * tile_groups(); }
  // Only the first segment's kernel waits for the tokens. The others run beside it.
  __device__ void WaitForTokens() const {
    if (segment.first_tile == 0) WaitForLastKernel();
  }
};

constexpr int StageBytes(int tokens, int piece_bytes) {
  return RoundUp(tokens * kRowPieceBytes + kTaskTiles * piece_bytes, 1024);
}

struct Task {
  int first_tile;    // As the epilogue counts them in the segment.
  int expert_start;  // The tiles that are stored before its expert's.
  RowRange tokens;   // None if there is no such task, nor any later one.
};

// Tasks that run at the same time share a few groups of tokens, which so stay in the L2 cache.
template <int kTokens>
__device__ Task FindTask(const Job& job, int index) {
  if (index >= job.tasks()) return {};
  if (job.experts.count > 0) {
    const ExpertRun run = job.experts.runs[index / job.tile_groups()];
    return {index % job.tile_groups() * kTaskTiles, run.expert * job.segment.tiles, run.places};
  }
  constexpr int kGroupsAtOnce = 8;
  const int first = index / (kGroupsAtOnce * job.tile_groups()) * kGroupsAtOnce;
  const int count = min(kGroupsAtOnce, job.token_groups - first);
  index -= first * job.tile_groups();
  const int first_token = (first + index % count) * kTokens;
  return {index / count * kTaskTiles, 0, {first_token, job.token_count - first_token}};
}

// Calls `function` with each of the block's tasks. The next is looked up meanwhile.
template <int kTokens, typename Function>
__device__ __forceinline__ void ForEachTask(const Job& job, const Function& function) {
  int index = blockIdx.x;
  for (Task task = FindTask<kTokens>(job, index); task.tokens.count > 0;) {
    const Task next = FindTask<kTokens>(job, index += gridDim.x);
    function(task);
    task = next;
  }
}

// One thread of each of four warps calls this, for one of a stage's four copies.
template <int kTokens, int kPieceBytes>
__device__ __forceinline__ void Produce(const Job& job, RingBarriers& barriers, std::byte* ring) {
  constexpr int kTokenPanelBytes = kTokens * kPanelBytes;
  constexpr int kSlabBytes = kSlabTiles * kPieceBytes;
  const bool copies_tokens = threadIdx.x / kWarpSize < 2;
  const int half = threadIdx.x / kWarpSize % 2;
  if (copies_tokens) job.WaitForTokens();
  const uint64_t policy =
      CachePolicy(/*is_last_use=*/!copies_tokens && (job.experts.count > 0 ? kTokens == 32 : job.token_groups == 1));
  RingPlace at;
  ForEachTask<kTokens>(job, [&](const Task& task) {
    const int tile = min(task.first_tile + half * kSlabTiles, job.segment.tiles - 1);
    const int slab = (task.expert_start + tile) / kSlabTiles;
    const std::byte* pieces = job.segment.data + int64_t{slab} * job.weight.pieces * kSlabBytes;
    for (int piece = 0; piece < job.weight.pieces; ++piece, at.Advance(job.stages)) {
      if (at.lap > 0) barriers.drained[at.stage].Wait(at.lap - 1);
      PhaseBarrier& filled = barriers.filled[at.stage];
      std::byte* stage = ring + at.stage * StageBytes(kTokens, kPieceBytes);
      filled.ArriveExpecting(copies_tokens ? kTokenPanelBytes : kSlabBytes);
      if (copies_tokens) {
        BulkCopyPanel(stage + half * kTokenPanelBytes, job.token_panels, task.tokens.first, 2 * piece + half, filled,
                      policy);
      } else {
        BulkCopy(stage + 2 * kTokenPanelBytes + half * kSlabBytes, pieces + piece * kSlabBytes, kSlabBytes, filled,
                 policy);
      }
    }
  });
}

template <int kTokens, int kLayout>
class Consumer {
 public:
  __device__ Consumer(const Job& job, RingBarriers& barriers, std::byte* ring)
      : job_(job),
        barriers_(*reinterpret_cast<RingBarriers*>(Opaque(reinterpret_cast<std::byte*>(&barriers)))),
        ring_(Opaque(ring)),
        pieces_(Opaque(ring + kTokens * kRowPieceBytes + warp() * Piece::kBytes)) {}

  __device__ __forceinline__ void Run(const AnyEpilogue<__nv_bfloat16>& any_epilogue) {
    ForEachTask<kTokens>(job_, [&](const Task& task) {
      Sums totals = {};
#pragma unroll 1
      for (int slice = 0; slice < job_.weight.slices; ++slice) {
        AddSlice(job_.weight.FirstPiece(slice + 1) - job_.weight.FirstPiece(slice), totals);
      }
      const int tile = task.first_tile + warp();
      if (tile >= job_.segment.tiles) return;
      const int pair = (job_.segment.first_tile + tile) * kTilePairs + Lane() / 4;
      const int first_token = task.tokens.first + Lane() % 4 * 2;
      any_epilogue.template Visit</*kMayRotate=*/false>([&](const auto& epilogue) {
        const auto each_token = [&](const auto& finish) {
#pragma unroll
          for (int i = 0; i < kTokens / 4; ++i) {
            const int later = i / 2 * 8 + i % 2;
            finish(later, {totals[i / 2][i % 2] * kPackedUnit, totals[i / 2][i % 2 + 2] * kPackedUnit},
                   later < task.tokens.count - Lane() % 4 * 2);
          }
        };
        epilogue.FinishTokens(first_token, pair, each_token, task.expert_start * kTileRows);
      });
    });
  }

 private:
  using Sums = float[kTokens / 8][4];
  using Piece = PackedTilePiece<kLayout>;

  __device__ static int warp() { return (threadIdx.x - kWarpgroupThreads) / kWarpSize; }
  __device__ int stage_start() const { return at_.stage * StageBytes(kTokens, Piece::kBytes); }

  __device__ __forceinline__ Piece WaitForPiece() const {
    barriers_.filled[at_.stage].Wait(at_.lap);
    return {pieces_ + stage_start(), Lane()};
  }

  __device__ __forceinline__ void AddSlice(int pieces, Sums& totals) {
    uint32_t operands[2][kPanelSteps][4];
    Sums sums = {};
    Pin(sums);
    int last_stage = -1;
    Piece piece = WaitForPiece();
#pragma unroll 1
    for (; pieces > 0; --pieces) {
      const uint64_t tokens = SwizzledOperand(SharedAddress(ring_ + stage_start()));
      const int this_stage = at_.stage;
      at_.Advance(job_.stages);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
#pragma unroll
        for (int i = 0; i < kPanelSteps; ++i)
          piece.Decode(half * kPanelSteps + i, job_.segment.levels, operands[half][i]);
        Pin(operands[half]);
        if (half == 1 && pieces > 1) piece = WaitForPiece();
        StartWarpgroupMmas([&] {
#pragma unroll
          for (int i = 0; i < kPanelSteps; ++i) {
            const int start = half * kTokens * kPanelBytes + i * kStepBytes;
            StartWarpgroupMma<__nv_bfloat16, kTokens>(sums, operands[half][i], tokens + start / 16);
          }
        });
        WaitForWarpgroupMmas<1>();
        if (half == 0 && last_stage >= 0) barriers_.drained[last_stage].ArriveAsWarp();
      }
      last_stage = this_stage;
    }
    WaitForWarpgroupMmas<0>();
    Pin(sums);
    barriers_.drained[last_stage].ArriveAsWarp();
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) totals[i / 4][i % 4] += sums[i / 4][i % 4];
  }

  const Job& job_;
  RingBarriers& barriers_;
  const std::byte* ring_;
  const std::byte* pieces_;  // The warp's, in the first stage.
  RingPlace at_;
};

template <int kTokens, int kLayout>
__global__ void __launch_bounds__((1 + kSlabs) * kWarpgroupThreads, 1)
    WarpgroupKernel(const __grid_constant__ Job job, const __grid_constant__ AnyEpilogue<__nv_bfloat16> epilogue) {
  if constexpr (kHasWgmma) {
    extern __shared__ __align__(1024) std::byte ring[];
    RingBarriers& barriers =
        *reinterpret_cast<RingBarriers*>(ring + job.stages * StageBytes(kTokens, PackedTilePiece<kLayout>::kBytes));
    if (static_cast<int>(threadIdx.x) < job.stages) {
      barriers.filled[threadIdx.x].Init(kWarpgroupThreads / kWarpSize);
      barriers.drained[threadIdx.x].Init(kTaskTiles);
    }
    __syncthreads();
    if (WarpgroupIndex() == 0) {
      GiveUpRegisters<40>();
      if (Lane() == 0) Produce<kTokens, PackedTilePiece<kLayout>::kBytes>(job, barriers, ring);
    } else {
      TakeRegisters<232>();
      job.WaitForTokens();
      LetNextKernelStart();
      Consumer<kTokens, kLayout>(job, barriers, ring).Run(epilogue);
      WaitForLastKernel();  // The kernel after the last segment's needs them all to have ended.
    }
  } else {
    __trap();
  }
}

template <int kLayout = 0>
auto KernelFor(int tokens, int layout) {
  if constexpr (kLayout + 1 < kPackedLayoutCount) {
    if (layout != kLayout) return KernelFor<kLayout + 1>(tokens, layout);
  }
  return tokens == 128  ? WarpgroupKernel<128, kLayout>
         : tokens == 64 ? WarpgroupKernel<64, kLayout>
                        : WarpgroupKernel<32, kLayout>;
}

}  // namespace

void WarpgroupMatmul(Stream& stream, const Tokens& tokens, const WeightView& weight, const LinearTargets& targets) {
  const Card& card = stream.card();
  const bool has_experts = tokens.experts.count > 0;
  const auto token_groups = [&](int size) { return has_experts ? tokens.experts.count : CeilDiv(tokens.count, size); };
  // Each segment after the first may have a block that is not fully used.
  const auto turns = [&](int size) {
    return CeilDiv(token_groups(size) * weight.CountGroups(kTaskTiles),
                   std::max(card.multiprocessors - (weight.segment_count - 1), 1));
  };
  constexpr int kDecodingCost = 40;  // In tokens.
  const auto cost = [&](int size) { return turns(size) * (size + kDecodingCost); };
  const int size = has_experts ? std::max(tokens.experts.most_places, 32) : std::ranges::min({128, 64, 32}, {}, cost);
  Job job{.token_panels = MapPanels(tokens.data, tokens.count, sizeof(__nv_bfloat16) * weight.cols, size),
          .weight = weight,
          .experts = tokens.experts,
          .token_count = tokens.count,
          .token_groups = token_groups(size)};
  for (const Segment& segment : weight.used_segments()) {
    const int stage_bytes = StageBytes(size, segment.piece_bytes);
    job.segment = segment;
    job.stages =
        std::min(RingBarriers::kMostStages,
                 (card.max_shared_bytes - kStaticSharedBytes - static_cast<int>(sizeof(RingBarriers))) / stage_bytes);
    const int blocks = has_experts ? card.multiprocessors : CeilDiv(job.tasks(), turns(size));
    const LaunchShape shape{dim3(blocks), (1 + kSlabs) * kWarpgroupThreads,
                            job.stages * stage_bytes + sizeof(RingBarriers)};
    stream.Launch(KernelFor(size, segment.layout), shape, job, {targets, weight.pairs});
  }
}

}  // namespace rote::cuda
