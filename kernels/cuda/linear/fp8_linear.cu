#include <algorithm>
#include <bit>

#include "kernels/cuda/linear/bulk_copy.cuh"
#include "kernels/cuda/linear/epilogues.cuh"
#include "kernels/cuda/linear/fp8.cuh"
#include "kernels/cuda/linear/fp8_rounding.cuh"
#include "kernels/cuda/linear/staged_input.cuh"
#include "kernels/cuda/runtime/warpgroup.cuh"

// For cards without wgmma the kernel is empty, which leaves its helpers unused.
#pragma nv_diag_suppress declared_but_not_referenced

// A persistent, warp-specialised matmul. Here an input row is a "token", and "row" means a weight's. The first
// warpgroup fills a ring of pipeline stages by TMA. Each other one multiplies two slabs of rows, as wgmma's operand in
// registers, by the tile's tokens. Lane (g, t) of its warp w sums pair 8w + g for tokens 2t and 2t + 1 of every eight.
namespace rote::cuda {
namespace {

constexpr int kWarpgroupThreads = 4 * kWarpSize;
constexpr int kSlabBytes = kSlabRows * kPanelBytes;
constexpr int kPanelSteps = 4;
constexpr int kFewestStages = 4;  // Where there is room.
constexpr int kMaxStages = 12;
constexpr int kMostTokens = 128;
constexpr int kRawPadding = 256;  // wgmma reads on, for the seven tokens that are not there.

// A stage holds `depth` panels. Each is that of the tokens, unless they are raw, and then those of the slabs.
struct Job {
  Fp8Matrix weight;
  CUtensorMap token_panels;
  Fp8Rows input;
  FusedInput raw;  // One token, which each block rounds into the memory after the ring; or no data.
  int warpgroups;  // That multiply.
  int panels;      // In a row.
  int depth;
  int stages;
  int token_tiles;
  int tiles;
  int token_bytes;  // In a panel.

  __host__ __device__ bool is_raw() const { return token_bytes == 0; }
  __host__ __device__ int panel_bytes() const { return token_bytes + 2 * warpgroups * kSlabBytes; }
  __host__ __device__ int stage_bytes() const { return depth * panel_bytes(); }
  __host__ __device__ int raw_code_bytes() const { return panels * kPanelBytes + kRawPadding; }
  __device__ int FirstPair(int tile, int warpgroup) const {
    return (tile / token_tiles * warpgroups + warpgroup) * kSlabRows;
  }
};

struct Barriers {
  PhaseBarrier filled[kMaxStages];
  PhaseBarrier drained[kMaxStages];
};

// A place in a block's work, which is every gridDim.x-th tile, and in the ring.
struct Cursor {
  int tile = blockIdx.x;
  int panel = 0;
  int stage = 0;
  int lap = 0;

  __device__ int count(const Job& job) const { return min(job.depth, job.panels - panel); }

  // Returns whether it is still in the same tile.
  __device__ bool Advance(const Job& job) {
    if (++stage == job.stages) stage = 0, ++lap;
    panel += job.depth;
    if (panel < job.panels) return true;
    panel = 0;
    tile += gridDim.x;
    return false;
  }
};

// The first rows of the two slabs that hold 32 pairs.
template <typename Epilogue>
__device__ int2 SlabsOf(const Epilogue& epilogue, int first_pair) {
  return {epilogue.Columns(first_pair).x, epilogue.Columns(first_pair + kSlabRows - 1).y - (kSlabRows - 1)};
}

// Starting a stage's copies takes one thread longer than memory takes to fill it. So one thread of each of the four
// warps does that, for every fourth stage of the ring.
template <int kTokens, typename Epilogue>
class Producer {
 public:
  __device__ Producer(const Job& job, const Epilogue& epilogue, Barriers& barriers, std::byte* ring)
      : job_(job), epilogue_(epilogue), barriers_(barriers), ring_(ring) {}

  // Fills the ring with weights, which do not depend on the last kernel.
  __device__ __forceinline__ void Lead() {
    for (Cursor at; at.lap == 0 && at.tile < job_.tiles; at.Advance(job_)) {
      if (at.panel == 0) StartTile(at.tile);
      if (Owns(at)) CopyWeights(at);
    }
  }

  __device__ __forceinline__ void Run() {
    for (Cursor at; at.tile < job_.tiles; at.Advance(job_)) {
      if (at.panel == 0) StartTile(at.tile);
      if (!Owns(at)) continue;
      if (at.lap > 0) {
        barriers_.drained[at.stage].Wait(at.lap - 1);
        CopyWeights(at);
      }
      if (!job_.is_raw()) CopyTokens(at);
    }
  }

 private:
  __device__ static bool Owns(const Cursor& at) { return at.stage % 4 == static_cast<int>(threadIdx.x / kWarpSize); }

  __device__ __forceinline__ void StartTile(int tile) {
    first_token_ = tile % job_.token_tiles * kTokens;
    first_slabs_ = SlabsOf(epilogue_, job_.FirstPair(tile, 0));
    if (job_.warpgroups > 1) second_slabs_ = SlabsOf(epilogue_, job_.FirstPair(tile, 1));
  }

  __device__ __forceinline__ void CopyWeights(const Cursor& at) const {
    PhaseBarrier& filled = barriers_.filled[at.stage];
    filled.ArriveExpecting(at.count(job_) * 2 * job_.warpgroups * kSlabBytes);
    const uint64_t policy = CachePolicy(/*is_last_use=*/job_.token_tiles == 1);
    std::byte* to = ring_ + at.stage * job_.stage_bytes() + job_.token_bytes;
    for (int panel = at.panel; panel < at.panel + at.count(job_); ++panel, to += job_.panel_bytes()) {
      const auto copy = [&](int slab, int row) {
        BulkCopyPanel(to + slab * kSlabBytes, job_.weight.slabs, row, panel, filled, policy);
      };
      copy(0, first_slabs_.x);
      copy(1, first_slabs_.y);
      if (job_.warpgroups == 1) continue;
      copy(2, second_slabs_.x);
      copy(3, second_slabs_.y);
    }
  }

  __device__ __forceinline__ void CopyTokens(const Cursor& at) const {
    PhaseBarrier& filled = barriers_.filled[at.stage];
    filled.ArriveExpecting(at.count(job_) * job_.token_bytes);
    std::byte* to = ring_ + at.stage * job_.stage_bytes();
    for (int panel = at.panel; panel < at.panel + at.count(job_); ++panel, to += job_.panel_bytes()) {
      BulkCopyPanel(to, job_.token_panels, first_token_, panel, filled, CachePolicy(/*is_last_use=*/false));
    }
  }

  const Job& job_;
  const Epilogue& epilogue_;
  Barriers& barriers_;
  std::byte* ring_;
  int first_token_ = 0;
  int2 first_slabs_ = {};
  int2 second_slabs_ = {};
};

template <int kTokens, bool kBlocks, typename Epilogue>
class Consumer {
 public:
  __device__ Consumer(const Job& job, const Epilogue& epilogue, Barriers& barriers, const std::byte* ring)
      : job_(job), epilogue_(epilogue), barriers_(barriers), ring_(ring) {}

  // Reads only what no kernel writes.
  __device__ __forceinline__ void StartTile() {
    const int warpgroup = threadIdx.x / kWarpgroupThreads - 1;
    const int first_pair = job_.FirstPair(at_.tile, warpgroup);
    const int warp_pair = first_pair + threadIdx.x / kWarpSize % 4 * 8;
    pair_ = warp_pair + lane() / 4;
    first_token_ = at_.tile % job_.token_tiles * kTokens + lane() % 4 * 2;
    token_end_ = 2 * warp_pair < job_.weight.rows ? job_.input.count : 0;

    // For ldmatrix, lanes 0-7 and 16-23 point at the first rows of the warp's pairs, and the others at the second.
    const int2 slabs = SlabsOf(epilogue_, first_pair);
    const int2 pointed = epilogue_.Columns(warp_pair + lane() % 8);
    const int row = lane() / 8 % 2 == 0 ? pointed.x : pointed.y;
    loaded_row_ = 2 * warpgroup * kSlabRows + (row - slabs.x < kSlabRows ? row - slabs.x : kSlabRows + row - slabs.y);

    const int2 rows = epilogue_.Columns(pair_);
    const auto scales_of = [&](int of_row) {
      return job_.weight.scales + min(of_row, job_.weight.rows - 1) * (kBlocks ? job_.panels : 1);
    };
    scales_[0] = scales_of(rows.x);
    scales_[1] = scales_of(rows.y);
    if constexpr (!kBlocks) row_scales_ = {*scales_[0], *scales_[1]};
    if constexpr (kTokens == 8) Prepare(0);
  }

  // After StartTile.
  __device__ __forceinline__ void Run(float raw_scale) {
    while (true) {
      Multiply();
      FinishTile(raw_scale);
      if (at_.tile >= job_.tiles) return;
      StartTile();
    }
  }

 private:
  using Sums = float[kTokens / 8][4];
  // Of a lane's tokens, so many overlap their loads in the epilogue.
  static constexpr int kTokensAtOnce = kTokens / 4 < 8 ? kTokens / 4 : 8;

  __device__ static int lane() { return threadIdx.x % kWarpSize; }
  __device__ int Token(int i) const { return first_token_ + i / 2 * 8 + i % 2; }

  __device__ float2 BlockScales(int panel) const { return {__ldg(scales_[0] + panel), __ldg(scales_[1] + panel)}; }

  __device__ __forceinline__ void Multiply() {
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) sums_[i / 4][i % 4] = 0;
    Pin(sums_);
    const std::byte* raw = ring_ + job_.stages * job_.stage_bytes();
    float2 next_scale = kBlocks ? BlockScales(0) : float2{};
    do {
      const std::byte* stored = ring_ + at_.stage * job_.stage_bytes();
      barriers_.filled[at_.stage].Wait(at_.lap);
#pragma unroll 1
      for (int panel = at_.panel; panel < at_.panel + at_.count(job_); ++panel, stored += job_.panel_bytes()) {
        const uint64_t tokens = kTokens == 8 && job_.is_raw() ? OneRowOperand(SharedAddress(raw + panel * kPanelBytes))
                                                              : SwizzledOperand(SharedAddress(stored));
        if constexpr (kBlocks) {
          const float2 scale = next_scale;
          next_scale = BlockScales(min(panel + 1, job_.panels - 1));
          Sums block = {};
          MultiplyPanel<false>(block, stored + job_.token_bytes, tokens);
          Pin(block);
#pragma unroll
          for (int i = 0; i < kTokens / 2; ++i) {
            sums_[i / 4][i % 4] = fmaf(block[i / 4][i % 4], i % 4 < 2 ? scale.x : scale.y, sums_[i / 4][i % 4]);
          }
        } else {
          MultiplyPanel<true>(sums_, stored + job_.token_bytes, tokens);
        }
      }
      barriers_.drained[at_.stage].Arrive();
    } while (at_.Advance(job_));
    Pin(sums_);
  }

  template <bool kAdds>
  __device__ __forceinline__ void MultiplyPanel(Sums& sums, const std::byte* slabs, uint64_t tokens) const {
    uint32_t weights[kPanelSteps][4];
#pragma unroll
    for (int step = 0; step < kPanelSteps; ++step) {
      LoadMatrices(weights[step], slabs + SwizzledChunk(loaded_row_, 2 * step + lane() / 16));
    }
    Pin(weights);
    StartWarpgroupMmas([&] {
      StartWarpgroupMma<__nv_fp8_e4m3, kTokens, kAdds>(sums, weights[0], tokens);
#pragma unroll
      for (int step = 1; step < kPanelSteps; ++step) {
        StartWarpgroupMma<__nv_fp8_e4m3, kTokens>(sums, weights[step], tokens + 2 * step);
      }
    });
    WaitForWarpgroupMmas<0>();
  }

  __device__ __forceinline__ void Prepare(int first) {
#pragma unroll
    for (int i = 0; i < kTokensAtOnce; ++i) {
      if (Token(first + i) < token_end_) prepared_[i] = epilogue_.Prepare(Token(first + i), pair_);
    }
  }

  // In cuBLAS's order, and never fused with what the epilogue adds.
  __device__ static float Scaled(float sum, float of_row, float of_token) { return __fmul_rn(sum * of_row, of_token); }

  __device__ __forceinline__ void FinishTile(float raw_scale) {
#pragma unroll
    for (int first = 0; first < kTokens / 4; first += kTokensAtOnce) {
      if constexpr (kTokens > 8) Prepare(first);
      float token_scales[kTokensAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kTokensAtOnce; ++i) {
        if (Token(first + i) >= token_end_) continue;
        token_scales[i] = kTokens == 8 && job_.is_raw() ? raw_scale : job_.input.scales[Token(first + i)];
        epilogue_.Fetch(prepared_[i]);
      }
#pragma unroll
      for (int i = 0; i < kTokensAtOnce; ++i) {
        if (Token(first + i) >= token_end_) continue;
        const float* sums = &sums_[(first + i) / 2][i % 2];
        epilogue_.Finish(prepared_[i], {Scaled(sums[0], row_scales_.x, token_scales[i]),
                                        Scaled(sums[2], row_scales_.y, token_scales[i])});
      }
    }
  }

  const Job& job_;
  const Epilogue& epilogue_;
  Barriers& barriers_;
  const std::byte* ring_;
  Cursor at_;
  int pair_ = 0;
  int first_token_ = 0;
  int token_end_ = 0;   // 0 if the weight has none of the warp's rows.
  int loaded_row_ = 0;  // Among a panel's slabs.
  const float* scales_[2] = {};
  float2 row_scales_ = {1, 1};
  typename Epilogue::Prepared prepared_[kTokensAtOnce] = {};
  Sums sums_;
};

// With a whole block of kNormThreads. Returns the token's scale.
__device__ inline float StageRawToken(const Job& job, std::byte* codes) {
  for (int at = job.weight.cols + threadIdx.x * 16; at < job.raw_code_bytes(); at += kNormThreads * 16) {
    *reinterpret_cast<uint4*>(codes + at) = {};
  }
  auto* token = static_cast<__nv_bfloat16*>(job.raw.matrix.data);
  if (job.raw.norm.scale != nullptr) {
    token = reinterpret_cast<__nv_bfloat16*>(codes + job.raw_code_bytes());
    StageInput(job.raw, token);
  }
  const float scale = RoundRowToFp8(token, job.weight.cols, codes);
  PublishToTensorCores();
  __syncthreads();
  return scale;
}

// With few tokens the bound only limits the registers, so that the next kernel's block fits beside this one.
template <int kTokens, bool kBlocks, typename Epilogue>
__global__ void __launch_bounds__((kTokens <= 32 ? 4 : 3) * kWarpgroupThreads, 1)
    Fp8LinearKernel(const __grid_constant__ Job job, const __grid_constant__ Epilogue epilogue) {
  if constexpr (kHasWgmma) {
    extern __shared__ __align__(1024) std::byte ring[];
    __shared__ Barriers barriers;
    LetNextKernelStart();
    if (static_cast<int>(threadIdx.x) < job.stages) {
      barriers.filled[threadIdx.x].Init(job.is_raw() ? 1 : 2);
      barriers.drained[threadIdx.x].Init(job.warpgroups * kWarpgroupThreads);
    }
    __syncthreads();

    // The shuffle shows the compiler that a warp does not diverge here, which wgmma needs.
    const bool consumes = __shfl_sync(kWholeWarp, static_cast<int>(threadIdx.x / kWarpgroupThreads), 0) > 0;
    const bool produces = !consumes && threadIdx.x % kWarpSize == 0;
    Producer<kTokens, Epilogue> producer(job, epilogue, barriers, ring);
    Consumer<kTokens, kBlocks, Epilogue> consumer(job, epilogue, barriers, ring);
    if (consumes) consumer.StartTile();
    if (produces) producer.Lead();
    __syncwarp();
    PrefetchNorm(job.raw);

    WaitForLastKernel();
    const float raw_scale =
        kTokens == 8 && job.is_raw() ? StageRawToken(job, ring + job.stages * job.stage_bytes()) : 1;
    if (consumes) consumer.Run(raw_scale);
    if (produces) producer.Run();
  } else {
    __trap();
  }
}

// Chooses the tile, so that most multiprocessors get one. Returns its tokens.
int PlanTiles(int multiprocessors, Job& job) {
  int tokens = std::clamp<int>(std::bit_ceil<unsigned>(job.input.count), 8, kMostTokens);
  job.warpgroups = tokens <= 32 ? 1 : 2;
  const auto count_tiles = [&] {
    job.token_tiles = CeilDiv(job.input.count, tokens);
    return job.tiles = job.token_tiles * CeilDiv(job.weight.rows, 2 * kSlabRows * job.warpgroups);
  };
  if (count_tiles() < multiprocessors * 2 / 3) job.warpgroups = 1;
  if (count_tiles() < multiprocessors * 2 / 3 && tokens > 32) tokens /= 2;
  count_tiles();
  return tokens;
}

LaunchShape PlanRing(const Stream& stream, int tokens, Job& job) {
  constexpr int kStaticBytes = 1024;    // The barriers, up to the ring's alignment.
  constexpr int kReservedBytes = 1024;  // What the driver adds to each block's shared memory.
  const int multiprocessors = stream.multiprocessors();
  // With few tokens, memory is the bound, and two blocks share a multiprocessor: of this kernel, or of two in a row.
  const bool shares = tokens <= 32;
  int room = (shares ? (stream.max_shared_bytes() - kReservedBytes) / 2 : stream.max_shared_bytes()) - kStaticBytes;
  if (shares && job.tiles < multiprocessors / 2) room = 150 << 10;  // Few blocks need deep rings.
  int raw_bytes = 0;
  if (job.is_raw()) raw_bytes = job.raw_code_bytes() + (job.raw.norm.scale != nullptr ? 2 * job.weight.cols : 0);
  room -= raw_bytes;

  const int turns = CeilDiv(job.tiles, (shares ? 2 : 1) * multiprocessors);
  job.depth = std::clamp(room / kFewestStages / job.panel_bytes(), 1, job.panels);
  job.stages = std::min({room / job.stage_bytes(), kMaxStages, turns * CeilDiv(job.panels, job.depth)});
  return {dim3(CeilDiv(job.tiles, turns)), (1 + job.warpgroups) * kWarpgroupThreads,
          static_cast<size_t>(job.stages * job.stage_bytes() + raw_bytes)};
}

template <typename Epilogue, int kTokens = kMostTokens>
auto KernelFor(int tokens, bool has_blocks) {
  if constexpr (kTokens > 8) {
    if (tokens < kTokens) return KernelFor<Epilogue, kTokens / 2>(tokens, has_blocks);
  }
  return has_blocks ? Fp8LinearKernel<kTokens, true, Epilogue> : Fp8LinearKernel<kTokens, false, Epilogue>;
}

void Launch(Stream& stream, Job job, const LinearTargets& targets) {
  const int tokens = PlanTiles(stream.multiprocessors(), job);
  job.panels = CeilDiv(job.weight.cols, kPanelBytes);
  if (job.input.codes != nullptr) {
    job.token_panels = MapPanels(job.input.codes, job.input.count, job.weight.cols, tokens);
    job.token_bytes = tokens * kPanelBytes;
  }
  const LaunchShape shape = PlanRing(stream, tokens, job);
  WithEpilogue<__nv_bfloat16>(targets, [&]<typename Epilogue>(const Epilogue& epilogue) {
    stream.Launch(KernelFor<Epilogue>(tokens, job.weight.has_blocks), shape, job, epilogue);
  });
}

}  // namespace

bool SuitsRawFp8Input(int rows, int inputs) {
  constexpr int kMaxInputs = 20 * 1024;  // Which leaves room for a ring.
  return rows == 1 && inputs <= kMaxInputs;
}

bool SuitsFp8Rope(int rows, int head_dim) {
  constexpr int kMaxRows = 32;  // With more, finding each one's place costs more than a kernel of its own.
  return rows <= kMaxRows && (head_dim % (2 * kSlabRows) == 0 || 2 * kSlabRows % head_dim == 0);
}

void Fp8Linear(Stream& stream, const FusedInput& raw, const Fp8Matrix& weight, const LinearTargets& targets) {
  Launch(stream, {.weight = weight, .input = {.count = 1}, .raw = raw}, targets);
}

void Fp8Linear(Stream& stream, const Fp8Rows& input, const Fp8Matrix& weight, const LinearTargets& targets) {
  Launch(stream, {.weight = weight, .input = input}, targets);
}

}  // namespace rote::cuda
