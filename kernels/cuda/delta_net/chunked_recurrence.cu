#include <algorithm>

#include "kernels/cuda/delta_net/delta_call.cuh"

// The recurrence for a chunk of tokens at once, as matrix products. With g[i] the product of the chunk's decays up to
// token i, and S the state before the chunk:
//
//   changes = solve · (V - g · K S)             solve = (I + L)⁻¹ diag(strength)
//   outputs = g · Q S + read · changes          L[i][j] = strength[i] (k[i] · k[j]) g[i] / g[j]
//   S = g[last] (S + Kᵀ (changes / g))          read[i][j] = (q[i] · k[j]) g[i] / g[j]
//
// L is 0 unless j < i, and `read` unless j ≤ i. Only the last kernel needs S, and so takes the chunks in turn.
namespace rote::cuda {
namespace {

static_assert(kDeltaChunk == 16, "a chunk is one side of a tensor-core product");

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpTokens = 8;  // That a warp convolves.

// Row i of the above, for one value head.
template <typename T>
struct alignas(16) TokenFactors {
  T solve[kDeltaChunk];
  T read[kDeltaChunk];
  float decay_to_here;
  float decay_to_end;
};

// A row has every q, every k and every v, as heads of kDeltaHead, and then each value head's TokenFactors.
template <typename T>
struct Workspace {
  std::byte* rows;
  DeltaShape shape;
  size_t row_bytes;

  // As in DeltaCall::PartOf.
  __device__ T* Head(int row, int value_head, int index) const {
    const int head = index * shape.key_heads + (index == 2 ? value_head : shape.KeyHeadOf(value_head));
    return reinterpret_cast<T*>(rows + row * row_bytes) + head * kDeltaHead;
  }
  __device__ TokenFactors<T>* Factors(int row, int value_head) const {
    return reinterpret_cast<TokenFactors<T>*>(Head(row, shape.value_heads, 2)) + value_head;
  }
};

__device__ inline StateRun PromptRun(const DeltaCall& call, int index) {
  return call.states.runs.data()[call.states.generated_runs() + index];
}

// A warp takes a few tokens of one head of q, k or v, and lane i its channels i, i + 32, and so on.
// Grid: (groups of tokens, heads of all three, runs).
template <typename T>
__global__ void __launch_bounds__(kThreads)
    ConvolveKernel(const __grid_constant__ DeltaCall call, Workspace<T> workspace) {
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
    T* to = workspace.Head(first_row + token, head, index) + Lane();
#pragma unroll
    for (int i = 0; i < 4 && token < count; ++i) to[i * kWarpSize] = static_cast<T>(values[token][i] * factor);
  }
}

// A chunk's products as fragments: lane (g, t) has, in [n][i], row g + 8 (i / 2) and token 8n + 2t + i % 2.
using ChunkSums = float[2][4];
__device__ inline int TokenOf(int n, int i) { return 8 * n + Lane() % 4 * 2 + i % 2; }

// sums += a · bᵀ, where b has the tokens as rows.
template <typename T>
__device__ void MultiplyByTokens(ChunkSums& sums, const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  Mma<T>(sums[0], a, b[0], b[1]);
  Mma<T>(sums[1], a, b[2], b[3]);
}

// Each token's q or k (by `index`) times each token's k. A lane takes neighbouring columns of both, in no special
// order.
template <typename T>
__device__ void MultiplyByKeys(const Workspace<T>& workspace, RowRange chunk, int head, int index, ChunkSums& sums) {
#pragma unroll
  for (int column = 0; column < kDeltaHead; column += 32) {
    const auto load = [&](int of_index, int token) {
      const T* from = workspace.Head(chunk.first + min(token, chunk.count - 1), head, of_index);
      return *reinterpret_cast<const uint4*>(from + column + Lane() % 4 * 8);
    };
    const uint4 a[] = {load(index, Lane() / 4), load(index, Lane() / 4 + 8)};
    const uint4 b[] = {load(1, Lane() / 4), load(1, Lane() / 4 + 8)};
    MultiplyByTokens<T>(sums, {a[0].x, a[1].x, a[0].y, a[1].y}, {b[0].x, b[0].y, b[1].x, b[1].y});
    MultiplyByTokens<T>(sums, {a[0].z, a[1].z, a[0].w, a[1].w}, {b[0].z, b[0].w, b[1].z, b[1].w});
  }
}

// A warp finds one chunk's TokenFactors for one value head. Grid: (chunks, groups of heads, runs).
template <typename T>
__global__ void __launch_bounds__(kThreads)
    SolveKernel(const __grid_constant__ DeltaCall call, Workspace<T> workspace) {
  __shared__ float lowers[kWarps][kDeltaChunk][kDeltaChunk];
  FollowLastKernel();
  const RowRange rows = PromptRun(call, blockIdx.z).rows;
  const int first = blockIdx.x * kDeltaChunk;
  const RowRange chunk{rows.first + first, min(rows.count - first, kDeltaChunk)};
  const int head = blockIdx.y * kWarps + threadIdx.x / kWarpSize;
  if (chunk.count <= 0 || head >= call.shape().value_heads) return;

  // Lane i has token i's rates, and then the logarithm of g[i].
  const float2 rates = Lane() < chunk.count ? call.Rates(chunk.first + Lane(), head) : float2{};
  float log_decay = 0;
#pragma unroll
  for (int token = 0; token < kDeltaChunk; ++token) {
    const float of_token = __shfl_sync(kWholeWarp, rates.y, token);
    if (token <= Lane()) log_decay += of_token;
  }
  ChunkSums queries = {};
  ChunkSums keys = {};
  MultiplyByKeys(workspace, chunk, head, 0, queries);
  MultiplyByKeys(workspace, chunk, head, 1, keys);
  auto& lower = lowers[threadIdx.x / kWarpSize];
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const int row = Lane() / 4 + i % 4 / 2 * 8;
    const int token = TokenOf(i / 4, i);
    const float decay = expf(__shfl_sync(kWholeWarp, log_decay, row) - __shfl_sync(kWholeWarp, log_decay, token));
    lower[row][token] = __shfl_sync(kWholeWarp, rates.x, row) * keys[i / 4][i % 4] * decay;
    if (row >= chunk.count) continue;
    const float read = token <= row ? queries[i / 4][i % 4] * decay : 0;
    workspace.Factors(chunk.first + row, head)->read[token] = static_cast<T>(read);
  }
  const float whole_log_decay = __shfl_sync(kWholeWarp, log_decay, kDeltaChunk - 1);
  __syncwarp();
  if (Lane() >= kDeltaChunk) return;

  // Forward substitution, a column to a lane.
  float column[kDeltaChunk];
#pragma unroll
  for (int row = 0; row < kDeltaChunk; ++row) {
    column[row] = row == Lane() ? rates.x : 0;
#pragma unroll
    for (int token = 0; token < row; ++token) column[row] = fmaf(-lower[row][token], column[token], column[row]);
    if (row < chunk.count) workspace.Factors(chunk.first + row, head)->solve[Lane()] = static_cast<T>(column[row]);
  }
  if (Lane() >= chunk.count) return;
  TokenFactors<T>& own = *workspace.Factors(chunk.first + Lane(), head);
  own.decay_to_here = expf(log_decay);
  own.decay_to_end = expf(whole_log_decay - log_decay);
}

constexpr int kScanWarps = kDeltaHead / 16;
constexpr int kStages = 2;

// In shared memory. Tokens past a run's end are zeros. The padding puts consecutive rows in different banks.
template <typename T>
struct StagedChunk {
  T parts[3][kDeltaChunk][kDeltaHead + 8];
  TokenFactors<T> factors[kDeltaChunk];

  // Sixteen threads copy a token.
  __device__ void StartCopy(const Workspace<T>& workspace, RowRange rows, int head) {
    const int token = threadIdx.x / 16;
    const int piece = threadIdx.x % 16;
    const bool exists = token < rows.count;
    const int row = exists ? rows.first + token : 0;
#pragma unroll
    for (int index = 0; index < 3; ++index) {
      CopyAsync16(&parts[index][token][8 * piece], workspace.Head(row, head, index) + 8 * piece, exists);
    }
    if (piece < static_cast<int>(sizeof(TokenFactors<T>) / 16)) {
      CopyAsync16(reinterpret_cast<uint4*>(&factors[token]) + piece,
                  reinterpret_cast<const uint4*>(workspace.Factors(row, head)) + piece, exists);
    }
    EndCopyGroup();
  }
};

template <typename T>
__device__ __forceinline__ void RoundToOperand(const float (*sums)[4], uint32_t (&operand)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) operand[i] = PackPair<T>(sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]);
}

// Everything is transposed, so that each product is the next one's first operand: the rows are the warp's 16 columns of
// the state. Adds the chunk to the state, and gives its outputs.
template <typename T>
__device__ __forceinline__ void TakeChunk(const StagedChunk<T>& chunk, int count, float (&state)[kDeltaHead / 8][4],
                                          ChunkSums& outputs) {
  const int token = Lane() % 8 + Lane() / 16 * 8;  // Where this lane points ldmatrix.
  const int column = Lane() / 8 % 2 * 8;
  uint32_t a[4];
  uint32_t b[4];
  ChunkSums errors = {};
#pragma unroll
  for (int step = 0; step < kDeltaHead / 16; ++step) {
    RoundToOperand<T>(state + 2 * step, a);
    LoadMatrices(b, &chunk.parts[0][token][16 * step + column]);
    MultiplyByTokens<T>(outputs, a, b);
    LoadMatrices(b, &chunk.parts[1][token][16 * step + column]);
    MultiplyByTokens<T>(errors, a, b);
  }
  LoadMatricesTransposed(a, &chunk.parts[2][token][threadIdx.x / kWarpSize * 16 + column]);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float decay = chunk.factors[TokenOf(i / 4, i)].decay_to_here;
    const auto value = static_cast<float>(reinterpret_cast<const T*>(a)[i]);
    errors[i / 4][i % 4] = fmaf(-decay, errors[i / 4][i % 4], value);
    outputs[i / 4][i % 4] *= decay;
  }
  ChunkSums changes = {};
  RoundToOperand<T>(errors, a);
  LoadMatrices(b, &chunk.factors[token].solve[column]);
  MultiplyByTokens<T>(changes, a, b);
  RoundToOperand<T>(changes, a);
  LoadMatrices(b, &chunk.factors[token].read[column]);
  MultiplyByTokens<T>(outputs, a, b);

#pragma unroll
  for (int i = 0; i < 8; ++i) changes[i / 4][i % 4] *= chunk.factors[TokenOf(i / 4, i)].decay_to_end;
  RoundToOperand<T>(changes, a);
  const float whole_decay = chunk.factors[count - 1].decay_to_here;
#pragma unroll
  for (int step = 0; step < kDeltaHead / 16; ++step) {
#pragma unroll
    for (int i = 0; i < 8; ++i) state[2 * step + i / 4][i % 4] *= whole_decay;
    LoadMatricesTransposed(b, &chunk.parts[1][Lane() % 16][16 * step + Lane() / 16 * 8]);
    Mma<T>(state[2 * step], a, b[0], b[1]);
    Mma<T>(state[2 * step + 1], a, b[2], b[3]);
  }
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

// A block takes one value head through one run, with the state in registers, and copies the next chunk while it uses
// this one. A warp then normalises two of its tokens. Grid: (value heads, runs).
template <typename T>
__global__ void __launch_bounds__(kScanWarps* kWarpSize, 2)
    ScanKernel(const __grid_constant__ DeltaCall call, Workspace<T> workspace) {
  __shared__ StagedChunk<T> stages[kStages];
  __shared__ Pack<float, 4> outputs[kDeltaChunk][kDeltaHead / 4 + 1];
  FollowLastKernel();
  const DeltaShape& shape = call.shape();
  const StateRun run = PromptRun(call, blockIdx.y);
  const int head = blockIdx.x;
  const int warp = threadIdx.x / kWarpSize;
  stages[0].StartCopy(workspace, run.rows, head);

  float state[kDeltaHead / 8][4] = {};
  const auto column_of = [&](int i) { return warp * 16 + Lane() / 4 + i % 4 / 2 * 8; };
  const auto for_each_element = [&](float* stored, const auto& function) {
    if (stored == nullptr || warp * 16 >= shape.state_columns()) return;
#pragma unroll
    for (int i = 0; i < kDeltaHead / 2; ++i) {
      const int key = TokenOf(i / 4, i);
      if (key < shape.key_dim) function(state[i / 4][i % 4], stored[key * shape.state_columns() + column_of(i)]);
    }
  };
  for_each_element(call.HeadState(run.slots.from, head), [](float& own, float stored) { own = stored; });

  for (int first = 0; first < run.rows.count; first += kDeltaChunk) {
    const int count = min(run.rows.count - first, kDeltaChunk);
    const auto norm_of = [&](int token) {
      return GatedHeadNorm<T>(call, run.rows.first + first + min(token, count - 1), head);
    };
    const GatedHeadNorm<T> norms[] = {norm_of(warp), norm_of(warp + kScanWarps)};
    WaitForCopyGroups<0>();
    __syncthreads();
    const int next = first + kDeltaChunk;
    stages[next / kDeltaChunk % kStages].StartCopy(workspace, {run.rows.first + next, run.rows.count - next}, head);
    ChunkSums sums = {};
    TakeChunk(stages[first / kDeltaChunk % kStages], count, state, sums);
#pragma unroll
    for (int i = 0; i < 8; ++i) outputs[TokenOf(i / 4, i)][column_of(i) / 4].at[column_of(i) % 4] = sums[i / 4][i % 4];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (warp + i * kScanWarps < count) norms[i].Store(outputs[warp + i * kScanWarps][Lane()]);
    }
  }

  float* new_state = call.HeadState(run.slots.to, head);
  for_each_element(new_state, [](float own, float& stored) { stored = own; });
  if (threadIdx.x == 0) call.DeferredCount(new_state) = 0;
  UpdateHistory<T>(call, run, head);
  WaitForCopyGroups<0>();
}

}  // namespace

size_t ChunkedRowBytes(const DeltaShape& shape) {
  return sizeof(__half) * (2 * shape.key_heads + shape.value_heads) * kDeltaHead +
         sizeof(TokenFactors<__half>) * shape.value_heads;
}

void RecurInChunks(Stream& stream, const DeltaCall& call, std::byte* rows) {
  const DeltaShape& shape = call.net.shape;
  const std::span runs = call.states.host_prompt_chunks;
  const int longest = std::ranges::max(runs, {}, &RowRange::count).count;
  const dim3 convolved(CeilDiv(longest, kWarps * kWarpTokens), 2 * shape.key_heads + shape.value_heads, runs.size());
  const dim3 solved(CeilDiv(longest, kDeltaChunk), CeilDiv(shape.value_heads, kWarps), runs.size());
  WithHalfType(call.output.dtype, [&]<typename T>(T) {
    const Workspace<T> workspace{rows, shape, ChunkedRowBytes(shape)};
    stream.Launch(ConvolveKernel<T>, {convolved, kThreads}, call, workspace);
    stream.Launch(SolveKernel<T>, {solved, kThreads}, call, workspace);
    stream.Launch(ScanKernel<T>, {dim3(shape.value_heads, runs.size()), kScanWarps * kWarpSize}, call, workspace);
  });
}

}  // namespace rote::cuda
