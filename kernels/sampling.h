#ifndef ROTE_KERNELS_SAMPLING_H_
#define ROTE_KERNELS_SAMPLING_H_

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/tensor.h"

// What Backend::Sample reads and writes, and the arithmetic that its implementations share.
namespace rote {

inline constexpr int kMaxTopLogprobs = 20;

// Applied in this order: biases, penalties, temperature, top-k, top-p, min-p. Tokens tied with a kept token are kept.
struct SamplingSettings {
  float temperature = 0;  // 0 takes the highest logit after penalties; ties go to the lowest id.
  int32_t top_k = 0;      // 0 keeps all.
  float top_p = 1;        // Keeps a token if those strictly above it hold less than this share of what top-k kept.
  float min_p = 0;        // Keeps a token whose probability is at least this times the highest.
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;

  [[nodiscard]] ROTE_HOST_DEVICE bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

// A token of the prompt or of the output so far, or one with a bias. A row lists each at most once.
struct SeenToken {
  static constexpr int32_t kUnseen = -1;

  int32_t token = 0;
  int32_t times_generated = 0;  // 0 if it is only in the prompt, and kUnseen if not even there.
  float bias = 0;               // Minus infinity bans it.
};

struct SampleRow {
  SamplingSettings settings;
  int32_t output_position = 0;  // How many tokens the request has generated before this one.
  uint64_t seed = 0;
  int32_t first_seen = 0;  // Its range in the step's list of SeenToken.
  int32_t seen_count = 0;
  int32_t top_logprobs = -1;  // -1: no log-probabilities. 0: the chosen token's. K: the K likeliest tokens' too.
  int32_t forced_token = -1;  // If not negative, the token to "choose", for scoring a given text.
  // Its range in the step's list of probes: tokens whose log-probabilities it wants too. They need top_logprobs >= 0.
  int32_t first_probe = 0;
  int32_t probe_count = 0;
  // Null, or a bit for each token, of which at least one is set. It acts before all settings.
  const uint32_t* allowed = nullptr;
};

ROTE_HOST_DEVICE inline bool HasToken(const uint32_t* bits, int token) {
  return (bits[token / 32] >> token % 32 & 1) != 0;
}

struct TokenLogprob {
  int32_t token = 0;
  float logprob = 0;
};

// In place of a token, when a row's logits hold NaN or an infinity.
inline constexpr int32_t kNonFiniteLogits = -1;

// Log-probabilities are those of the model's own logits, before any mask, penalties and temperature.
struct SampleLogprobs {
  float chosen = 0;
  TokenLogprob top[kMaxTopLogprobs];  // NOLINT(*-avoid-c-arrays): device code indexes it. Likeliest, then lowest id.
};

ROTE_HOST_DEVICE inline float Penalise(float logit, const SamplingSettings& settings, const SeenToken& seen) {
  logit += seen.bias;
  if (seen.times_generated != SeenToken::kUnseen) {
    logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
  }
  if (seen.times_generated > 0) {
    logit -= settings.presence_penalty + settings.frequency_penalty * static_cast<float>(seen.times_generated);
  }
  // An extreme penalty must not turn a finite logit into an infinity.
  constexpr float kLimit = 1e37F;
  return fminf(fmaxf(logit, -kLimit), kLimit);
}

// SplitMix64's finaliser: a bijection whose output bits each depend on every input bit.
ROTE_HOST_DEVICE constexpr uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// The sampled token is the kept one with the highest (logit - highest logit) / temperature + noise. The noise is a
// hash of (seed, output position, token), so a request's tokens depend on no generator state.
class GumbelNoise {
 public:
  // The noise lies between -3.2 and 22.9, so a token this far below the best, after temperature, never wins.
  static constexpr float kReach = 26.5F;

  ROTE_HOST_DEVICE explicit GumbelNoise(const SampleRow& row)
      : stream_(MixBits(MixBits(row.seed + kGoldenGamma) + static_cast<uint64_t>(row.output_position))) {}

  ROTE_HOST_DEVICE float operator()(int32_t token) const {
    // Winners come from near zero, where floats are dense. The cap keeps `tail` under 1.
    const float tail = fminf((static_cast<float>(Bits(token)) + 0.5F) * 0x1p-32F, 0x1.fffffep-1F);
    return -logf(-log1pf(-tail));
  }

  // An upper bound that takes no logarithm: the noise is under -ln(tail), and 0.7 is over ln 2.
  [[nodiscard]] float AtMost(int32_t token) const {
    return 0.7F * static_cast<float>(std::countl_zero(Bits(token)) + 1);
  }

 private:
  static constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

  [[nodiscard]] ROTE_HOST_DEVICE uint32_t Bits(int32_t token) const {
    return static_cast<uint32_t>(MixBits(stream_ + kGoldenGamma * (token + uint64_t{1})) >> 32);
  }

  uint64_t stream_;
};

}  // namespace rote

#endif  // ROTE_KERNELS_SAMPLING_H_
