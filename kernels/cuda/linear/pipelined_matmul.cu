#include <algorithm>
#include <bit>
#include <optional>

#include "kernels/cuda/linear/async_ring.cuh"
#include "kernels/cuda/linear/bulk_ring.cuh"
#include "kernels/cuda/linear/epilogues.cuh"
#include "kernels/cuda/linear/raw_token.cuh"

namespace rote::cuda {
namespace {

constexpr int kMostWarps = 16;
constexpr int kMostSlices = 4;
constexpr int kMostTokens = 64;

// As many as the registers allow. With 8 tokens, two blocks share a multiprocessor's.
constexpr int MostWarps(int tokens) { return tokens == kMostTokens ? 12 : kMostWarps; }

// The teams, which pipelined_job.cuh describes, multiply. Then their sums meet in shared memory, and all threads run
// the epilogue. Grid: (groups of tokens or runs of experts, groups of tiles).
template <typename Ring, typename Storage, int kTokens>
__global__ void __launch_bounds__(MostWarps(kTokens) * kWarpSize, kTokens == 8 ? 2 : 1)
    PipelinedKernel(const __grid_constant__ PipelinedJob job,
                    const __grid_constant__ AnyEpilogue<typename Storage::Output> any_epilogue) {
  constexpr bool kIsFp8 = sizeof(typename Storage::Token) == 1;
  extern __shared__ __align__(1024) std::byte shared[];
  if (!job.holds_next_back) LetNextKernelStart();
  const WarpWork<kTokens> work(job, shared);
  if (work.tokens.count == 0) return;  // The first run is never empty, so a block waits for the last kernel.
  Ring::template Lead<Storage>(work);
  PrefetchNorm(job.tokens, job.weight.cols);

  // An item is a token and a pair.
  const int first_pair = (work.group.segment.first_tile + work.group.first) * kTilePairs;
  const int pairs = work.group.count * kTilePairs;
  const int items = work.tokens.count * pairs;
  const auto prepare = [&](const auto& epilogue, int item) {
    return epilogue.Prepare(work.tokens.first + item / pairs, first_pair + item % pairs,
                            (work.first_stored_tile - work.group.first) * kTileRows);
  };
  auto* early_items = reinterpret_cast<PreparedPair*>(shared + job.early_start);
  if (static_cast<int>(threadIdx.x) < min(items, job.early_items)) {
    any_epilogue.Visit([&](const auto& epilogue) { early_items[threadIdx.x] = prepare(epilogue, threadIdx.x); });
  }

  if (!job.runs_beside_last) WaitForLastKernel();
  LetNextKernelStart();
  if constexpr (!kIsFp8) {
    if (work.is_raw()) {
      auto* values = reinterpret_cast<typename Storage::Token*>(work.raw_token());
      const int padding = job.weight.cols + threadIdx.x;
      if (padding < job.weight.pieces * kPieceColumns) values[padding] = 0.0F;
      NormaliseRawToken(job.tokens, job.weight.cols, values);
    }
  }
  float totals[kTokens / 8][4] = {};
  Ring::template Run<Storage>(work, totals);

  const auto sums_of = [&](int team, int token) {
    return reinterpret_cast<float2*>(shared) + (team * kTokens + token) * job.team_warps * kTilePairs;
  };
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kTokens / 4 && work.has_tile(); ++i) {
    float2* pair_sums = sums_of(work.team, i / 2 * 8 + Lane() % 4 * 2 + i % 2);
    pair_sums[work.member * kTilePairs + Lane() / 4] = {totals[i / 2][i % 2], totals[i / 2][i % 2 + 2]};
  }
  __syncthreads();
  any_epilogue.Visit([&](const auto& epilogue) {
#pragma unroll 1
    for (int item = threadIdx.x; item < items; item += blockDim.x) {
      const PreparedPair prepared = item < job.early_items ? early_items[item] : prepare(epilogue, item);
      const int token = item / pairs;
      float2 sums{};
#pragma unroll 4
      for (int team = 0; team < job.teams; ++team) {
        const float2 of_team = sums_of(team, token)[item % pairs];
        sums = {sums.x + of_team.x, sums.y + of_team.y};
      }
      const float unit = kIsFp8 ? job.tokens.scales[work.first_input + token] : Storage::kUnit;
      epilogue.Finish(prepared, {sums.x * unit, sums.y * unit});
    }
  });
  if (job.runs_beside_last) WaitForLastKernel();
}

bool Adds(const LinearTargets& targets) {
  const auto* plain = std::get_if<PlainTargets>(&targets);
  return plain != nullptr && plain->add;
}

// Chooses a job's shape, for groups of `tokens`.
template <typename Ring>
class Planner {
 public:
  Planner(const Card& card, int tokens, const LinearTargets& targets, PipelinedJob& job)
      : card_(card),
        weight_(job.weight),
        job_(job),
        tokens_(tokens),
        token_groups_(has_experts() ? job.tokens.experts.count : CeilDiv(job.tokens.count, tokens)),
        tiles_each_(CeilDiv(weight_.CountGroups(1) * token_groups_, card.multiprocessors)) {
    job.teams = tiles_each_ >= kMostWarps / 2 || (has_experts() && tokens > 8) ? 1 : weight_.slices;
    job.token_rows = tokens > 8 ? tokens : std::min(tokens, job.tokens.count);
    job.token_bytes = job.tokens.is_raw ? 0 : job.token_rows * Ring::kTokenBytes;
    job.reads_once = has_experts() ? tokens == 8 : token_groups_ == 1;
    job.weights_lead = job.tokens.is_raw || card.starts_early;
    job.early_items = std::holds_alternative<QkvTargets>(targets) ? std::min(32 * job.tokens.count, 256) : 0;
    // Attention waits on memory's latency, which the weights of the kernel after its projection would lengthen.
    const bool follows_attention = Adds(targets) && weight_.cols <= 2 * weight_.rows;
    job.holds_next_back = follows_attention || job.tokens.company == Company::kFirst;
    const bool is_small = follows_attention || job.runs_beside_last;
    share_ = SharedBytes(is_small || (Adds(targets) && job.tokens.count == 1));
    // A long stream of weights needs a deep ring.
    if (!is_small && job.teams > 1 && FittingTiles(4) < tiles_each_) share_ = SharedBytes(/*is_minor=*/false);
  }

  // Nothing if the tokens leave too little shared memory for the tiles.
  std::optional<LaunchShape> Plan() {
    const int wanted = std::min(
        {tiles_each_, MostWarps(tokens_) / job_.teams - Ring::kProducers, has_experts() ? kMostWarps / 2 : kMostWarps});
    int most = std::min(wanted, FittingTiles(3));
    if (most < std::min(wanted, kMostWarps / 2)) most = std::min(wanted, FittingTiles(2));
    if (most < std::min(wanted, 2) && tokens_ > 8 && !has_experts()) {
      // One team is better than reading wide rows again for each smaller group of tokens.
      if (job_.teams == 1 || job_.slot_bytes < kTileRows * kRowStride) return std::nullopt;
      job_.teams = 1;
      return Plan();
    }
    job_.team_warps = CeilDiv(tiles_each_, CeilDiv(tiles_each_, std::max(most, 1)));
    PlanRing();

    const int sum_bytes = sizeof(float2) * job_.teams * job_.team_warps * tokens_ * kTilePairs;
    job_.barrier_start = std::max(job_.raw_start() + raw_bytes(), sum_bytes);
    job_.early_start = job_.barrier_start + barrier_bytes();
    const int warps = job_.teams * (job_.team_warps + Ring::kProducers);
    const int threads = std::max(warps * kWarpSize, job_.tokens.is_raw ? kNormThreads : 0);
    job_.early_items = std::min(job_.early_items, threads);
    const int groups = CutSegments();
    const int bytes = job_.early_start + early_bytes();
    return LaunchShape{
        dim3(token_groups_, groups), threads,
        static_cast<size_t>(groups < card_.multiprocessors || has_experts() ? bytes : std::max(bytes, share_))};
  }

 private:
  bool has_experts() const { return job_.tokens.experts.count > 0; }
  int raw_bytes() const { return job_.tokens.is_raw ? weight_.pieces * kRowPieceBytes : 0; }
  int barrier_bytes() const { return sizeof(RingBarriers) * job_.teams * Ring::kProducers; }
  int early_bytes() const { return sizeof(PreparedPair) * job_.early_items; }
  int ring_room() const { return (share_ - raw_bytes() - barrier_bytes() - early_bytes()) / job_.teams; }

  // Memory serves all multiprocessors alike, so one that got two of a kernel's blocks would be late. A kernel that
  // starts early so takes two thirds of each, beside which the next can have the last third.
  int SharedBytes(bool is_minor) const {
    const int whole = card_.max_shared_bytes;
    int bytes = whole;
    if (card_.starts_early && tokens_ <= 16)
      bytes = is_minor && tokens_ == 8 ? card_.SharedFraction(1, 3) : card_.SharedFraction(2, 3);
    if (has_experts() || (tiles_each_ > kMostWarps && tokens_ == 8))
      bytes = card_.SharedFraction(1, 2);  // Blocks come in waves, which should overlap.
    return (whole < 128 << 10 ? whole : bytes) - kStaticSharedBytes;
  }

  int FittingTiles(int stages) const {
    const int stage_bytes = ring_room() / stages / Ring::kStageAlignment * Ring::kStageAlignment;
    return (stage_bytes - job_.token_bytes) / job_.slot_bytes;
  }

  void PlanRing() {
    job_.stage_bytes = RoundUp(job_.token_bytes + job_.team_warps * job_.slot_bytes, Ring::kStageAlignment);
    const int useful = CeilDiv(weight_.pieces, job_.teams) + 1 - Ring::kProducers;
    int stages = Ring::kMostStages;
    while (stages > 2 && (stages * job_.stage_bytes > ring_room() || Ring::FewerStages(stages) >= useful)) {
      stages = Ring::FewerStages(stages);
    }
    job_.stages = stages;
    job_.ring_bytes = stages * job_.stage_bytes;
  }

  // Returns the number of groups. No multiprocessor is left empty, where the next kernel's blocks would gather.
  int CutSegments() {
    int groups = weight_.CountGroups(job_.team_warps);
    for (int i = 0; i < weight_.segment_count; ++i) {
      const int tiles = weight_.segments[i].tiles;
      const int fewest = CeilDiv(tiles, job_.team_warps);
      const int spare = token_groups_ == 1 ? RoundUp(groups, card_.multiprocessors) - groups : 0;
      job_.groups[i] = std::min(fewest + spare, tiles);
      groups += job_.groups[i] - fewest;
    }
    return groups;
  }

  const Card& card_;
  const WeightView& weight_;
  PipelinedJob& job_;
  int tokens_;
  int token_groups_;
  int tiles_each_;  // Of each multiprocessor.
  int share_;       // A block's dynamic shared memory.
};

template <typename Ring, typename Storage, int kTokens = kMostTokens>
void Launch(Stream& stream, PipelinedJob job, const LinearTargets& targets) {
  std::optional<LaunchShape> shape;
  const int count = job.tokens.experts.count > 0 ? job.tokens.experts.most_places : job.tokens.count;
  if (kTokens == 8 || count > kTokens / 2) shape = Planner<Ring>(stream.card(), kTokens, targets, job).Plan();
  if constexpr (kTokens > 8) {
    if (!shape) return Launch<Ring, Storage, kTokens / 2>(stream, job, targets);
  }
  if (Ring::kProducers > 0 && !job.tokens.is_raw) {
    const int row_bytes = sizeof(typename Storage::Token) * job.weight.cols;
    job.token_panels = MapPanels(job.tokens.data, job.tokens.count, row_bytes, job.token_rows);
  }
  stream.Launch(PipelinedKernel<Ring, Storage, kTokens>, *shape, job, {targets, job.weight.pairs});
  if (job.holds_next_back) stream.NoteThatLastWaitsFirst();
}

}  // namespace

int SlicesFor(const Card& card, int tiles, int pieces) {
  const int team_warps = CeilDiv(tiles, card.multiprocessors) + (card.is_hopper ? BulkRing::kProducers : 0);
  return std::bit_floor<unsigned>(std::clamp(kMostWarps / team_warps, 1, std::min(kMostSlices, pieces)));
}

void PipelinedMatmul(Stream& stream, const Tokens& tokens, const CudaWeight& weight, const LinearTargets& targets) {
  const bool is_packed = weight.storage == Storage::kPacked;
  const PipelinedJob job{.weight = weight.view,
                         .tokens = tokens,
                         .slot_bytes = is_packed ? weight.view.widest_piece_bytes() : kTileRows * kRowStride,
                         .runs_beside_last = tokens.company == Company::kSecond && stream.last_waits_first()};
  if (is_packed && stream.card().is_hopper) return Launch<BulkRing, PackedStorage, 32>(stream, job, targets);
  if (is_packed) return Launch<AsyncRing, PackedStorage>(stream, job, targets);
  if (weight.storage == Storage::kFp8) return Launch<AsyncRing, RowMajorStorage<__nv_fp8_e4m3>>(stream, job, targets);
  WithHalfType(weight.activations, [&]<typename T>(T) { Launch<AsyncRing, RowMajorStorage<T>>(stream, job, targets); });
}

}  // namespace rote::cuda
