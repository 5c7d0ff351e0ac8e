#include "kernels/cuda/delta_net/delta_call.cuh"

namespace rote::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpKeys = kDeltaHead / kWarps;

using Floats = Pack<float, 4>;

// A token's part of S = decay · S + key changeᵀ, for one thread. Lane i has the key of its warp's row i.
struct Update {
  Floats changes = {};
  float key = 0;
  float decay = 0;

  __device__ static int OwnKey() { return threadIdx.x / kWarpSize * kWarpKeys + Lane() % kWarpKeys; }

  __device__ void Load(const DeltaShape& shape, const float* from) {
    if (4 * Lane() < shape.state_columns()) changes = Floats::Load(from + 4 * Lane());
    if (OwnKey() < shape.key_dim) key = from[shape.state_columns() + OwnKey()];
    decay = from[shape.state_columns() + shape.key_dim];
  }

  __device__ void Store(const DeltaShape& shape, float* to) const {
    if (4 * static_cast<int>(threadIdx.x) < shape.state_columns()) changes.Store(to + 4 * Lane());
    if (Lane() < kWarpKeys && OwnKey() < shape.key_dim) to[shape.state_columns() + OwnKey()] = key;
    if (threadIdx.x == 0) to[shape.state_columns() + shape.key_dim] = decay;
  }

  __device__ __forceinline__ void Apply(Floats (&state)[kWarpKeys]) const {
#pragma unroll
    for (int i = 0; i < kWarpKeys; ++i) {
      const float of_row = __shfl_sync(kWholeWarp, key, i);
#pragma unroll
      for (int j = 0; j < 4; ++j) state[i].at[j] = fmaf(of_row, changes.at[j], decay * state[i].at[j]);
    }
  }
};

// A block takes one value head through one run, with the state in registers: warp w has 16 of its rows, and lane i
// columns 4i to 4i + 3. Threads 0-127 also convolve a channel of q and of v, and the others one of k. With
//   change = strength · (v - decay · Sᵀk)    the new state's    Sᵀq = decay · Sᵀq + (k · q) change
// so one pass over the old state gives both sums.
//
// Moving states bounds a large batch. So a lone token stores only its update, which later steps apply as they read the
// matrix, until there is no room for another. That changes no bit. Grid: (value heads, runs).
template <typename T>
__global__ void __launch_bounds__(kThreads, 2) PlainKernel(const __grid_constant__ DeltaCall call) {
  __shared__ Floats convolved[3][kWarpSize];
  __shared__ Floats partial_sums[2][kWarps][kWarpSize];
  LetNextKernelStart();
  const DeltaShape& shape = call.shape();
  const StateRun run = call.states.runs.data()[blockIdx.y];
  if (run.rows.count == 0) return WaitForLastKernel();
  const int head = blockIdx.x;
  const int warp = threadIdx.x / kWarpSize;
  const int column = threadIdx.x % kDeltaHead;

  // Earlier steps wrote the state, so it may be read early.
  float* old_state = call.HeadState(run.slots.from, head);
  const auto place_of = [&](int i) {
    const int key = warp * kWarpKeys + i;
    return key < shape.key_dim && 4 * Lane() < shape.state_columns() ? key * shape.state_columns() + 4 * Lane() : -1;
  };
  Floats state[kWarpKeys] = {};
#pragma unroll
  for (int i = 0; i < kWarpKeys; ++i) {
    if (old_state != nullptr && place_of(i) >= 0) state[i] = Floats::Load(old_state + place_of(i));
  }
  const int deferred = old_state != nullptr ? call.DeferredCount(old_state) : 0;
  Update updates[DeltaShape::kMostDeferredUpdates];
#pragma unroll
  for (int i = 0; i < DeltaShape::kMostDeferredUpdates; ++i) {
    if (old_state != nullptr) updates[i].Load(shape, call.DeferredUpdate(old_state, i));
  }
  const auto for_own_parts = [&](const auto& function) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int index = threadIdx.x / kDeltaHead + 2 * i;
      if (index < 3) function(i, index, call.PartOf(head, index));
    }
  };
  Convolver convolvers[2];
  for_own_parts([&](int i, int, DeltaCall::Part part) {
    if (column >= part.width) return;
    convolvers[i].LoadTaps(call, part.first_channel + column);
    convolvers[i].LoadHistory(call, old_state, part.history_start + column);
  });
#pragma unroll
  for (int i = 0; i < DeltaShape::kMostDeferredUpdates; ++i) {
    if (i < deferred) updates[i].Apply(state);
  }
  const bool defers =
      run.rows.count == 1 && run.slots.from == run.slots.to && deferred < DeltaShape::kMostDeferredUpdates;
  float* new_state = call.HeadState(run.slots.to, head);
  WaitForLastKernel();

#pragma unroll 1
  for (int row = run.rows.first; row < run.rows.first + run.rows.count; ++row) {
    const GatedHeadNorm<T> norm(call, row, head);
    const auto [strength, log_decay] = call.Rates(row, head);
    const float decay = expf(log_decay);
    for_own_parts([&](int i, int index, DeltaCall::Part part) {
      const float input = column < part.width ? call.Projected<T>(row, part.first_channel + column) : 0;
      convolved[index][column / 4].at[column % 4] = convolvers[i].Next(input);
    });
    __syncthreads();

    const Floats values = convolved[2][Lane()];
    const auto dot = [&](int first, int second) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < 4; ++i) sum = fmaf(convolved[first][Lane()].at[i], convolved[second][Lane()].at[i], sum);
      return WarpReduce(sum, Sum{});
    };
    const float query_factor = call.UnitFactor(dot(0, 0), /*is_query=*/true);
    const float key_factor = call.UnitFactor(dot(1, 1), /*is_query=*/false);
    const float key_by_query = dot(0, 1) * key_factor * query_factor;
    // Lane i keeps one of its warp's keys for the update, as the next token overwrites them.
    const float own_key = convolved[1][Update::OwnKey() / 4].at[Lane() % 4] * key_factor;
#pragma unroll
    for (int index = 0; index < 2; ++index) {
      Floats sums = {};
#pragma unroll
      for (int i = 0; i < kWarpKeys; ++i) {
        const float weight = convolved[index][(warp * kWarpKeys + i) / 4].at[i % 4];
#pragma unroll
        for (int j = 0; j < 4; ++j) sums.at[j] = fmaf(state[i].at[j], weight, sums.at[j]);
      }
      partial_sums[index][warp][Lane()] = sums;
    }
    __syncthreads();

    const auto total = [&](int index) {
      Floats sums = {};
#pragma unroll
      for (int i = 0; i < kWarps; ++i) {
        const Floats of_warp = partial_sums[index][i][Lane()];
#pragma unroll
        for (int j = 0; j < 4; ++j) sums.at[j] += of_warp.at[j];
      }
      return sums;
    };
    Floats changes = total(1);
#pragma unroll
    for (int j = 0; j < 4; ++j) changes.at[j] = strength * fmaf(-decay * key_factor, changes.at[j], values.at[j]);
    if (warp == 0) {
      Floats read = total(0);
#pragma unroll
      for (int j = 0; j < 4; ++j) read.at[j] = fmaf(decay * query_factor, read.at[j], key_by_query * changes.at[j]);
      norm.Store(read);
    }
    const Update update{changes, own_key, decay};
    defers ? update.Store(shape, call.DeferredUpdate(new_state, deferred)) : update.Apply(state);
    if (row + 1 != run.first_draft()) continue;

    if (threadIdx.x == 0) call.DeferredCount(new_state) = defers ? deferred + 1 : 0;
#pragma unroll
    for (int i = 0; i < kWarpKeys; ++i) {
      if (!defers && place_of(i) >= 0) state[i].Store(new_state + place_of(i));
    }
    for_own_parts([&](int i, int, DeltaCall::Part part) {
      if (column < part.width) convolvers[i].StoreHistory(call, new_state, part.history_start + column);
    });
  }
}

}  // namespace

void RecurPlainly(Stream& stream, const DeltaCall& call, int runs) {
  const dim3 grid(call.net.shape.value_heads, runs);
  WithType(call.output.dtype, [&]<typename T>(T) { stream.Launch(PlainKernel<T>, {grid, kThreads}, call); });
}

}  // namespace rote::cuda
