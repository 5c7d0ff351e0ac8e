// A task takes a row. Nothing is sorted: top-k and top-p each become a lowest kept logit, found by bisection.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

#include "kernels/cpu/ops.h"
#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sample.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rote::cpu::HWY_NAMESPACE {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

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

// weights = exp((logits - highest) / temperature), and 0 for logits under `cutoff`.
void Exponentiate(std::span<const float> logits, float highest, float temperature, float cutoff, float* weights) {
  const int vocab = static_cast<int>(logits.size());
  for (int i = 0; i < vocab; i += kLanes) {
    const Vector logit = LoadUpTo(&logits[i], vocab - i);
    const Vector scaled = hn::Div(hn::Sub(logit, hn::Set(kFloats, highest)), hn::Set(kFloats, temperature));
    StoreUpTo(hn::IfThenElseZero(hn::Ge(logit, hn::Set(kFloats, cutoff)), ExpOfNonPositive(scaled)), weights + i,
              vocab - i);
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

// The lowest level that has less than `limit` of weight above it, and `highest` at most.
float Cutoff(std::span<const float> logits, const float* weights, float highest, double limit) {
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

int32_t Choose(std::span<const float> logits, float highest, const SampleRow& row, float* weights) {
  const SamplingSettings& settings = row.settings;
  const int vocab = static_cast<int>(logits.size());
  if (settings.temperature == 0) return static_cast<int32_t>(std::ranges::find(logits, highest) - logits.begin());

  float cutoff = std::numeric_limits<float>::lowest();  // A token that is not allowed lies below it.
  if (settings.top_k > 0 && settings.top_k < vocab) {
    std::fill_n(weights, vocab, 1.0F);
    cutoff = std::max(cutoff, Cutoff(logits, weights, highest, settings.top_k));
  }
  if (settings.top_p < 1) {
    Exponentiate(logits, highest, settings.temperature, cutoff, weights);
    const double limit = settings.top_p * WeightAbove(logits, weights, -kInfinity);
    cutoff = std::max(cutoff, Cutoff(logits, weights, highest, limit));
  }
  const float lowest_scaled = std::max(std::log(settings.min_p), -GumbelNoise::kReach);

  const GumbelNoise noise(row);
  int32_t chosen = 0;
  float best = -kInfinity;
  for (int32_t token = 0; token < vocab; ++token) {
    if (logits[token] < cutoff) continue;
    const float scaled = (logits[token] - highest) / settings.temperature;
    if (scaled < lowest_scaled) continue;
    if (const float score = scaled + noise(token); score > best) {
      best = score;
      chosen = token;
    }
  }
  return chosen;
}

void FillLogprobs(std::span<const float> logits, float highest, int32_t chosen, int top_count, float* weights,
                  SampleLogprobs& logprobs) {
  Exponentiate(logits, highest, 1, -kInfinity, weights);
  const auto log_total = static_cast<float>(std::log(WeightAbove(logits, weights, -kInfinity)));
  logprobs.chosen = logits[chosen] - highest - log_total;
  if (top_count == 0) return;

  // An insertion sort on the logits, which few tokens enter.
  const std::span top(logprobs.top, top_count);
  std::ranges::fill(top, TokenLogprob{.token = 0, .logprob = -kInfinity});
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] <= top.back().logprob) continue;
    int place = top_count - 1;
    for (; place > 0 && top[place - 1].logprob < logits[token]; --place) top[place] = top[place - 1];
    top[place] = {.token = token, .logprob = logits[token]};
  }
  for (TokenLogprob& entry : top) entry.logprob = entry.logprob - highest - log_total;
}

// Applies the row's penalties and mask, and returns the highest logit.
float Adjust(const SampleRow& row, const SeenToken* seen, std::span<float> logits) {
  for (const SeenToken& entry : std::span(seen + row.first_seen, row.seen_count)) {
    logits[entry.token] = Penalise(logits[entry.token], row.settings, entry.times_generated);
  }
  if (row.allowed == nullptr) return Highest(logits);
  float highest = -kInfinity;
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (!HasToken(row.allowed, token)) logits[token] = -kInfinity;
    highest = std::max(highest, logits[token]);
  }
  return highest;
}

int32_t SampleOne(std::span<const float> logits, const SampleRow& row, const SeenToken* seen, float* scratch,
                  SampleLogprobs* logprobs) {
  const float highest = Highest(logits);
  if (std::isnan(highest)) return kNonFiniteLogits;
  float* weights = scratch;
  int32_t chosen = row.forced_token;
  if (chosen < 0 && (row.settings.has_penalties() || row.allowed != nullptr)) {
    const std::span adjusted(scratch + logits.size(), logits.size());
    std::ranges::copy(logits, adjusted.begin());
    chosen = Choose(adjusted, Adjust(row, seen, adjusted), row, weights);
  } else if (chosen < 0) {
    chosen = Choose(logits, highest, row, weights);
  }
  if (row.top_logprobs >= 0) FillLogprobs(logits, highest, chosen, row.top_logprobs, weights, *logprobs);
  return chosen;
}

}  // namespace
}  // namespace rote::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rote::cpu {

HWY_EXPORT(SampleOne);

int SampleScratchFloats(int vocab) { return 2 * vocab; }

void Sample(Workers& workers, Matrix logits, const SampleRow* rows, const SeenToken* seen, int32_t* tokens,
            SampleLogprobs* logprobs) {
  workers.threads.Run(logits.rows, [&](int row, int thread) {
    const std::span<const float> row_logits(logits.row<float>(row), logits.cols);
    SampleLogprobs* row_logprobs = rows[row].top_logprobs < 0 ? nullptr : logprobs + row;
    tokens[row] =
        HWY_DYNAMIC_DISPATCH(SampleOne)(row_logits, rows[row], seen, workers.scratch.row<float>(thread), row_logprobs);
  });
}

}  // namespace rote::cpu
#endif  // HWY_ONCE
