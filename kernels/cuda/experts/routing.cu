#include "kernels/cuda/experts/routing.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

namespace rote::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSortThreads = 1024;
constexpr int kSortWarps = kSortThreads / kWarpSize;

// An integer that is larger for a larger logit. NaN is the largest, so it is chosen and spoils the weights. None is 0.
__device__ inline uint32_t RankOf(float logit) {
  if (isnan(logit)) return ~0U;
  const uint32_t bits = __float_as_uint(logit + 0.0F);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

// By one warp. Lane i has experts i, i + 32, and so on, and in the end the i-th choice.
__device__ inline void Choose(const Routing& routing, int token) {
  constexpr int kLaneExperts = ExpertShape::kMostOnGpu / kWarpSize;
  const ExpertShape& shape = routing.shape;
  const float* logits = static_cast<const float*>(routing.logits.data) + int64_t{token} * routing.logits.cols;
  const auto logit_of = [&](int expert) {
    return logits[expert] + (routing.bias != nullptr ? routing.bias[expert] : 0);
  };
  float own_logits[kLaneExperts];
  uint32_t ranks[kLaneExperts];
#pragma unroll
  for (int i = 0, expert = Lane(); i < kLaneExperts; ++i, expert += kWarpSize) {
    own_logits[i] = expert < shape.count ? logit_of(expert) : -INFINITY;
    ranks[i] = expert < shape.count ? RankOf(own_logits[i]) : 0;
  }
  int own_choice = 0;
  for (int choice = 0; choice < shape.chosen; ++choice) {
    uint32_t best = 0;
    uint32_t expert = 0;
#pragma unroll
    for (int i = 0; i < kLaneExperts; ++i) {
      if (ranks[i] > best) best = ranks[i], expert = i * kWarpSize + Lane();
    }
    expert = __reduce_min_sync(kWholeWarp, best == __reduce_max_sync(kWholeWarp, best) ? expert : ~0U);
#pragma unroll
    for (int i = 0; i < kLaneExperts; ++i) ranks[i] = i * kWarpSize + Lane() == static_cast<int>(expert) ? 0 : ranks[i];
    if (Lane() == choice) own_choice = expert;
  }

  const float logit = logit_of(own_choice);
  const float scale = routing.scales != nullptr ? routing.scales[own_choice] : 1;
  const float largest = __shfl_sync(kWholeWarp, logit, 0);
  const float weight = Lane() < shape.chosen ? expf(logit - largest) : 0;
  float total = weight;
  if (!routing.renormalises) {
    total = 0;
#pragma unroll
    for (const float each : own_logits) total += expf(each - largest);
  }
  total = WarpReduce(total, Sum{});
  if (Lane() < shape.chosen)
    routing.choices[token * shape.chosen + Lane()] = {own_choice, Lane(), weight / total * scale};
  // One token's experts all differ, so its places need no sorting.
  if (Lane() < shape.chosen && routing.logits.rows == 1) routing.runs[Lane()] = {own_choice, {Lane(), 1}};
}

// A warp takes a token.
__global__ void __launch_bounds__(kThreads) ChooseKernel(const __grid_constant__ Routing routing) {
  FollowLastKernel();
  const int token = (blockIdx.x * kThreads + threadIdx.x) / kWarpSize;
  if (token < routing.logits.rows) Choose(routing, token);
}

// The sums of the values of the threads before this one.
__device__ inline int2 SumsBefore(int2 value) {
  __shared__ int2 of_warp[kSortWarps];
  int2 sums = value;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int2 before{__shfl_up_sync(kWholeWarp, sums.x, distance), __shfl_up_sync(kWholeWarp, sums.y, distance)};
    if (Lane() >= distance) sums = {sums.x + before.x, sums.y + before.y};
  }
  if (Lane() == kWarpSize - 1) of_warp[threadIdx.x / kWarpSize] = sums;
  __syncthreads();
  const int2 earlier = Lane() < static_cast<int>(threadIdx.x / kWarpSize) ? of_warp[Lane()] : int2{};
  return {sums.x - value.x + __reduce_add_sync(kWholeWarp, earlier.x),
          sums.y - value.y + __reduce_add_sync(kWholeWarp, earlier.y)};
}

// A counting sort in one block, with a thread for each expert. An expert's places are in no fixed order, which no
// result depends on.
__global__ void __launch_bounds__(kSortThreads) SortKernel(const __grid_constant__ Routing routing, bool chooses) {
  static_assert(ExpertShape::kMostOnGpu <= kSortThreads);
  __shared__ int counts[kSortThreads];
  counts[threadIdx.x] = 0;
  FollowLastKernel();
  if (const int token = threadIdx.x / kWarpSize; chooses && token < routing.logits.rows) Choose(routing, token);
  for (int run = threadIdx.x; run < routing.most_runs; run += kSortThreads) routing.runs[run] = {};
  __syncthreads();
  const int places = routing.logits.rows * routing.shape.chosen;
  for (int i = threadIdx.x; i < places; i += kSortThreads) atomicAdd(&counts[routing.choices[i].expert], 1);
  __syncthreads();

  const int count = counts[threadIdx.x];
  const int most = routing.most_run_places;
  const auto [first_place, first_run] = SumsBefore({count, CeilDiv(count, most)});
  counts[threadIdx.x] = first_place;
  for (int done = 0; done < count; done += most) {
    routing.runs[first_run + done / most] = {static_cast<int>(threadIdx.x),
                                             {first_place + done, min(most, count - done)}};
  }
  __syncthreads();
  for (int i = threadIdx.x; i < places; i += kSortThreads) {
    routing.choices[i].place = atomicAdd(&counts[routing.choices[i].expert], 1);
  }
}

// A block takes a choice.
template <typename Word>
__global__ void __launch_bounds__(kThreads)
    GatherKernel(const Choice* choices, int chosen, const Word* tokens, int words, Word* places) {
  FollowLastKernel();
  tokens += int64_t{blockIdx.x} / chosen * words;
  places += int64_t{choices[blockIdx.x].place} * words;
  for (int word = threadIdx.x; word < words; word += kThreads) places[word] = tokens[word];
}

// Grid: (tokens, slices of a token).
template <int kPack>
__global__ void __launch_bounds__(kThreads)
    CombineKernel(const __grid_constant__ Routing routing, ExpertOutputs outputs, bool adds, Matrix residual) {
  using Floats = Pack<float, kPack>;
  FollowLastKernel();
  const int64_t token = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kPack;
  if (column >= residual.cols) return;
  float* sum = static_cast<float*>(residual.data) + token * residual.cols + column;
  Floats sums = adds ? Floats::Load(sum) : Floats{};
  const auto add = [&](const float* rows, int64_t row, float weight) {
    const Floats values = Floats::Load(rows + row * residual.cols + column);
#pragma unroll
    for (int i = 0; i < kPack; ++i) sums.at[i] = fmaf(values.at[i], weight, sums.at[i]);
  };
  const Choice* choices = routing.choices + token * routing.shape.chosen;
#pragma unroll 8
  for (int i = 0; i < routing.shape.chosen; ++i) add(outputs.places, choices[i].place, choices[i].weight);
  if (outputs.bias != nullptr) {
#pragma unroll 4
    for (int i = 0; i < routing.shape.chosen; ++i) add(outputs.bias, choices[i].expert, choices[i].weight);
  }
  if (outputs.shared != nullptr) {
    const float logit =
        static_cast<const float*>(routing.logits.data)[token * routing.logits.cols + routing.shape.count];
    add(outputs.shared, token, 1 / (1 + expf(-logit)));
  }
  sums.Store(sum);
}

}  // namespace

void Route(Stream& stream, const Routing& routing) {
  const int tokens = routing.logits.rows;
  const bool chooses_apart = tokens == 1 || tokens > kSortWarps;
  if (chooses_apart) stream.Launch(ChooseKernel, {dim3(CeilDiv(tokens * kWarpSize, kThreads)), kThreads}, routing);
  if (tokens > 1) stream.Launch(SortKernel, {dim3(1), kSortThreads}, routing, !chooses_apart);
  stream.Fence();  // The matmuls fetch their experts' weights early.
}

void GatherTokens(Stream& stream, const Routing& routing, Matrix tokens, void* places) {
  const int bytes = BytesOf(tokens.dtype, tokens.cols);
  const auto launch = [&]<typename Word>(Word) {
    stream.Launch(GatherKernel<Word>, {dim3(tokens.rows * routing.shape.chosen), kThreads}, routing.choices,
                  routing.shape.chosen, tokens.row<Word>(0), bytes / sizeof(Word), static_cast<Word*>(places));
  };
  bytes % sizeof(uint4) == 0 ? launch(uint4{}) : launch(uint16_t{});
}

void CombineExperts(Stream& stream, const Routing& routing, ExpertOutputs outputs, bool adds, Matrix sums) {
  const int pack = sums.cols % 4 == 0 ? 4 : 1;
  stream.Launch(pack == 4 ? CombineKernel<4> : CombineKernel<1>,
                {dim3(sums.rows, CeilDiv(sums.cols, kThreads * pack)), kThreads}, routing, outputs, adds, sums);
}

}  // namespace rote::cuda
