#include <algorithm>
#include <bit>

#include "kernels/cuda/linear/epilogues.cuh"
#include "kernels/cuda/linear/fp8_rounding.cuh"
#include "kernels/cuda/linear/raw_token.cuh"
#include "kernels/cuda/runtime/bulk_copy.cuh"
#include "kernels/cuda/runtime/warpgroup.cuh"

// For cards without wgmma the kernel is empty, which leaves its helpers unused.
#pragma nv_diag_suppress declared_but_not_referenced

// A persistent, warp-specialised matmul. The first warpgroup fills a ring of pipeline stages by TMA. Each other one
// multiplies two bands of rows, as wgmma's operand in registers, by a task's tokens. Lane (g, t) of its warp w sums
// pair 8w + g for tokens 2t and 2t + 1 of every eight.
namespace rote::cuda {
namespace {

constexpr int kBandBytes = kFp8BandRows * kPanelBytes;
constexpr int kPanelSteps = 4;
constexpr int kFewestStages = 4;  // Where there is room.
constexpr int kFewTokens = 32;    // Memory bounds these. Only they take QkvTargets.
constexpr int kMostTokens = 128;
constexpr int kRawPadding = 256;  // wgmma reads on, for the seven tokens that are not there.

// A stage holds `depth` panels. Each is that of the tokens, unless they are raw, and then those of the bands.
struct Job {
  CUtensorMap bands;
  CUtensorMap token_panels;
  WeightView weight;
  Tokens input;    // Each block rounds a raw token into the memory after the ring.
  int warpgroups;  // That multiply.
  int panels;      // In a row.
  int depth;
  int stages;
  int token_groups;
  int tasks;
  int token_bytes;  // In a panel.

  __host__ __device__ bool is_raw() const { return token_bytes == 0; }
  __host__ __device__ int panel_bytes() const { return token_bytes + 2 * warpgroups * kBandBytes; }
  __host__ __device__ int stage_bytes() const { return depth * panel_bytes(); }
  __host__ __device__ int raw_code_bytes() const { return panels * kPanelBytes + kRawPadding; }
  __device__ int FirstPair(int task, int warpgroup) const {
    return (task / token_groups * warpgroups + warpgroup) * kFp8BandRows;
  }
};

// A place in a block's work, which is every gridDim.x-th task, and in the ring.
struct Cursor {
  int task = blockIdx.x;
  int panel = 0;
  int stage = 0;
  int lap = 0;

  __device__ int count(const Job& job) const { return min(job.depth, job.panels - panel); }

  // Returns whether it is still in the same task.
  __device__ bool Advance(const Job& job) {
    if (++stage == job.stages) stage = 0, ++lap;
    panel += job.depth;
    if (panel < job.panels) return true;
    panel = 0;
    task += gridDim.x;
    return false;
  }
};

// The first rows of the two bands that hold 32 pairs.
__device__ inline int2 BandsOf(RowPairs pairs, int first_pair) {
  const int first = pairs.Rows(first_pair).x;
  return {first, first + max(pairs.distance, kFp8BandRows)};
}

// Starting a stage's copies takes one thread longer than memory takes to fill it. So one thread of each of the four
// warps does that, for every fourth stage of the ring.
template <int kTokens>
class Producer {
 public:
  __device__ Producer(const Job& job, RingBarriers& barriers, std::byte* ring)
      : job_(job), barriers_(barriers), ring_(ring) {}

  // Fills the ring with weights, which do not depend on the last kernel.
  __device__ __forceinline__ void Lead() {
    for (Cursor at; at.lap == 0 && at.task < job_.tasks; at.Advance(job_)) {
      if (at.panel == 0) StartTask(at.task);
      if (Owns(at)) CopyWeights(at);
    }
  }

  __device__ __forceinline__ void Run() {
    for (Cursor at; at.task < job_.tasks; at.Advance(job_)) {
      if (at.panel == 0) StartTask(at.task);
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

  __device__ __forceinline__ void StartTask(int task) {
    first_token_ = task % job_.token_groups * kTokens;
    first_bands_ = BandsOf(job_.weight.pairs, job_.FirstPair(task, 0));
    if (job_.warpgroups > 1) second_bands_ = BandsOf(job_.weight.pairs, job_.FirstPair(task, 1));
  }

  __device__ __forceinline__ void CopyWeights(const Cursor& at) const {
    PhaseBarrier& filled = barriers_.filled[at.stage];
    filled.ArriveExpecting(at.count(job_) * 2 * job_.warpgroups * kBandBytes);
    const uint64_t policy = CachePolicy(/*is_last_use=*/job_.token_groups == 1);
    std::byte* to = ring_ + at.stage * job_.stage_bytes() + job_.token_bytes;
    for (int panel = at.panel; panel < at.panel + at.count(job_); ++panel, to += job_.panel_bytes()) {
      const auto copy = [&](int band, int row) {
        BulkCopyPanel(to + band * kBandBytes, job_.bands, row, panel, filled, policy);
      };
      copy(0, first_bands_.x);
      copy(1, first_bands_.y);
      if (job_.warpgroups == 1) continue;
      copy(2, second_bands_.x);
      copy(3, second_bands_.y);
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
  RingBarriers& barriers_;
  std::byte* ring_;
  int first_token_ = 0;
  int2 first_bands_ = {};
  int2 second_bands_ = {};
};

template <int kTokens, bool kBlocks, typename Epilogue>
class Consumer {
 public:
  __device__ Consumer(const Job& job, const Epilogue& epilogue, RingBarriers& barriers, const std::byte* ring)
      : job_(job), epilogue_(epilogue), barriers_(barriers), ring_(ring) {}

  // Reads only what no kernel writes.
  __device__ __forceinline__ void StartTask() {
    const int warpgroup = threadIdx.x / kWarpgroupThreads - 1;
    const int first_pair = job_.FirstPair(at_.task, warpgroup);
    const int warp_pair = first_pair + threadIdx.x / kWarpSize % 4 * 8;
    pair_ = warp_pair + Lane() / 4;
    first_token_ = at_.task % job_.token_groups * kTokens + Lane() % 4 * 2;
    token_end_ = 2 * warp_pair < job_.weight.rows ? job_.input.count : 0;

    // For ldmatrix, lanes 0-7 and 16-23 point at the first rows of the warp's pairs, and the others at the second.
    const int2 bands = BandsOf(job_.weight.pairs, first_pair);
    const int2 pointed = job_.weight.pairs.Rows(warp_pair + Lane() % 8);
    const int row = Lane() / 8 % 2 == 0 ? pointed.x : pointed.y;
    loaded_row_ =
        2 * warpgroup * kFp8BandRows + (row - bands.x < kFp8BandRows ? row - bands.x : kFp8BandRows + row - bands.y);

    const int2 rows = job_.weight.pairs.Rows(pair_);
    const auto scales_of = [&](int of_row) {
      return job_.weight.scales + min(of_row, job_.weight.rows - 1) * (kBlocks ? job_.panels : 1);
    };
    scales_[0] = scales_of(rows.x);
    scales_[1] = scales_of(rows.y);
    if constexpr (!kBlocks) row_scales_ = {*scales_[0], *scales_[1]};
    if constexpr (kTokens == 8) Prepare();
  }

  // After StartTask.
  __device__ __forceinline__ void Run(float raw_scale) {
    while (true) {
      Multiply();
      FinishTask(raw_scale);
      if (at_.task >= job_.tasks) return;
      StartTask();
    }
  }

 private:
  using Sums = float[kTokens / 8][4];

  __device__ int Token(int i) const { return first_token_ + i / 2 * 8 + i % 2; }

  __device__ float2 BlockScales(int panel) const { return {__ldg(scales_[0] + panel), __ldg(scales_[1] + panel)}; }

  __device__ __forceinline__ void Multiply() {
#pragma unroll
    for (int i = 0; i < kTokens / 2; ++i) sums_[i / 4][i % 4] = 0;
    Pin(sums_);
    const std::byte* raw = ring_ + job_.stages * job_.stage_bytes();
    Sums block = {};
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
      barriers_.drained[at_.stage].ArriveAsWarp();
    } while (at_.Advance(job_));
    Pin(sums_);
  }

  template <bool kAdds>
  __device__ __forceinline__ void MultiplyPanel(Sums& sums, const std::byte* bands, uint64_t tokens) const {
    uint32_t weights[kPanelSteps][4];
#pragma unroll
    for (int step = 0; step < kPanelSteps; ++step) {
      LoadMatrices(weights[step], bands + SwizzledChunk(loaded_row_, 2 * step + Lane() / 16));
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

  // The tokens' loads overlap.
  __device__ __forceinline__ void Prepare() {
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      if (Token(i) < token_end_) prepared_[i] = epilogue_.Prepare(Token(i), pair_);
    }
  }

  // In cuBLAS's order, and never fused with what the epilogue adds.
  __device__ static float Scaled(float sum, float of_row, float of_token) { return __fmul_rn(sum * of_row, of_token); }

  __device__ __forceinline__ void FinishTask(float raw_scale) {
    float token_scales[kTokens / 4] = {};
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) {
      if (Token(i) < token_end_)
        token_scales[i] = kTokens == 8 && job_.is_raw() ? raw_scale : job_.input.scales[Token(i)];
    }
    const auto scaled = [&](int i) -> float2 {
      const float* sums = &sums_[i / 2][i % 2];
      return {Scaled(sums[0], row_scales_.x, token_scales[i]), Scaled(sums[2], row_scales_.y, token_scales[i])};
    };
    if constexpr (kTokens <= kFewTokens) {
      if constexpr (kTokens > 8) Prepare();
#pragma unroll
      for (int i = 0; i < kTokens / 4; ++i) {
        if (Token(i) < token_end_) epilogue_.Finish(prepared_[i], scaled(i));
      }
    } else if (token_end_ > 0) {
      epilogue_.FinishTokens(first_token_, pair_, [&](const auto& finish) {
#pragma unroll
        for (int i = 0; i < kTokens / 4; ++i) finish(i / 2 * 8 + i % 2, scaled(i), Token(i) < token_end_);
      });
    }
  }

  const Job& job_;
  const Epilogue& epilogue_;
  RingBarriers& barriers_;
  const std::byte* ring_;
  Cursor at_;
  int pair_ = 0;
  int first_token_ = 0;
  int token_end_ = 0;   // 0 if the weight has none of the warp's rows.
  int loaded_row_ = 0;  // Among a panel's bands.
  const float* scales_[2] = {};
  float2 row_scales_ = {1, 1};
  PreparedPair prepared_[kFewTokens / 4] = {};
  Sums sums_;
};

// With a whole block of kNormThreads. Returns the token's scale.
__device__ inline float StageRawToken(const Job& job, std::byte* codes) {
  for (int at = job.weight.cols + threadIdx.x * 16; at < job.raw_code_bytes(); at += kNormThreads * 16) {
    *reinterpret_cast<uint4*>(codes + at) = {};
  }
  auto* normalised = reinterpret_cast<__nv_bfloat16*>(codes + job.raw_code_bytes());
  const bool has_norm = job.input.norm.scale != nullptr;
  if (has_norm) NormaliseRawToken(job.input, job.weight.cols, normalised);
  const auto* token = has_norm ? normalised : static_cast<const __nv_bfloat16*>(job.input.data);
  const float scale = RoundRowToFp8(token, job.weight.cols, codes);
  PublishToTensorCores();
  __syncthreads();
  return scale;
}

// With few tokens the bound only limits the registers, so that the next kernel's block fits beside this one.
template <int kTokens, bool kBlocks, typename Epilogue>
__global__ void __launch_bounds__((kTokens <= kFewTokens ? 4 : 3) * kWarpgroupThreads, 1)
    Fp8Kernel(const __grid_constant__ Job job, const __grid_constant__ Epilogue epilogue) {
  if constexpr (kHasWgmma) {
    extern __shared__ __align__(1024) std::byte ring[];
    __shared__ RingBarriers barriers;
    if (job.input.company != Company::kFirst) LetNextKernelStart();
    if (static_cast<int>(threadIdx.x) < job.stages) {
      barriers.filled[threadIdx.x].Init(job.is_raw() ? 1 : 2);
      barriers.drained[threadIdx.x].Init(job.warpgroups * kWarpgroupThreads / kWarpSize);
    }
    __syncthreads();

    const bool consumes = WarpgroupIndex() > 0;
    Producer<kTokens> producer(job, barriers, ring);
    Consumer<kTokens, kBlocks, Epilogue> consumer(job, epilogue, barriers, ring);
    const auto start = [&](bool is_consumer) {
      if (is_consumer) consumer.StartTask();
      if (!is_consumer && Lane() == 0) producer.Lead();
      __syncwarp();
    };
    if constexpr (kTokens == 8) {
      start(consumes);
      PrefetchNorm(job.input, job.weight.cols);
      WaitForLastKernel();
      LetNextKernelStart();
      const float raw_scale = job.is_raw() ? StageRawToken(job, ring + job.stages * job.stage_bytes()) : 1;
      if (consumes) consumer.Run(raw_scale);
      if (!consumes && Lane() == 0) producer.Run();
    } else if (consumes) {
      if constexpr (kTokens == kMostTokens) TakeRegisters<224>();
      start(true);
      WaitForLastKernel();
      LetNextKernelStart();
      consumer.Run(1);
    } else {
      if constexpr (kTokens == kMostTokens) GiveUpRegisters<56>();
      start(false);
      WaitForLastKernel();
      LetNextKernelStart();
      if (Lane() == 0) producer.Run();
    }
  } else {
    __trap();
  }
}

// Chooses the task, so that most multiprocessors get one. Returns its tokens.
int PlanTasks(int multiprocessors, Job& job) {
  int tokens = std::clamp<int>(std::bit_ceil<unsigned>(job.input.count), 8, kMostTokens);
  job.warpgroups = tokens <= kFewTokens ? 1 : 2;
  const auto count_tasks = [&] {
    job.token_groups = CeilDiv(job.input.count, tokens);
    return job.tasks = job.token_groups * CeilDiv(job.weight.rows, 2 * kFp8BandRows * job.warpgroups);
  };
  if (count_tasks() < multiprocessors * 2 / 3) job.warpgroups = 1;
  if (count_tasks() < multiprocessors * 2 / 3 && tokens > kFewTokens) tokens /= 2;
  count_tasks();
  return tokens;
}

LaunchShape PlanRing(const Stream& stream, int tokens, Job& job) {
  const int multiprocessors = stream.card().multiprocessors;
  // With few tokens, memory is the bound, and two blocks share a multiprocessor: of this kernel, or of two in a row.
  const bool shares = tokens <= kFewTokens;
  int room = (shares ? stream.card().SharedFraction(1, 2) : stream.card().max_shared_bytes) - kStaticSharedBytes;
  if (shares && job.tasks < multiprocessors / 2) room = 150 << 10;  // Few blocks need deep rings.
  int raw_bytes = 0;
  if (job.is_raw()) raw_bytes = job.raw_code_bytes() + (job.input.norm.scale != nullptr ? 2 * job.weight.cols : 0);
  room -= raw_bytes;

  const int turns = CeilDiv(job.tasks, (shares ? 2 : 1) * multiprocessors);
  job.depth = std::clamp(room / kFewestStages / job.panel_bytes(), 1, job.panels);
  job.stages = std::min({room / job.stage_bytes(), RingBarriers::kMostStages, turns * CeilDiv(job.panels, job.depth)});
  return {dim3(CeilDiv(job.tasks, turns)), (1 + job.warpgroups) * kWarpgroupThreads,
          static_cast<size_t>(job.stages * job.stage_bytes() + raw_bytes)};
}

template <typename Epilogue, int kTokens>
auto KernelFor(int tokens, bool has_blocks) {
  if constexpr (kTokens > 8) {
    if (tokens < kTokens) return KernelFor<Epilogue, kTokens / 2>(tokens, has_blocks);
  }
  return has_blocks ? Fp8Kernel<kTokens, true, Epilogue> : Fp8Kernel<kTokens, false, Epilogue>;
}

}  // namespace

void Fp8Matmul(Stream& stream, const Tokens& input, const CudaWeight& weight, const LinearTargets& targets) {
  Job job{.bands = weight.fp8_bands, .weight = weight.view, .input = input};
  const int tokens = PlanTasks(stream.card().multiprocessors, job);
  job.panels = CeilDiv(job.weight.cols, kPanelBytes);
  if (!input.is_raw) {
    job.token_panels = MapPanels(input.data, input.count, job.weight.cols, tokens);
    job.token_bytes = tokens * kPanelBytes;
  }
  const LaunchShape shape = PlanRing(stream, tokens, job);
  WithEpilogue<__nv_bfloat16>(targets, job.weight.pairs, [&]<typename Epilogue>(const Epilogue& epilogue) {
    constexpr bool kRotates = std::is_same_v<Epilogue, RopeStoreEpilogue<__nv_bfloat16>>;
    stream.Launch(KernelFor<Epilogue, kRotates ? kFewTokens : kMostTokens>(tokens, job.weight.has_blocks), shape, job,
                  epilogue);
  });
  if (input.company == Company::kFirst) stream.NoteThatLastWaitsFirst();
}

}  // namespace rote::cuda
