#include <algorithm>

#include "kernels/cuda/delta_net/delta_call.cuh"

// Prompt tokens take the plain recurrence too, in float32, so no border between pieces can change a bit. What does not
// depend on the state is done for all tokens at once, before and after. A row of the workspace has every q, every k and
// every v, as heads of kDeltaHead, and then each value head's strength and decay in four floats.
namespace rote::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpTokens = 8;  // That a warp convolves.

using Floats = Pack<float, 4>;

struct Workspace {
  float* rows;
  DeltaShape shape;

  // As in DeltaCall::PartOf.
  __device__ float* Head(int row, int value_head, int index) const {
    const int head = index * shape.key_heads + (index == 2 ? value_head : shape.KeyHeadOf(value_head));
    return rows + int64_t{row} * PromptRecurrenceFloats(shape) + head * kDeltaHead;
  }
  __device__ float* Rates(int row, int value_head) const { return Head(row, shape.value_heads, 2) + 4 * value_head; }
};

__device__ inline StateRun PromptRun(const DeltaCall& call, int index) {
  return call.states.runs.data()[call.states.generated_runs() + index];
}

// A warp takes a few tokens of one head of q, k or v, and lane i its channels i, i + 32, and so on.
// Grid: (groups of tokens, heads of all three, runs).
template <typename T>
__global__ void __launch_bounds__(kThreads)
    ConvolveKernel(const __grid_constant__ DeltaCall call, Workspace workspace) {
  FollowLastKernel();
  const DeltaShape& shape = call.shape();
  const StateRun run = PromptRun(call, blockIdx.z);
  const int first = (blockIdx.x * kWarps + threadIdx.x / kWarpSize) * kWarpTokens;
  if (first >= run.rows.count) return;
  const int index = min(static_cast<int>(blockIdx.y) / shape.key_heads, 2);
  const int own_head = blockIdx.y - index * shape.key_heads;
  const int head = index == 2 ? own_head : shape.FirstValueHeadOf(own_head);
  const DeltaCall::Part part = call.PartOf(head, index);
  const int first_row = run.rows.first + first;
  const int count = min(kWarpTokens, run.rows.count - first);

  float values[kWarpTokens][4] = {};
#pragma unroll
  for (int i = 0, column = Lane(); i < 4; ++i, column += kWarpSize) {
    if (column >= part.width) continue;
    const auto input = [&](int token) { return call.Projected<T>(first_row + token, part.first_channel + column); };
    Convolver convolver;
    convolver.LoadTaps(call, part.first_channel + column);
    if (first == 0) convolver.LoadHistory(call, call.HeadState(run.slots.from, head), part.history_start + column);
#pragma unroll
    for (int token = -kConvolutionHistory; token < 0 && first > 0; ++token) convolver.Remember(input(token));
#pragma unroll
    for (int token = 0; token < kWarpTokens; ++token) values[token][i] = convolver.Next(input(min(token, count - 1)));
  }
#pragma unroll
  for (int token = 0; token < kWarpTokens; ++token) {
    float squares = 0;
#pragma unroll
    for (const float value : values[token]) squares = fmaf(value, value, squares);
    const float factor = index == 2 ? 1 : call.UnitFactor(WarpReduce(squares, Sum{}), /*is_query=*/index == 0);
    float* to = workspace.Head(first_row + token, head, index) + Lane();
#pragma unroll
    for (int i = 0; i < 4 && token < count; ++i) to[i * kWarpSize] = values[token][i] * factor;
  }
  if (index == 2 && Lane() < count) {
    const float2 rates = call.Rates(first_row + Lane(), head);
    Floats{rates.x, rates.y}.Store(workspace.Rates(first_row + Lane(), head));
  }
}

constexpr int kColumnLanes = 8;  // That share two columns of the state.
constexpr int kLaneKeys = kDeltaHead / kColumnLanes;
constexpr int kBlockColumns = 2 * kThreads / kColumnLanes;
constexpr int kStageTokens = 16;

// What a block needs of one token, in shared memory.
struct StagedToken {
  Floats query[kDeltaHead / 4];
  Floats key[kDeltaHead / 4];
  float2 values[kBlockColumns / 2];
  Floats rates;
};

// A warp copies a token at a time.
__device__ inline void StageTokens(const Workspace& workspace, RowRange rows, int head, StagedToken* stage) {
  constexpr int kValueLanes = kBlockColumns / 4;
  const float* query = workspace.Head(rows.first, head, 0) + 4 * Lane();
  const float* key = workspace.Head(rows.first, head, 1) + 4 * Lane();
  const float* other = Lane() < kValueLanes
                           ? workspace.Head(rows.first, head, 2) + blockIdx.x * kBlockColumns + 4 * Lane()
                           : workspace.Rates(rows.first, head);
#pragma unroll
  for (int i = 0, token = threadIdx.x / kWarpSize; i < kStageTokens / kWarps; ++i, token += kWarps) {
    if (token >= rows.count) break;
    const int start = token * PromptRecurrenceFloats(workspace.shape);
    CopyAsync16(&stage[token].query[Lane()], query + start);
    CopyAsync16(&stage[token].key[Lane()], key + start);
    // The rates follow the values.
    if (Lane() <= kValueLanes) CopyAsync16(reinterpret_cast<Floats*>(stage[token].values) + Lane(), other + start);
  }
  EndCopyGroup();
}

template <typename T>
__device__ void UpdateHistory(const DeltaCall& call, const StateRun& run, int head) {
  for (int index = 0; index < 3; ++index) {
    const DeltaCall::Part part = call.PartOf(head, index);
    if (static_cast<int>(threadIdx.x) >= part.width) continue;
    Convolver convolver;
    convolver.LoadHistory(call, call.HeadState(run.slots.from, head), part.history_start + threadIdx.x);
    for (int token = max(run.rows.count - kConvolutionHistory, 0); token < run.rows.count; ++token) {
      convolver.Remember(call.Projected<T>(run.rows.first + token, part.first_channel + threadIdx.x));
    }
    convolver.StoreHistory(call, call.HeadState(run.slots.to, head), part.history_start + threadIdx.x);
  }
}

template <int kCount>
__device__ __forceinline__ void AddOverColumnLanes(float2 (&sums)[kCount]) {
#pragma unroll
  for (int distance = kColumnLanes / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (float2& sum : sums) {
      sum = {sum.x + __shfl_xor_sync(kWholeWarp, sum.x, distance),
             sum.y + __shfl_xor_sync(kWholeWarp, sum.y, distance)};
    }
  }
}

// A state's columns are independent. Eight lanes keep two in registers, lane j their rows 32i + 4j to 32i + 4j + 3, and
// write Sᵀq over each token's v. Grid: (groups of columns, value heads, runs).
template <typename T>
__global__ void __launch_bounds__(kThreads, 3) ScanKernel(const __grid_constant__ DeltaCall call, Workspace workspace) {
  extern __shared__ __align__(128) std::byte shared[];
  FollowLastKernel();
  auto* stages = reinterpret_cast<StagedToken*>(shared);  // [2, kStageTokens]
  const DeltaShape& shape = call.shape();
  const StateRun run = PromptRun(call, blockIdx.z);
  const int head = blockIdx.y;
  StageTokens(workspace, run.rows, head, stages);

  const int share = threadIdx.x % kColumnLanes;
  const int pair = threadIdx.x / kColumnLanes;
  const int column = blockIdx.x * kBlockColumns + 2 * pair;
  const auto place_of = [&](int i) {
    const int key = (i / 4 * kColumnLanes + share) * 4 + i % 4;
    return key < shape.key_dim ? (key * shape.state_columns() + column) / 2 : -1;
  };
  const auto* old_state = reinterpret_cast<const float2*>(call.HeadState(run.slots.from, head));
  float2 state[kLaneKeys] = {};
#pragma unroll
  for (int i = 0; i < kLaneKeys; ++i) {
    if (old_state != nullptr && place_of(i) >= 0) state[i] = old_state[place_of(i)];
  }
  using Vector = Floats[kLaneKeys / 4];
  const auto read = [&](const Vector& vector) -> float2 {
    float2 sums[2] = {};
#pragma unroll
    for (int i = 0; i < kLaneKeys; ++i) {
      const float weight = vector[i / 4].at[i % 4];
      sums[i % 2] = {fmaf(state[i].x, weight, sums[i % 2].x), fmaf(state[i].y, weight, sums[i % 2].y)};
    }
    return {sums[0].x + sums[1].x, sums[0].y + sums[1].y};
  };
  const auto load = [&](const Floats* from, Vector& vector) {
#pragma unroll
    for (int j = 0; j < kLaneKeys / 4; ++j) vector[j] = from[j * kColumnLanes + share];
  };

  // A token's query meets the same state as the next token's key, so the two share one wait for the lanes' sums.
  Vector last_query = {};
  const int stride = PromptRecurrenceFloats(shape) / 2;
  auto* output = reinterpret_cast<float2*>(workspace.Head(run.rows.first, head, 2) + column);
  for (int first = 0, turn = 0; first < run.rows.count; first += kStageTokens, turn ^= 1) {
    WaitForCopyGroups<0>();
    __syncthreads();
    const int next = first + kStageTokens;
    StageTokens(workspace, {run.rows.first + next, run.rows.count - next}, head, stages + (turn ^ 1) * kStageTokens);
    const auto take = [&](int i) {
      const StagedToken& token = stages[turn * kStageTokens + i];
      Vector key;
      load(token.key, key);
      float2 sums[] = {read(key), read(last_query)};
      AddOverColumnLanes(sums);
      if (share == 0 && first + i > 0) output[int64_t{first + i - 1} * stride] = sums[1];
      load(token.query, last_query);
      const float strength = token.rates.at[0];
      const float decay = token.rates.at[1];
      const float2 change{strength * fmaf(-decay, sums[0].x, token.values[pair].x),
                          strength * fmaf(-decay, sums[0].y, token.values[pair].y)};
#pragma unroll
      for (int j = 0; j < kLaneKeys; ++j) {
        const float weight = key[j / 4].at[j % 4];
        state[j] = {fmaf(weight, change.x, decay * state[j].x), fmaf(weight, change.y, decay * state[j].y)};
      }
    };
    if (next <= run.rows.count) {
#pragma unroll 8
      for (int i = 0; i < kStageTokens; ++i) take(i);
    } else {
#pragma unroll 1
      for (int i = 0; i < run.rows.count - first; ++i) take(i);
    }
  }
  float2 last_sums[] = {read(last_query)};
  AddOverColumnLanes(last_sums);
  if (share == 0) output[int64_t{run.rows.count - 1} * stride] = last_sums[0];

  auto* new_state = reinterpret_cast<float2*>(call.HeadState(run.slots.to, head));
#pragma unroll
  for (int i = 0; i < kLaneKeys; ++i) {
    if (place_of(i) >= 0) new_state[place_of(i)] = state[i];
  }
  if (blockIdx.x == 0) UpdateHistory<T>(call, run, head);
}

// A warp takes one head of one row. Grid: (rows, groups of heads).
template <typename T>
__global__ void __launch_bounds__(kThreads)
    GateKernel(const __grid_constant__ DeltaCall call, Workspace workspace, int first_row) {
  FollowLastKernel();
  const int row = first_row + blockIdx.x;
  const int head = blockIdx.y * kWarps + threadIdx.x / kWarpSize;
  if (head >= call.shape().value_heads) return;
  GatedHeadNorm<T>(call, row, head).Store(Floats::Load(workspace.Head(row, head, 2) + 4 * Lane()));
}

}  // namespace

void RecurPrompts(Stream& stream, const DeltaCall& call, float* floats) {
  const DeltaShape& shape = call.net.shape;
  const std::span chunks = call.states.host_prompt_chunks;
  const int longest = std::ranges::max(chunks, {}, &RowRange::count).count;
  const int first_row = chunks.front().first;
  const Workspace workspace{floats, shape};
  const dim3 convolved(CeilDiv(longest, kWarps * kWarpTokens), 2 * shape.key_heads + shape.value_heads, chunks.size());
  const dim3 scanned(shape.state_columns() / kBlockColumns, shape.value_heads, chunks.size());
  const dim3 gated(call.output.rows - first_row, CeilDiv(shape.value_heads, kWarps));
  WithType(call.output.dtype, [&]<typename T>(T) {
    stream.Launch(ConvolveKernel<T>, {convolved, kThreads}, call, workspace);
    stream.Launch(ScanKernel<T>, {scanned, kThreads, 2 * kStageTokens * sizeof(StagedToken)}, call, workspace);
    stream.Launch(GateKernel<T>, {gated, kThreads}, call, workspace, first_row);
  });
}

}  // namespace rote::cuda
