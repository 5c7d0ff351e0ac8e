// A task takes a row. Nothing is sorted: top-k and top-p each become a lowest kept logit.

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <span>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sample.cc"
#include <hwy/foreach_target.h>
// After foreach_target.h, as it is compiled for each target.
#include <hwy/contrib/algo/find-inl.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kLowest = std::numeric_limits<float>::lowest();  // A token that is not allowed lies below it.

// NaN if any logit is not finite.
float Highest(std::span<const float> logits) {
  Vector highest = hn::Set(kFloats, logits[0]);
  Vector zero_if_finite = hn::Zero(kFloats);
  for (size_t i = 0; i < logits.size(); i += kLanes) {
    const Vector logit = hn::LoadNOr(hn::Set(kFloats, logits[0]), kFloats, &logits[i], logits.size() - i);
    highest = hn::Max(highest, logit);
    zero_if_finite = hn::MulAdd(logit, hn::Zero(kFloats), zero_if_finite);
  }
  return hn::ReduceMax(kFloats, highest) + hn::ReduceSum(kFloats, zero_if_finite);
}

// Calls visit(token) in order for each logit of at least `level`, which `visit` may raise. Few tokens are visited as a
// rule, so the rest are passed a vector at a time.
template <typename Visit>
HWY_INLINE void ForEachFrom(std::span<const float> logits, const float& level, const Visit& visit) {
  const int vocab = static_cast<int>(logits.size());
  for (int first = 0; first < vocab; first += kLanes) {
    if (hn::AllFalse(kFloats, hn::Ge(LoadUpTo(&logits[first], vocab - first), hn::Set(kFloats, level)))) continue;
    for (int token = first; token < std::min(first + kLanes, vocab); ++token) {
      if (logits[token] >= level) visit(token);
    }
  }
}

// The k-th highest logit, or the lowest float if fewer are finite. `candidates` has room for every logit.
float TopKCutoff(std::span<const float> logits, int k, float* candidates) {
  float cutoff = kLowest;
  int count = 0;
  const auto keep_highest = [&] {
    std::nth_element(candidates, candidates + k - 1, candidates + count, std::greater());
    cutoff = candidates[k - 1];
    count = k;
  };
  ForEachFrom(logits, cutoff, [&](int token) {
    candidates[count++] = logits[token];
    if (count == 2 * k) keep_highest();
  });
  if (count >= k) keep_highest();
  return cutoff;
}

// weights = exp((logits - highest) / temperature).
void Exponentiate(std::span<const float> logits, float highest, float temperature, float* weights) {
  const int vocab = static_cast<int>(logits.size());
  for (int i = 0; i < vocab; i += kLanes) {
    const Vector logit = LoadUpTo(&logits[i], vocab - i);
    const Vector scaled = hn::Div(hn::Sub(logit, hn::Set(kFloats, highest)), hn::Set(kFloats, temperature));
    StoreUpTo(ExpOfNonPositive(scaled), weights + i, vocab - i);
  }
}

// The weight of the tokens whose logits are above `level`.
double WeightAbove(std::span<const float> logits, const float* weights, float level) {
  constexpr int kRun = 32 * kLanes;  // Float sums are kept short, or a long tail of small weights would be lost.
  const int vocab = static_cast<int>(logits.size());
  double total = 0;
  for (int first = 0; first < vocab; first += kRun) {
    Vector sum = hn::Zero(kFloats);
    for (int i = first; i < std::min(first + kRun, vocab); i += kLanes) {
      const auto is_above = hn::Gt(LoadUpTo(&logits[i], vocab - i), hn::Set(kFloats, level));
      sum = hn::Add(sum, hn::IfThenElseZero(is_above, LoadUpTo(weights + i, vocab - i)));
    }
    total += hn::ReduceSum(kFloats, sum);
  }
  return total;
}

// Maps a float's bits to an integer of the same order, and back.
int32_t FlipNegative(int32_t bits) { return bits < 0 ? bits ^ std::numeric_limits<int32_t>::max() : bits; }

// The lowest level that has less than top_p of the weight above it, and `highest` at most, by bisection.
float TopPCutoff(std::span<const float> logits, float highest, const SamplingSettings& settings, float* weights) {
  Exponentiate(logits, highest, settings.temperature, weights);
  const double limit = settings.top_p * WeightAbove(logits, weights, -kInfinity);
  const auto level = [](int64_t rank) { return std::bit_cast<float>(FlipNegative(static_cast<int32_t>(rank))); };
  int64_t low = FlipNegative(std::bit_cast<int32_t>(-kInfinity));
  int64_t high = FlipNegative(std::bit_cast<int32_t>(highest));
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (WeightAbove(logits, weights, level(middle)) < limit) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return level(high);
}

// `scratch` has room for the logits twice.
int32_t Choose(std::span<const float> logits, float highest, const SampleRow& row, float* scratch) {
  const SamplingSettings& settings = row.settings;
  const int vocab = static_cast<int>(logits.size());
  if (settings.temperature == 0) return static_cast<int32_t>(hn::Find(kFloats, highest, logits.data(), logits.size()));

  float cutoff = settings.top_k > 0 && settings.top_k < vocab ? TopKCutoff(logits, settings.top_k, scratch) : kLowest;
  if (settings.top_p < 1) {
    std::span<const float> kept = logits;
    if (cutoff > kLowest) {
      size_t count = 0;
      ForEachFrom(logits, cutoff, [&](int token) { scratch[count++] = logits[token]; });
      kept = {scratch, count};
    }
    cutoff = std::max(cutoff, TopPCutoff(kept, highest, settings, scratch + vocab));
  }
  const float lowest_scaled = std::max(std::log(settings.min_p), -GumbelNoise::kReach);

  const GumbelNoise noise(row);
  int32_t chosen = 0;
  float best = -kInfinity;
  ForEachFrom(logits, cutoff, [&](int token) {
    const float scaled = (logits[token] - highest) / settings.temperature;
    if (scaled < lowest_scaled || scaled + noise.AtMost(token) <= best) return;
    if (const float score = scaled + noise(token); score > best) {
      best = score;
      chosen = token;
    }
  });
  return chosen;
}

void FillLogprobs(std::span<const float> logits, float highest, int32_t chosen, int top_count, float* weights,
                  SampleLogprobs& logprobs, std::span<TokenLogprob> probes) {
  Exponentiate(logits, highest, 1, weights);
  const auto log_total = static_cast<float>(std::log(WeightAbove(logits, weights, -kInfinity)));
  logprobs.chosen = logits[chosen] - highest - log_total;
  for (TokenLogprob& probe : probes) probe.logprob = logits[probe.token] - highest - log_total;
  if (top_count == 0) return;

  // An insertion sort on the logits, which few tokens enter.
  const std::span top(logprobs.top, top_count);
  std::ranges::fill(top, TokenLogprob{.token = 0, .logprob = -kInfinity});
  ForEachFrom(logits, top.back().logprob, [&](int token) {
    if (logits[token] == top.back().logprob) return;
    int place = top_count - 1;
    for (; place > 0 && top[place - 1].logprob < logits[token]; --place) top[place] = top[place - 1];
    top[place] = {.token = token, .logprob = logits[token]};
  });
  for (TokenLogprob& entry : top) entry.logprob = entry.logprob - highest - log_total;
}

// Applies the row's penalties and mask, and returns the highest logit.
float Adjust(const SampleRow& row, const SeenToken* seen, std::span<float> logits) {
  for (const SeenToken& entry : std::span(seen + row.first_seen, row.seen_count)) {
    logits[entry.token] = Penalise(logits[entry.token], row.settings, entry);
  }
  if (row.allowed == nullptr) return Highest(logits);
  static_assert(32 % kLanes == 0, "a vector's bits lie in one word");
  const hn::RebindToUnsigned<Floats> words;
  const auto lane_bits = hn::Shl(hn::Set(words, 1), hn::Iota(words, 0));
  const int vocab = static_cast<int>(logits.size());
  Vector highest = hn::Set(kFloats, -kInfinity);
  for (int i = 0; i < vocab; i += kLanes) {
    const auto has_bit = hn::TestBit(hn::Set(words, row.allowed[i / 32] >> i % 32), lane_bits);
    const auto is_allowed = hn::And(hn::RebindMask(kFloats, has_bit), hn::FirstN(kFloats, vocab - i));
    const Vector logit = hn::IfThenElse(is_allowed, LoadUpTo(&logits[i], vocab - i), hn::Set(kFloats, -kInfinity));
    StoreUpTo(logit, &logits[i], vocab - i);
    highest = hn::Max(highest, logit);
  }
  return hn::ReduceMax(kFloats, highest);
}

int32_t SampleOne(std::span<const float> logits, const SampleRow& row, const SeenToken* seen, float* scratch,
                  SampleLogprobs* logprobs, TokenLogprob* probes) {
  const float highest = Highest(logits);
  if (std::isnan(highest)) return kNonFiniteLogits;
  int32_t chosen = row.forced_token;
  if (chosen < 0 && (row.seen_count > 0 || row.allowed != nullptr)) {
    const std::span adjusted(scratch + 2 * logits.size(), logits.size());
    std::ranges::copy(logits, adjusted.begin());
    chosen = Choose(adjusted, Adjust(row, seen, adjusted), row, scratch);
  } else if (chosen < 0) {
    chosen = Choose(logits, highest, row, scratch);
  }
  if (row.top_logprobs >= 0) {
    FillLogprobs(logits, highest, chosen, row.top_logprobs, scratch, *logprobs,
                 std::span(probes + row.first_probe, row.probe_count));
  }
  return chosen;
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(SampleOne);

int SampleScratchFloats(int vocab) { return 3 * vocab; }

void Sample(Workers& workers, Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
            SampleLogprobs* logprobs, TokenLogprob* probes) {
  workers.threads.Run(logits.rows, [&](int row, int thread) {
    const std::span<const float> row_logits(logits.row<float>(row), logits.cols);
    SampleLogprobs* row_logprobs = rows[row].top_logprobs < 0 ? nullptr : logprobs + row;
    tokens[row] = HWY_DYNAMIC_DISPATCH(SampleOne)(row_logits, rows[row], seen, workers.scratch.row<float>(thread),
                                                  row_logprobs, probes);
  });
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
