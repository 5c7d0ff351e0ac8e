#include <algorithm>

#include "kernels/cuda/attention/attention.cuh"
#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {
namespace {

// Every product has this one padded shape, and key tiles lie at fixed positions, so cuBLAS always sums alike.
// Per KV head, a tile's queries are numbered token by token: [kv_heads, kTileTokens · group, ...].
constexpr int kTileTokens = 32;
constexpr int kTileKeys = 512;
constexpr int kThreads = 128;

struct SoftmaxState {
  float max_score;
  float weight;
};

// In kernels whose grid is (kTileTokens · group, KV heads), a block has one query.
struct BlockQuery {
  int token;
  int64_t index;  // In the tile's buffers.
  int start;      // In its row of the step's queries and output.

  __device__ explicit BlockQuery(HeadShape shape)
      : token(blockIdx.x / shape.group()),
        index(int64_t{blockIdx.y} * gridDim.x + blockIdx.x),
        start((blockIdx.y * shape.group() + blockIdx.x % shape.group()) * shape.head_dim) {}
};

template <typename T>
__global__ void StartTileKernel(AttentionCall call, RowRange tile, float* queries, float* sums, SoftmaxState* states) {
  FollowLastKernel();
  const int head_dim = call.kv.shape.head_dim;
  const BlockQuery query(call.kv.shape);
  const T* source = call.Query<T>(tile.first + query.token, query.start);
  for (int i = threadIdx.x; i < head_dim; i += kThreads) {
    queries[query.index * head_dim + i] = query.token < tile.count ? static_cast<float>(source[i]) : 0;
    sums[query.index * head_dim + i] = 0;
  }
  if (threadIdx.x == 0) states[query.index] = {.max_score = kNoScoreYet, .weight = 0};
}

// Grid: (kTileKeys, KV heads). Slots that no query sees may hold NaN, so they become zeros.
template <typename T>
__global__ void GatherKvKernel(PagedKv kv, const int32_t* page_table, int first_key, VisibleKeys wanted, float* keys,
                               float* values) {
  FollowLastKernel();
  const int key = first_key + blockIdx.x;
  const int64_t from = wanted.Contains(key) ? kv.Offset(page_table, key, blockIdx.y) : -1;
  const int64_t to = (int64_t{blockIdx.y} * kTileKeys + blockIdx.x) * kv.shape.head_dim;
  for (int i = threadIdx.x; i < kv.shape.head_dim; i += kThreads) {
    keys[to + i] = from >= 0 ? static_cast<float>(static_cast<const T*>(kv.keys)[from + i]) : 0;
    values[to + i] = from >= 0 ? static_cast<float>(static_cast<const T*>(kv.values)[from + i]) : 0;
  }
}

// Turns a query's scores into weights under its new maximum, and rescales what it summed under the old.
__global__ void SoftmaxStepKernel(HeadShape shape, AttentionSettings settings, const float* mask, float* scores,
                                  float* sums, SoftmaxState* states) {
  FollowLastKernel();
  const BlockQuery query(shape);
  using Floats = Pack<float, kTileKeys / kThreads>;
  const int first = threadIdx.x * (kTileKeys / kThreads);
  Floats values = Floats::Load(scores + query.index * kTileKeys + first);
  const Floats masks = Floats::Load(mask + query.token * kTileKeys + first);
  const SoftmaxState before = states[query.index];

  float max_score = before.max_score;
  for (int i = 0; i < kTileKeys / kThreads; ++i) {
    const float score = values.at[i] * settings.scale;
    values.at[i] =
        (settings.soft_cap != 0 ? settings.soft_cap * tanhf(score / settings.soft_cap) : score) + masks.at[i];
    max_score = fmaxf(max_score, values.at[i]);
  }
  max_score = BlockReduce<kThreads>(max_score, Max{});
  float weight = 0;
  for (float& value : values.at) weight += value = expf(value - max_score);
  weight = BlockReduce<kThreads>(weight, Sum{});
  values.Store(scores + query.index * kTileKeys + first);

  const float rescale = expf(before.max_score - max_score);
  for (int i = threadIdx.x; i < shape.head_dim; i += kThreads) sums[query.index * shape.head_dim + i] *= rescale;
  if (threadIdx.x == 0) states[query.index] = {max_score, fmaf(before.weight, rescale, weight)};
}

template <typename T>
__global__ void FinishTileKernel(AttentionCall call, RowRange tile, const float* sums, const SoftmaxState* states) {
  FollowLastKernel();
  const int head_dim = call.kv.shape.head_dim;
  const BlockQuery query(call.kv.shape);
  if (query.token >= tile.count) return;
  const int row = tile.first + query.token;
  T* output = static_cast<T*>(call.output) + int64_t{row} * call.kv.shape.query_width() + query.start;
  const SoftmaxState state = states[query.index];
  const float weight = state.weight + call.SinkWeight(query.start / head_dim, state.max_score);
  for (int i = threadIdx.x; i < head_dim; i += kThreads) {
    output[i] = static_cast<T>(sums[query.index * head_dim + i] / weight * call.Gate<T>(row, query.start + i));
  }
}

}  // namespace

void GeneralAttention::Reserve(BufferPool& pool, HeadShape shape) {
  Grow(pool, queries_, sizeof(float) * kTileTokens * shape.query_width());
  Grow(pool, keys_, sizeof(float) * kTileKeys * shape.kv_width());
  Grow(pool, values_, sizeof(float) * kTileKeys * shape.kv_width());
  Grow(pool, mask_, sizeof(float) * kTileTokens * kTileKeys);
  Grow(pool, scores_, sizeof(float) * kTileTokens * shape.heads * kTileKeys);
  Grow(pool, sums_, sizeof(float) * kTileTokens * shape.query_width());
  Grow(pool, softmax_state_, sizeof(SoftmaxState) * kTileTokens * shape.heads);
}

void GeneralAttention::Run(Stream& stream, Cublas& cublas, const AttentionCall& call, const StepView& step) {
  const std::span<const TokenRow> host_rows = step.host_rows;
  const int rows = static_cast<int>(host_rows.size());
  for (RowRange tile{}; tile.first < rows; tile.first += tile.count) {
    tile.count = 1;
    if (host_rows[tile.first].is_padding()) continue;
    // A generated row is alone, as a weight of zero would not hide a wrong draft's overflow from it.
    const int most = tile.first < step.generated_rows ? 1 : kTileTokens;
    for (; tile.count < most && tile.first + tile.count < rows; ++tile.count) {
      const TokenRow& next = host_rows[tile.first + tile.count];
      if (next.is_padding() || next.page_table != host_rows[tile.first].page_table) break;
    }
    WithType(call.queries.dtype,
             [&]<typename T>(T) { RunTile<T>(stream, cublas, call, tile, host_rows.subspan(tile.first, tile.count)); });
  }
}

template <typename T>
void GeneralAttention::RunTile(Stream& stream, Cublas& cublas, const AttentionCall& call, RowRange tile,
                               std::span<const TokenRow> host_rows) {
  const HeadShape shape = call.kv.shape;
  const int window = call.settings.window;
  VisibleKeys wanted(host_rows.front(), window);
  for (const TokenRow& row : host_rows) {
    wanted.first = std::min(wanted.first, VisibleKeys(row, window).first);
    wanted.last = std::max(wanted.last, row.last_key);
  }

  const int queries = kTileTokens * shape.group();
  const LaunchShape per_query{dim3(queries, shape.kv_heads), kThreads};
  const Product score_product{
      .rows = queries, .outputs = kTileKeys, .inputs = shape.head_dim, .batches = shape.kv_heads};
  const Product value_product{.rows = queries,
                              .outputs = shape.head_dim,
                              .inputs = kTileKeys,
                              .batches = shape.kv_heads,
                              .weight_is_transposed = true,
                              .accumulates = true};
  auto* states = softmax_state_.data<SoftmaxState>();
  stream.Launch(StartTileKernel<T>, per_query, call, tile, queries_.data<float>(), sums_.data<float>(), states);
  for (int first_key = wanted.first / kTileKeys * kTileKeys; first_key <= wanted.last; first_key += kTileKeys) {
    stream.Launch(GatherKvKernel<T>, {dim3(kTileKeys, shape.kv_heads), kThreads}, call.kv,
                  call.pages + host_rows.front().page_table, first_key, wanted, keys_.data<float>(),
                  values_.data<float>());
    CausalMask(stream, call.rows + tile.first, tile.count, first_key, window,
               {mask_.data(), DType::kF32, kTileTokens, kTileKeys});
    cublas.Multiply(score_product, queries_.data(), keys_.data(), scores_.data());
    stream.Launch(SoftmaxStepKernel, per_query, shape, call.settings, mask_.data<float>(), scores_.data<float>(),
                  sums_.data<float>(), states);
    cublas.Multiply(value_product, scores_.data(), values_.data(), sums_.data());
  }
  stream.Launch(FinishTileKernel<T>, per_query, call, tile, sums_.data<float>(), states);
}

}  // namespace rote::cuda
