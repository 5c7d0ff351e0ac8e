#include "kernels/cuda/ops/ops.cuh"
#include "kernels/cuda/runtime/primitives.cuh"

// One block samples one row, in a few passes over its logits. Nothing is sorted. Probabilities are summed in fixed
// point, so the order in which threads list candidates cannot change a result.
namespace rote::cuda {
namespace {

constexpr int kThreads = 1024;

// Maps floats to unsigned integers of the same order, and back.
__device__ uint32_t OrderedBits(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // The sum turns -0 into 0.
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}
__device__ float FromOrderedBits(uint32_t bits) { return __uint_as_float(bits >> 31 != 0 ? bits & 0x7fffffff : ~bits); }

// Ranks tokens by score, then by lower id.
struct Ranked {
  uint64_t key = 0;

  __device__ static Ranked Of(int token, float score) {
    return {uint64_t{OrderedBits(score)} << 32 | static_cast<uint32_t>(~token)};
  }
  __device__ int token() const { return ~static_cast<int>(key); }
  __device__ float score() const { return FromOrderedBits(key >> 32); }
  __device__ void Consider(int token, float score) { key = Max{}(key, Of(token, score).key); }
  __device__ Ranked BestOfBlock() const { return {BlockReduce<kThreads>(key, Max{})}; }
};

// Calls `visit(token, logit)` for this thread's share of a row.
template <typename Visit>
__device__ void ForEachLogit(const float* logits, int vocab, const Visit& visit) {
  if (vocab % 4 != 0) {
    for (int token = threadIdx.x; token < vocab; token += kThreads) visit(token, logits[token]);
    return;
  }
  constexpr int kInFlight = 4;
  for (int first = threadIdx.x * 4; first < vocab; first += kInFlight * kThreads * 4) {
    Pack<float, 4> packs[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      packs[i] = Pack<float, 4>::Load(logits + min(first + i * kThreads * 4, vocab - 4));
#pragma unroll
    for (int i = 0; i < kInFlight * 4; ++i) {
      const int token = first + i / 4 * kThreads * 4 + i % 4;
      if (token < vocab) visit(token, packs[i / 4].at[i % 4]);
    }
  }
}

// The tokens that may be sampled, with their logits after penalties.
struct Candidates {
  struct Entry {
    int token;
    float logit;
  };
  const float* logits;
  int vocab;
  SamplingSettings settings;
  const SeenToken* seen;
  int seen_count;
  const uint32_t* allowed;            // May be null.
  const uint32_t* skipped = nullptr;  // Null, or in shared memory a bit for each token that is seen or not allowed.
  bool is_shortlist = false;          // If so, each thread has at most one: its `entry`.
  Entry entry{-1, 0};

  __device__ void Skip(uint32_t* bits) {
    for (int word = threadIdx.x; word < CeilDiv(vocab, 32); word += kThreads) {
      bits[word] = allowed == nullptr ? 0 : ~allowed[word];
    }
    __syncthreads();
    for (int i = threadIdx.x; i < seen_count; i += kThreads) {
      atomicOr(&bits[seen[i].token / 32], 1U << seen[i].token % 32);
    }
    __syncthreads();
    skipped = bits;
  }

  template <typename Visit>
  __device__ void ForEach(const Visit& visit) const {
    if (is_shortlist) {
      if (entry.token >= 0) visit(entry.token, entry.logit);
      return;
    }
    ForEachLogit(logits, vocab, [&](int token, float logit) {
      if (skipped == nullptr || !HasToken(skipped, token)) visit(token, logit);
    });
    for (int i = threadIdx.x; i < seen_count; i += kThreads) {
      if (allowed != nullptr && !HasToken(allowed, seen[i].token)) continue;
      visit(seen[i].token, Penalise(logits[seen[i].token], settings, seen[i]));
    }
  }

  // Keeps only those at or above `floor`, if they are few enough.
  __device__ void TryShortlist(float floor) {
    __shared__ Entry entries[kThreads];
    __shared__ int count;
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    ForEach([&](int token, float logit) {
      if (logit < floor) return;
      const int slot = atomicAdd(&count, 1);
      if (slot < kThreads) entries[slot] = {token, logit};
    });
    __syncthreads();
    is_shortlist = count <= kThreads;
    if (is_shortlist && static_cast<int>(threadIdx.x) < count) entry = entries[threadIdx.x];
  }
};

// The highest float at or above which `count_from` finds k values in the block, built bit by bit.
template <typename Count>
__device__ float KthHighest(int k, const Count& count_from) {
  uint32_t bits = 0;
  for (uint32_t bit = 0x80000000; bit != 0; bit >>= 1) {
    if (count_from(FromOrderedBits(bits | bit)) >= k) bits |= bit;
  }
  return fmaxf(FromOrderedBits(bits), -INFINITY);  // No bits is NaN: there are fewer than k.
}

__device__ float TopKFloor(Candidates& candidates, int k, Ranked thread_best) {
  // The k-th highest of the threads' own highest logits is a close bound from below.
  candidates.TryShortlist(
      KthHighest(k, [&](float floor) { return __syncthreads_count(thread_best.score() >= floor); }));
  return KthHighest(k, [&](float floor) {
    int count = 0;
    candidates.ForEach([&](int, float logit) { count += logit >= floor ? 1 : 0; });
    return candidates.is_shortlist ? __syncthreads_count(count) : BlockReduce<kThreads>(count, Sum{});
  });
}

// Top-p is met by rejection: if the winner lies outside the kept set, so does all at or below it, and the contest is
// held again without those. The noise stays the same, so this finds exactly the kept set's winner.
__device__ int Draw(Candidates& candidates, const SampleRow& row, Ranked thread_best, float highest) {
  const SamplingSettings& settings = row.settings;
  const bool has_top_k = settings.top_k > 0 && settings.top_k < candidates.vocab;
  float floor = has_top_k ? TopKFloor(candidates, settings.top_k, thread_best) : -INFINITY;

  const auto scaled = [&](float logit) { return (logit - highest) / settings.temperature; };
  const auto mass_from = [&](float lowest) {
    uint64_t mass = 0;
    candidates.ForEach([&](int, float logit) {
      if (logit >= lowest) mass += __float2ull_rn(__expf(scaled(logit)) * 0x1p40F);
    });
    return static_cast<double>(BlockReduce<kThreads>(mass, Sum{}));
  };
  const double kept_mass = settings.top_p < 1 ? settings.top_p * mass_from(floor) : 0;
  const float lowest_scaled = fmaxf(logf(settings.min_p), -GumbelNoise::kReach);
  const GumbelNoise noise(row);
  __shared__ float winning_logit;
  while (true) {
    Ranked mine;
    float my_logit = 0;
    candidates.ForEach([&](int token, float logit) {
      if (logit < floor || scaled(logit) < lowest_scaled) return;
      mine.Consider(token, scaled(logit) + noise(token));
      if (mine.token() == token) my_logit = logit;
    });
    const Ranked winner = mine.BestOfBlock();
    if (settings.top_p >= 1) return winner.token();
    if (mine.key == winner.key) winning_logit = my_logit;
    __syncthreads();
    floor = nextafterf(winning_logit, INFINITY);
    if (floor > highest || mass_from(floor) < kept_mass) return winner.token();
  }
}

__device__ void WriteLogprobs(const float* logits, int vocab, Ranked best, int chosen, const SampleRow& row,
                              SampleLogprobs& out, TokenLogprob* probes) {
  const float highest = best.score();
  float total = 0;
  ForEachLogit(logits, vocab, [&](int, float logit) { total += expf(logit - highest); });
  const float log_total = logf(BlockReduce<kThreads>(total, Sum{}));
  if (threadIdx.x == 0) out.chosen = logits[chosen] - highest - log_total;
  for (int i = row.first_probe + threadIdx.x; i < row.first_probe + row.probe_count; i += kThreads) {
    probes[i].logprob = logits[probes[i].token] - highest - log_total;
  }
  for (int rank = 0; rank < min(row.top_logprobs, vocab); ++rank) {
    if (rank > 0) {
      Ranked next;
      ForEachLogit(logits, vocab, [&](int token, float logit) {
        if (Ranked::Of(token, logit).key < best.key) next.Consider(token, logit);
      });
      best = next.BestOfBlock();
    }
    if (threadIdx.x == 0) out.top[rank] = {best.token(), best.score() - highest - log_total};
  }
}

__global__ void __launch_bounds__(kThreads)
    SampleKernel(const float* all_logits, int vocab, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
                 SampleLogprobs* logprobs, TokenLogprob* probes) {
  extern __shared__ uint32_t skipped_bits[];
  FollowLastKernel();
  const SampleRow row = rows[blockIdx.x];
  const float* logits = all_logits + int64_t{blockIdx.x} * vocab;

  float thread_highest = -INFINITY;
  int thread_token = -1;
  float zero_if_finite = 0;
  ForEachLogit(logits, vocab, [&](int token, float logit) {
    zero_if_finite = fmaf(logit, 0, zero_if_finite);
    if (logit > thread_highest) thread_highest = logit, thread_token = token;
  });
  if (__syncthreads_or(zero_if_finite != 0) != 0) {
    if (threadIdx.x == 0) tokens[blockIdx.x] = kNonFiniteLogits;
    return;
  }
  Ranked thread_best = Ranked::Of(thread_token, thread_highest);
  const Ranked raw_best = thread_best.BestOfBlock();

  int token = row.forced_token;
  if (token < 0) {
    Candidates candidates{logits, vocab, row.settings, seen + row.first_seen, row.seen_count, row.allowed};
    Ranked best = raw_best;
    if (row.seen_count > 0 || row.allowed != nullptr) {
      candidates.Skip(skipped_bits);
      thread_best = Ranked::Of(-1, -INFINITY);
      candidates.ForEach([&](int candidate, float logit) { thread_best.Consider(candidate, logit); });
      best = thread_best.BestOfBlock();
    }
    token = row.settings.temperature > 0 ? Draw(candidates, row, thread_best, best.score()) : best.token();
  }
  if (threadIdx.x == 0) tokens[blockIdx.x] = token;
  if (row.top_logprobs >= 0) WriteLogprobs(logits, vocab, raw_best, token, row, logprobs[blockIdx.x], probes);
}

}  // namespace

void Sample(Stream& stream, Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
            SampleLogprobs* logprobs, TokenLogprob* probes) {
  stream.Launch(SampleKernel, {dim3(logits.rows), kThreads, sizeof(uint32_t) * CeilDiv(logits.cols, 32)},
                logits.row<float>(0), logits.cols, rows, seen, tokens, logprobs, probes);
}

}  // namespace rote::cuda
