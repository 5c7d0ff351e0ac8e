#include <algorithm>

#include "kernels/cuda/linear/matmuls.cuh"
#include "kernels/cuda/ops/gated_activation.cuh"
#include "kernels/cuda/runtime/bulk_copy.cuh"
#include "kernels/cuda/runtime/warpgroup.cuh"

// For cards without wgmma the kernel is empty, which leaves its helpers unused.
#pragma nv_diag_suppress declared_but_not_referenced

// A persistent, warp-specialised matmul whose epilogue is the activation, which cuBLAS would leave to another pass over
// memory. A cluster of two blocks takes 128 gates and their ups for 256 tokens. One block copies the gates and the
// other the ups, both into both, by TMA. In each block, two warpgroups multiply 64 tokens each.
namespace rote::cuda {
namespace {

constexpr int kSide = 128;  // A block's tokens, its gates and its ups.
constexpr int kCluster = 2;
constexpr int kConsumers = 2;
constexpr int kStages = 4;
constexpr int kPanelSteps = kPanelBytes / kStepBytes;

struct Stage {
  std::byte tokens[kConsumers][kSide / kConsumers * kPanelBytes];
  std::byte weights[kCluster][kSide * kPanelBytes];
};

struct Shared {
  Stage ring[kStages];
  RingBarriers barriers;
};

struct Job {
  CUtensorMap tokens;
  CUtensorMap weights;
  Matrix output;
  int panels;
};

__host__ __device__ int TokenGroups(Matrix output) { return CeilDiv(output.rows, kCluster * kSide); }
__host__ __device__ int Tasks(Matrix output) { return TokenGroups(output) * (output.cols / kSide); }

__device__ int Rank() { return blockIdx.x % kCluster; }

// Calls function(first token, first gate) for the block's part of each of its cluster's tasks. Tasks that run at the
// same time share a few groups of tokens, which so stay in the L2 cache.
template <typename Function>
__device__ __forceinline__ void ForEachTask(const Job& job, const Function& function) {
  constexpr int kGroupsAtOnce = 8;
  const int band_tasks = kGroupsAtOnce * (job.output.cols / kSide);
  for (int task = blockIdx.x / kCluster; task < Tasks(job.output); task += gridDim.x / kCluster) {
    const int first = task / band_tasks * kGroupsAtOnce;
    const int count = min(kGroupsAtOnce, TokenGroups(job.output) - first);
    function(((first + task % band_tasks % count) * kCluster + Rank()) * kSide, task % band_tasks / count * kSide);
  }
}

// One thread calls this.
__device__ __forceinline__ void Produce(const Job& job, Shared& shared) {
  const uint64_t policy = CachePolicy(/*is_last_use=*/false);
  RingPlace at;
  ForEachTask(job, [&](int first_token, int first_gate) {
    for (int panel = 0; panel < job.panels; ++panel, at.Advance(kStages)) {
      if (at.lap > 0) shared.barriers.drained[at.stage].Wait(at.lap - 1);
      PhaseBarrier& filled = shared.barriers.filled[at.stage];
      Stage& stage = shared.ring[at.stage];
      filled.ArriveExpecting(sizeof(Stage));
      MulticastPanel(stage.weights[Rank()], job.weights, Rank() * job.output.cols + first_gate, panel, filled);
      BulkCopyPanel(stage.tokens, job.tokens, first_token, panel, filled, policy);
    }
  });
}

template <typename T, Activation kActivation>
__device__ __forceinline__ void Consume(const Job& job, Shared& shared, int index) {
  const auto release = [&](int stage) {
    if (Lane() < kCluster) shared.barriers.drained[stage].ArriveInBlock(Lane());
  };
  RingPlace at;
  ForEachTask(job, [&](int first_token, int first_gate) {
    float sums[2 * kSide / 8][4] = {};
    Pin(sums);
    int last_stage = 0;
#pragma unroll 1
    for (int panel = 0; panel < job.panels; ++panel, at.Advance(kStages)) {
      const uint64_t tokens = SwizzledOperand(SharedAddress(shared.ring[at.stage].tokens[index]));
      const uint64_t weights = SwizzledOperand(SharedAddress(shared.ring[at.stage].weights));
      shared.barriers.filled[at.stage].Wait(at.lap);
      StartWarpgroupMmas([&] {
#pragma unroll
        for (int i = 0; i < kPanelSteps; ++i) {
          StartWarpgroupMma<T, 2 * kSide>(sums, tokens + i * kStepBytes / 16, weights + i * kStepBytes / 16);
        }
      });
      WaitForWarpgroupMmas<1>();
      if (panel > 0) release(last_stage);
      last_stage = at.stage;
    }
    WaitForWarpgroupMmas<0>();
    Pin(sums);
    release(last_stage);

    const auto gated = [&](int i, int half) {
      const auto rounded = [&](int at) {
        return UnpackPair<T>(PackPair<T>(sums[at][2 * half], sums[at][2 * half + 1]));
      };
      const float2 gates = rounded(i), ups = rounded(kSide / 8 + i);
      return PackPair<T>(Activate(kActivation, gates.x, ups.x), Activate(kActivation, gates.y, ups.y));
    };
    // Neighbouring lanes swap pairs, so that four of them write a whole sector of memory.
    const bool is_odd = Lane() % 2 == 1;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = first_token + (threadIdx.x - kWarpgroupThreads) / kWarpSize * 16 + half * 8 + Lane() / 4;
      T* to = static_cast<T*>(job.output.data) + int64_t{token} * job.output.cols + first_gate + (is_odd ? 8 : 0) +
              Lane() % 4 / 2 * 4;
#pragma unroll
      for (int i = 0; i < kSide / 8; i += 2) {
        const uint32_t first = gated(i, half), second = gated(i + 1, half);
        const uint32_t other = __shfl_xor_sync(kWholeWarp, is_odd ? first : second, 1);
        if (token < job.output.rows)
          *reinterpret_cast<uint2*>(to + i * 8) = is_odd ? uint2{other, second} : uint2{first, other};
      }
    }
  });
}

template <typename T, Activation kActivation>
__global__ void __launch_bounds__((1 + kConsumers) * kWarpgroupThreads, 1)
    GatedMatmulKernel(const __grid_constant__ Job job) {
  if constexpr (kHasWgmma) {
    extern __shared__ __align__(1024) std::byte memory[];
    auto& shared = *reinterpret_cast<Shared*>(memory);
    if (threadIdx.x < kStages) {
      shared.barriers.filled[threadIdx.x].Init(1);
      shared.barriers.drained[threadIdx.x].Init(kCluster * kConsumers * 4);
    }
    SyncCluster();
    FollowLastKernel();
    if (const int warpgroup = WarpgroupIndex(); warpgroup == 0) {
      GiveUpRegisters<40>();
      if (threadIdx.x == 0) Produce(job, shared);
      __syncwarp();
    } else {
      TakeRegisters<232>();
      Consume<T, kActivation>(job, shared, warpgroup - 1);
    }
    SyncCluster();  // The other block may still signal this one's barriers.
  } else {
    __trap();
  }
}

}  // namespace

bool SuitsGatedMatmul(const Card& card, const CudaWeight& weight, const GatedTargets& targets) {
  const Matrix output = targets.output;
  const Activation activation = targets.gating.activation;
  if (weight.storage != Storage::kDense || weight.cublas_share != CublasShare::kLargeSteps || targets.bias != nullptr ||
      weight.outputs != 2 * output.cols || output.cols % kSide != 0 ||
      (activation != Activation::kSilu && activation != Activation::kGeluTanh)) {
    return false;
  }
  // cuBLAS has other tiles for the sizes at which these would leave more of the card idle than the epilogue saves.
  constexpr double kLeastShare = 0.9;
  const int turns = CeilDiv(Tasks(output), card.multiprocessors / kCluster);
  return static_cast<double>(output.rows) * output.cols >= kLeastShare * turns * card.multiprocessors * kSide * kSide;
}

void GatedMatmul(Stream& stream, const Tokens& tokens, const CudaWeight& weight, const GatedTargets& targets) {
  const int row_bytes = sizeof(__half) * weight.inputs;
  const Job job{.tokens = MapPanels(tokens.data, tokens.count, row_bytes, kSide),
                .weights = MapPanels(weight.row_major().data, weight.outputs, row_bytes, kSide),
                .output = targets.output,
                .panels = row_bytes / kPanelBytes};
  const int clusters = std::min(Tasks(job.output), stream.card().multiprocessors / kCluster);
  WithHalfType(weight.activations, [&]<typename T>(T) {
    stream.Launch(targets.gating.activation == Activation::kSilu ? GatedMatmulKernel<T, Activation::kSilu>
                                                                 : GatedMatmulKernel<T, Activation::kGeluTanh>,
                  {dim3(clusters * kCluster), (1 + kConsumers) * kWarpgroupThreads, sizeof(Shared), kCluster}, job);
  });
}

}  // namespace rote::cuda
