#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <optional>
#include <random>
#include <set>
#include <utility>

#include "tests/kernels/harness.h"

namespace rote::test {
namespace {

constexpr int kMaxRows = 128;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr std::array<SamplingSettings, 15> kSettings = {{
    {},
    {.top_k = 3, .top_p = 0.5F},
    {.temperature = 1},
    {.temperature = 1e-30F},
    {.temperature = 5, .top_k = 1},
    {.temperature = 5, .top_k = 3},
    {.temperature = 1, .top_k = 1000000},
    {.temperature = 0.7F, .top_p = 0.6F},
    {.temperature = 3, .top_p = 1e-6F},
    {.temperature = 4, .top_k = 6, .top_p = 0.5F},
    {.temperature = 2, .min_p = 0.7F},
    {.repetition_penalty = 1.25F},
    {.presence_penalty = 0.5F},
    {.frequency_penalty = 0.25F},
    {0.8F, 40, 0.9F, 0.05F, 1.1F, -0.5F, 0.125F},
}};

// The likeliest first, and then the lowest id.
std::vector<int> RankTokens(const std::vector<double>& logits) {
  std::vector<int> ranked(logits.size());
  std::iota(ranked.begin(), ranked.end(), 0);
  std::ranges::sort(ranked, [&](int a, int b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; });
  return ranked;
}

// How many of the ranked tokens are kept, if the top-p and min-p limits are moved by `slack` towards keeping more.
size_t KeptCount(const std::vector<double>& logits, const std::vector<int>& ranked, const SamplingSettings& settings,
                 double slack) {
  const auto weight = [&](size_t rank) {
    return std::exp((logits[ranked[rank]] - logits[ranked[0]]) / settings.temperature);
  };
  const auto is_tied = [&](size_t rank) { return logits[ranked[rank]] == logits[ranked[rank - 1]]; };
  size_t top_k = settings.top_k == 0 ? ranked.size() : std::min<size_t>(settings.top_k, ranked.size());
  while (top_k < ranked.size() && is_tied(top_k)) ++top_k;
  double total = 0;
  for (size_t rank = 0; rank < top_k; ++rank) total += weight(rank);
  size_t kept = 1;
  for (double above = weight(0); kept < top_k; above += weight(kept++)) {
    if (is_tied(kept)) continue;
    if (settings.top_p < 1 && above >= settings.top_p * total * (1 + slack)) break;
    if (weight(kept) < settings.min_p * (1 - slack)) break;
  }
  return kept;
}

// The one right token, and any that float32 rounding could put in its place.
std::set<int> RightTokens(std::span<const float> raw, const SampleRow& row, const std::vector<SeenToken>& seen,
                          std::span<const uint32_t> mask) {
  constexpr double kSlack = 2e-5;
  const SamplingSettings& settings = row.settings;
  std::vector<double> logits(raw.begin(), raw.end());
  for (const auto [token, times, bias] : std::span(seen).subspan(row.first_seen, row.seen_count)) {
    logits[token] += bias;
    if (times == SeenToken::kUnseen) continue;
    logits[token] *= logits[token] > 0 ? 1.0 / settings.repetition_penalty : settings.repetition_penalty;
    if (times > 0) logits[token] -= settings.presence_penalty + static_cast<double>(settings.frequency_penalty) * times;
  }
  std::vector<int> ranked = RankTokens(logits);
  if (!mask.empty()) std::erase_if(ranked, [&](int token) { return (mask[token / 32] & 1U << token % 32) == 0; });
  if (settings.temperature == 0) return {ranked[0]};

  const GumbelNoise noise(row);
  std::vector<double> scores(KeptCount(logits, ranked, settings, kSlack));
  for (size_t rank = 0; rank < scores.size(); ++rank) {
    scores[rank] = (logits[ranked[rank]] - logits[ranked[0]]) / settings.temperature + noise(ranked[rank]);
  }
  const double best = std::ranges::max(std::span(scores).first(KeptCount(logits, ranked, settings, -kSlack)));
  std::set<int> tokens;
  for (size_t rank = 0; rank < scores.size(); ++rank) {
    if (scores[rank] >= best - kSlack) tokens.insert(ranked[rank]);
  }
  return tokens;
}

// The chosen token's, and then the likeliest tokens'.
Table LogprobValues(const SampleLogprobs& logprobs, int top_count) {
  Table values(1, 1 + top_count);
  values.cells[0] = logprobs.chosen;
  for (int i = 0; i < top_count; ++i) values.cells[1 + i] = logprobs.top[i].logprob;
  return values;
}

void ExpectRightLogprobs(std::span<const float> raw, int chosen, int top_count, const SampleLogprobs& actual) {
  const std::vector<double> logits(raw.begin(), raw.end());
  const std::vector<int> ranked = RankTokens(logits);
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - logits[ranked[0]]);
  const auto logprob = [&](int token) {
    const double value = logits[token] - logits[ranked[0]] - std::log(total);
    return Expected{value, kFloatSlack * (4 + std::abs(value))};
  };
  std::vector<Expected> expected = {logprob(chosen)};
  for (int i = 0; i < top_count; ++i) {
    EXPECT_EQ(actual.top[i].token, ranked[i]) << "at rank " << i;
    expected.push_back(logprob(ranked[i]));
  }
  ExpectClose("the log-probabilities", LogprobValues(actual, top_count), {expected});
}

// It has at least one token.
std::vector<uint32_t> RandomMask(int vocab, double share, uint64_t seed) {
  std::mt19937 random(seed);
  std::vector<uint32_t> mask(CeilDiv(vocab, 32));
  const auto certain = static_cast<int>(random() % vocab);
  for (int token = 0; token < vocab; ++token) {
    if (token == certain || std::bernoulli_distribution(share)(random)) mask[token / 32] |= 1U << token % 32;
  }
  return mask;
}

class SampleTest : public OpTest {
 protected:
  struct Results {
    std::vector<int32_t> tokens;
    std::vector<SampleLogprobs> logprobs;
    std::vector<TokenLogprob> probes;
  };

  Results Sample(const Table& logits, const std::vector<SampleRow>& rows, const std::vector<SeenToken>& seen = {},
                 const std::vector<TokenLogprob>& probes = {}) {
    if (std::exchange(reserved_vocab_, logits.cols) != logits.cols) {
      Reserve(backend(), {.activations = backend().ActivationType(DType::kBF16),
                          .rows = kMaxRows,
                          .generated_rows = kMaxRows,
                          .sampled_rows = kMaxRows,
                          .hidden = 64,
                          .ffn = 64,
                          .vocab = logits.cols,
                          .heads = {1, 1, 64}});
    }
    const DeviceTable device_logits(backend(), DType::kF32, logits);
    const Buffer device_rows = ToDevice(backend(), rows);
    const Buffer device_seen = ToDevice(backend(), seen);
    const Buffer tokens = ToDevice(backend(), std::vector<int32_t>(rows.size(), -99));
    const Buffer logprobs = ToDevice(backend(), std::vector(rows.size() * sizeof(SampleLogprobs), std::byte{0xff}));
    const Buffer device_probes = ToDevice(backend(), probes);
    backend().Sample(device_logits.matrix(), device_rows.data<SampleRow>(), device_seen.data<SeenToken>(),
                     tokens.data<int32_t>(), logprobs.data<SampleLogprobs>(), device_probes.data<TokenLogprob>());
    return {ToHost<int32_t>(backend(), tokens.data(), rows.size()),
            ToHost<SampleLogprobs>(backend(), logprobs.data(), rows.size()),
            ToHost<TokenLogprob>(backend(), device_probes.data(), probes.size())};
  }

  // Each row has the next of kSettings. The first `rows_alone` are also run alone. With `allowed_share`, most rows may
  // take only about that share of the tokens.
  void CheckSettings(const Table& logits, int rows_alone, std::optional<double> allowed_share = {}) {
    std::vector<std::vector<uint32_t>> masks(logits.rows);
    std::vector<Buffer> device_masks;
    std::vector<SampleRow> rows;
    std::vector<SeenToken> seen;
    for (int row = 0; row < logits.rows; ++row) {
      rows.push_back({.settings = kSettings[row % kSettings.size()],
                      .output_position = row % 11,
                      .seed = MixBits(row + logits.cols),
                      .first_seen = static_cast<int32_t>(seen.size()),
                      .top_logprobs = std::min(std::array{-1, 0, 5, kMaxTopLogprobs}[row % 4], logits.cols)});
      // Penalties and biases matter on the likeliest tokens.
      const std::vector<int> ranked = RankTokens({logits[row].begin(), logits[row].end()});
      for (int rank = 0; rank < std::min(logits.cols, 1500); rank += 1 + rank / 4 % 2) {
        const float bias = rank == 0 && row % 5 == 0 && logits.cols > 1 && !allowed_share
                               ? -std::numeric_limits<float>::infinity()
                               : std::array{0.0F, 0.0F, 1.5F, 0.0F, -2.0F}[(rank + row / 3) % 5];
        seen.push_back({ranked[rank], (rank + row / 2) % 4 - 1, bias});
        ++rows.back().seen_count;
      }
      if (!allowed_share || row % 7 == 6) continue;
      masks[row] = RandomMask(logits.cols, *allowed_share, row);
      rows.back().allowed = device_masks.emplace_back(ToDevice(backend(), masks[row])).data<uint32_t>();
      if (row % 2 == 0 && !rows.back().settings.has_penalties()) rows.back().seen_count = 0;
    }
    const Results results = Sample(logits, rows, seen);
    for (int row = 0; row < logits.rows; ++row) {
      SCOPED_TRACE(fmt::format("vocab {}, row {}, settings {}", logits.cols, row, row % kSettings.size()));
      const int token = results.tokens[row];
      const int top_count = rows[row].top_logprobs;
      const std::set<int> right = RightTokens(logits[row], rows[row], seen, masks[row]);
      if (!right.contains(token)) {
        ADD_FAILURE() << "chose " << token << " for " << *right.begin();
        continue;
      }
      if (top_count >= 0) ExpectRightLogprobs(logits[row], token, top_count, results.logprobs[row]);
      if (row >= rows_alone) continue;
      const Results alone = Sample(logits.Slice({row, 1}), {rows[row]}, seen);
      EXPECT_EQ(alone.tokens[0], token) << "alone";
      if (top_count < 0) continue;
      ExpectSameBits("the log-probabilities alone", LogprobValues(alone.logprobs[0], top_count),
                     LogprobValues(results.logprobs[row], top_count));
    }
  }

 private:
  int reserved_vocab_ = 0;
};

// A few likely tokens and a long tail, around `centre`.
Table RandomLogits(int rows, int vocab, float centre) {
  Table logits = RandomTable(rows, vocab, vocab);
  for (float& logit : logits.cells) logit = centre - 2 * std::log(std::numbers::sqrt3_v<float> - logit + 5e-5F);
  return logits;
}

TEST_F(SampleTest, EachSettingAgreesWithTheReference) {
  CheckSettings(RandomLogits(kMaxRows, 301, 0), 30);
  CheckSettings(RandomLogits(kMaxRows, 2048, -30), 0);
  CheckSettings(RandomLogits(kMaxRows, 7, 0), 0);
}

TEST_F(SampleTest, AMaskActsBeforeEverySettingAndLeavesLogprobsAlone) {
  for (const double share : {0.0, 0.01, 0.5, 0.97}) {
    CheckSettings(RandomLogits(60, 301, 0), 4, share);
    CheckSettings(RandomLogits(30, 4096, -30), 0, share);
  }
}

TEST_F(SampleTest, TiesAreKeptTogetherAndGreedyTakesTheLowestId) {
  for (const float centre : {3.0F, -1.6F}) {  // The second makes +0 and -0 the highest logits.
    Table logits = RandomTable(kMaxRows, 301, 31);
    for (float& logit : logits.cells) logit = std::round(logit + centre);
    CheckSettings(logits, 0);
  }
}

TEST_F(SampleTest, CutoffsKeepExactlyTheirTokens) {
  constexpr std::array kProbabilities = {0.12F, 0.25F, 0.08F, 0.2F, 0.15F, 0.1F, 0.1F};
  Table logits(kMaxRows, kProbabilities.size());
  for (size_t i = 0; i < logits.cells.size(); ++i) logits.cells[i] = std::log(kProbabilities[i % logits.cols]);
  const auto drawn = [&](SamplingSettings settings) {
    settings.temperature = 1;
    std::vector<SampleRow> rows(kMaxRows, {.settings = settings});
    for (int row = 0; row < kMaxRows; ++row) rows[row].seed = row;
    const std::vector<int32_t> tokens = Sample(logits, rows).tokens;
    return std::set(tokens.begin(), tokens.end());
  };
  EXPECT_EQ(drawn({.top_k = 4}), (std::set{0, 1, 3, 4}));
  EXPECT_EQ(drawn({.top_k = 5}), (std::set{0, 1, 3, 4, 5, 6}));
  EXPECT_EQ(drawn({.top_p = 0.599F}), (std::set{1, 3, 4}));
  EXPECT_EQ(drawn({.top_p = 0.601F}), (std::set{0, 1, 3, 4}));
  EXPECT_EQ(drawn({.top_k = 3, .top_p = 0.749F}), (std::set{1, 3}));
  EXPECT_EQ(drawn({.top_k = 3, .top_p = 0.751F}), (std::set{1, 3, 4}));
  EXPECT_EQ(drawn({.min_p = 0.601F}), (std::set{1, 3}));
  EXPECT_EQ(drawn({.min_p = 0.599F}), (std::set{1, 3, 4}));
}

TEST_F(SampleTest, TopKKeepsItsCountWhereverTheLikeliestTokensLie) {
  constexpr int kVocab = 211;  // A prime, so that each stride visits every token.
  constexpr int kRounds = 16;
  for (const int stride : {1, kVocab - 1, 89}) {
    Table logits(kMaxRows, kVocab);
    for (size_t i = 0; i < logits.cells.size(); ++i) logits.cells[i] = -1.0F - static_cast<float>(i * stride % kVocab);
    const std::vector<int> ranked = RankTokens({logits[0].begin(), logits[0].end()});
    for (const int top_k : {1, 2, 16, 17, 70, 106}) {
      std::vector<SampleRow> rows(kMaxRows, {.settings = {.temperature = 1e6F, .top_k = top_k}});
      std::set<int> drawn;
      for (int round = 0; round < kRounds; ++round) {
        for (int row = 0; row < kMaxRows; ++row) rows[row].seed = round * kMaxRows + row;
        for (const int32_t token : Sample(logits, rows).tokens) drawn.insert(token);
      }
      EXPECT_EQ(drawn, std::set(ranked.begin(), ranked.begin() + top_k)) << "stride " << stride;
    }
  }
}

TEST_F(SampleTest, LargeVocabularies) {
  CheckSettings(RandomLogits(kSettings.size(), 128256, 0), 3);
  CheckSettings(RandomLogits(kSettings.size(), 50257, 5), 0);
  CheckSettings(RandomLogits(kSettings.size(), 128256, 0), 0, 0.5);
}

TEST_F(SampleTest, ForcedTokenIsChosenAndScored) {
  const Table logits = RandomLogits(3, 301, 0);
  const std::vector<SampleRow> rows = {{.top_logprobs = 0, .forced_token = 0},
                                       {.settings = {.temperature = 2, .top_k = 1, .presence_penalty = 9},
                                        .seen_count = 1,
                                        .top_logprobs = 3,
                                        .forced_token = 300},
                                       {.forced_token = 17}};
  const Results results = Sample(logits, rows, {{300, 1}});
  EXPECT_EQ(results.tokens, (std::vector{0, 300, 17}));
  ExpectRightLogprobs(logits[0], 0, 0, results.logprobs[0]);
  ExpectRightLogprobs(logits[1], 300, 3, results.logprobs[1]);
}

TEST_F(SampleTest, ProbesGetTheModelsOwnLogprobsWhateverTheRowSamples) {
  constexpr int kVocab = 5003;
  constexpr int kProbes = 1500;
  const Table logits = RandomLogits(3, kVocab, 0);
  const Buffer mask = ToDevice(backend(), RandomMask(kVocab, 0.01, 0));
  const std::vector<SampleRow> rows = {{.top_logprobs = 0, .first_probe = kProbes - 1, .probe_count = 1},
                                       {.top_logprobs = 0},
                                       {.settings = {.temperature = 2, .top_k = 3, .presence_penalty = 9},
                                        .seen_count = 1,
                                        .top_logprobs = 3,
                                        .probe_count = kProbes - 1,
                                        .allowed = mask.data<uint32_t>()}};
  std::vector<TokenLogprob> probes(kProbes);
  for (int index = 0; index < kProbes; ++index) probes[index].token = index * 7 % kVocab;
  const Results results = Sample(logits, rows, {{7, 1, 2.0F}}, probes);
  for (const int index : {0, 1, 2, 1023, 1024, kProbes - 2, kProbes - 1}) {
    ASSERT_EQ(results.probes[index].token, probes[index].token);
    ExpectRightLogprobs(logits[index == kProbes - 1 ? 0 : 2], probes[index].token, 0,
                        {.chosen = results.probes[index].logprob});
  }
}

TEST_F(SampleTest, NonFiniteLogitsFailOnlyTheirRow) {
  const std::vector<SampleRow> kinds = {{}, {.settings = kSettings.back(), .top_logprobs = 5}, {.forced_token = 3}};
  for (const SampleRow& kind : kinds) {
    Table logits = RandomLogits(10, 1301, 0);
    std::vector<int32_t> expected(10, kNonFiniteLogits);
    expected[9] = Sample(logits.Slice({9, 1}), {kind}).tokens[0];
    EXPECT_GE(expected[9], 0);
    for (int row = 0; row < 9; ++row) {
      logits[row][std::array{0, 700, 1300}[row / 3]] = std::array{NAN, kInfinity, -kInfinity}[row % 3];
    }
    EXPECT_EQ(Sample(logits, std::vector(10, kind)).tokens, expected);
  }
}

TEST_F(SampleTest, ExtremeValuesStillGiveAToken) {
  Table logits(3, 4);
  logits.cells = {-3e38F, 3e38F, 0, 1, 1, 5, 2, 3, -1, -5, -2, -3};
  const std::vector<SampleRow> rows = {{.settings = {.temperature = 0.5F, .top_k = 3, .top_p = 0.9F}},
                                       {.settings = {.temperature = 1, .repetition_penalty = 2e-38F}, .seen_count = 1},
                                       {.settings = {.repetition_penalty = 3e38F}, .seen_count = 1}};
  EXPECT_EQ(Sample(logits, rows, {{1, 1}}).tokens, (std::vector{1, 1, 0}));
}

TEST(GumbelNoiseTest, StaysUnderItsBound) {
  const GumbelNoise noise({.seed = 1});
  for (int32_t token = 0; token < 1 << 20; ++token) ASSERT_LT(noise(token), noise.AtMost(token)) << token;
}

TEST_F(SampleTest, FrequenciesFollowTheSoftmax) {
  constexpr int kDraws = 32 * kMaxRows;
  constexpr float kTemperature = 0.5F;
  constexpr std::array kProbabilities = {0.05, 0.4, 0.01, 0.2, 0.1, 0.02, 0.15, 0.07};
  constexpr double kChiSquareLimit = 35;  // Seven degrees of freedom pass it about once in 100,000 tries.
  Table logits(kMaxRows, kProbabilities.size());
  for (size_t i = 0; i < logits.cells.size(); ++i) {
    logits.cells[i] = static_cast<float>(std::log(kProbabilities[i % kProbabilities.size()])) * kTemperature;
  }
  for (const bool varies_seed : {true, false}) {
    std::array<int, kProbabilities.size()> counts{};
    for (int draw = 0; draw < kDraws;) {
      std::vector<SampleRow> rows(kMaxRows, {.settings = {.temperature = kTemperature}});
      for (SampleRow& row : rows) {
        row.seed = varies_seed ? draw : 0;
        row.output_position = varies_seed ? 0 : draw;
        ++draw;
      }
      for (const int32_t token : Sample(logits, rows).tokens) ++counts.at(token);
    }
    double chi_square = 0;
    for (size_t token = 0; token < counts.size(); ++token) {
      const double expected = kDraws * kProbabilities[token];
      chi_square += (counts[token] - expected) * (counts[token] - expected) / expected;
    }
    EXPECT_LT(chi_square, kChiSquareLimit) << (varies_seed ? "over seeds" : "over positions");
  }
}

}  // namespace
}  // namespace rote::test
