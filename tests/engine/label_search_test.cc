#include "engine/answer/label_search.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "tests/engine/fake_tokenizer.h"

namespace rote {
namespace {

constexpr std::string_view kLetters = "abcde";
constexpr int kVocab = kLetters.size() + kEndTokens.size();

Model ModelOfLetters() {
  auto tokenizer = std::make_unique<FakeTokenizer>();
  for (const char letter : kLetters) tokenizer->Id(std::string(1, letter));
  return {.spec = {.vocab = kVocab}, .tokenizer = std::move(tokenizer)};
}

// A fake model, whose logits are a hash of all tokens so far.
double Logprob(std::span<const int32_t> before, int32_t token) {
  uint64_t state = 0;
  for (const int32_t earlier : before) state = MixBits(state + earlier + 1);
  const auto logit = [&](int32_t any) { return static_cast<double>(MixBits(state + 100 + any) % 1000) / 150; };
  double total = 0;
  for (int32_t any = 0; any < kVocab; ++any) total += std::exp(logit(any));
  return logit(token) - std::log(total);
}

double Probability(std::vector<int32_t> text, std::span<const int32_t> tokens) {
  double logprob = 0;
  for (const int32_t token : tokens) {
    logprob += Logprob(text, token);
    text.push_back(token);
  }
  return std::exp(logprob);
}

// From the definition: the longest labels first, each less what all those that it starts have kept.
std::vector<double> ExpectedScores(const std::vector<int32_t>& prompt, const Labels& labels) {
  std::map<std::string, double, std::greater<>> kept;
  for (const Label& label : labels.labels) kept[label.text] = Probability(prompt, label.tokens);
  for (auto& [text, probability] : kept) {
    for (const auto& [longer, share] : kept) probability -= longer != text && longer.starts_with(text) ? share : 0;
  }
  std::vector<double> scores;
  scores.reserve(labels.labels.size());
  for (const Label& label : labels.labels) {
    scores.push_back(
        std::log(kept[label.text] / static_cast<double>(std::ranges::count(labels.labels, label.text, &Label::text))));
  }
  return scores;
}

// Plays the engine's part. Returns how many steps came after the prompt's.
int RunSearch(LabelSearch& search, std::vector<int32_t> text) {
  int steps = 0;
  for (size_t position = text.size() - 1;; ++position) {
    SampleBatch batch;
    batch.Add({});
    search.Probe(batch);
    EXPECT_LT(position, text.size());
    for (TokenLogprob& probe : batch.probes) {
      probe.logprob = static_cast<float>(Logprob(std::span(text).first(position + 1), probe.token));
    }
    const SampleLogprobs logprobs{};
    const std::optional<Turn> turn = search.Take({.logprobs = &logprobs, .probes = batch.probes});
    if (!turn) return steps;
    if (turn->kind == Turn::Kind::kAsBefore) continue;
    EXPECT_EQ(position + 1, text.size());
    text.resize(turn->kept);
    text.insert(text.end(), turn->tokens.begin(), turn->tokens.end());
    position = turn->first_scored - 1;
    ++steps;
  }
}

std::shared_ptr<const Labels> LabelsOf(const std::vector<std::string>& texts) {
  return std::make_shared<const Labels>(texts, ModelOfLetters(), /*continues_text=*/false);
}

LabelSearch::Settings After(int length, bool lists_scores) {
  return {.length = length, .context = 100, .kv_tokens = 100, .lists_scores = lists_scores};
}

TEST(LabelSearchTest, ScoresAreThoseOfTheDefinitionAndNoWinnerIsLeftOut) {
  int left_out = 0;
  for (int seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937 random(seed);
    std::vector<std::string> texts(seed % 30 == 0 ? 400 : 1 + random() % 12);
    for (std::string& text : texts) {
      for (size_t size = 1 + random() % 6; size > 0; --size) text += kLetters[random() % (2 + seed % 4)];
    }
    const std::shared_ptr<const Labels> labels = LabelsOf(texts);
    const std::vector<int32_t> prompt = {seed, 3};
    const std::vector<double> expected = ExpectedScores(prompt, *labels);
    for (const bool lists_scores : {true, false}) {
      LabelSearch search(labels, After(2, lists_scores));
      RunSearch(search, prompt);
      for (size_t label = 0; label < texts.size(); ++label) {
        if (const std::optional<double> score = search.scores()[label]) {
          EXPECT_NEAR(*score, expected[label], 1e-3) << texts[label];
        } else {
          EXPECT_TRUE(!lists_scores || texts.size() > LabelSearch::kMostListed);
          ++left_out;
        }
      }
      EXPECT_NEAR(expected[ChooseLabel(*labels, search.scores(), {}, {})], std::ranges::max(expected), 1e-5);
    }
  }
  EXPECT_GT(left_out, 1000);
}

TEST(LabelSearchTest, ALabelTakesOneStepAndOneOfOneTokenNone) {
  for (const auto& [texts, steps] :
       std::map<std::vector<std::string>, int>{{{"a", "b", "c"}, 0}, {{"abcd", "b", "cde", "cda"}, 2}}) {
    LabelSearch search(LabelsOf(texts), After(1, /*lists_scores=*/true));
    EXPECT_EQ(RunSearch(search, {2}), steps);
  }
}

TEST(LabelSearchTest, ALabelBeyondTheContextOrTheCacheIsAnError) {
  for (const auto& [context, kv_tokens, code] :
       {std::tuple(4, 100, "truncated"), {100, 3, "out_of_memory"}, {5, 4, ""}}) {
    LabelSearch search(LabelsOf({"abcd", "b"}),
                       {.length = 1, .context = context, .kv_tokens = kv_tokens, .lists_scores = true});
    RunSearch(search, {2});
    EXPECT_EQ(search.error().value_or(Error("", "")).code(), code);
  }
}

TEST(LabelChoiceTest, DrawsFollowTheProbabilitiesAfterBiasesTemperatureAndFilters) {
  constexpr int kDraws = 20000;
  const std::shared_ptr<const Labels> labels = LabelsOf({"a", "b", "cc", "d"});
  const LabelScores scores = {std::log(0.01), std::log(0.04), std::log(0.03), std::log(0.02)};
  const auto expect_shares = [&](SamplingSettings settings, const std::vector<TokenBias>& biases,
                                 const std::vector<double>& weights) {
    std::vector<int> counts(4);
    for (uint64_t seed = 0; seed < kDraws; ++seed) {
      ++counts[ChooseLabel(*labels, scores, biases, {.settings = settings, .seed = seed})];
    }
    const double total = weights[0] + weights[1] + weights[2] + weights[3];
    for (int label = 0; label < 4; ++label) {
      const double share = weights[label] / total;
      EXPECT_NEAR(counts[label], kDraws * share, 4 * std::sqrt(kDraws * share * (1 - share))) << label;
    }
  };
  expect_shares({}, {}, {0, 1, 0, 0});
  expect_shares({.temperature = 1}, {}, {1, 4, 3, 2});
  expect_shares({.temperature = 0.5}, {}, {1, 16, 9, 4});
  expect_shares({.temperature = 1, .top_k = 2}, {}, {0, 4, 3, 0});
  expect_shares({.temperature = 1, .top_p = 0.75}, {}, {0, 4, 3, 2});
  expect_shares({.temperature = 1, .min_p = 0.6}, {}, {0, 4, 3, 0});
  expect_shares({.temperature = 1}, {{3, -INFINITY}, {4, std::log(3.0F)}}, {1, 0, 27, 2});
}

}  // namespace
}  // namespace rote
