#include "engine/answer/generation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "engine/answer/stop_strings.h"
#include "tests/engine/fake_tokenizer.h"

namespace rote {
namespace {

using Strings = std::vector<std::string>;

TEST(StopStringsTest, HoldsBackOnlyWhatMayStartAStop) {
  StopStrings stops({"\n\nQ:"});
  EXPECT_EQ(stops.Push("one\n"), "one");
  EXPECT_EQ(stops.Push("\n"), "");
  EXPECT_EQ(stops.Push("\nQ"), "\n");
  EXPECT_EQ(stops.Push("uit\n"), "\n\nQuit");
  EXPECT_FALSE(stops.stopped());
  EXPECT_EQ(stops.Finish(), "\n");
}

TEST(StopStringsTest, TheStopThatStartsFirstWinsAndNothingFollowsIt) {
  StopStrings stops({"late", "early"});
  EXPECT_EQ(stops.Push("an early or late one, ea"), "an ");
  EXPECT_TRUE(stops.stopped());
  EXPECT_EQ(stops.Push("more"), "");
  EXPECT_EQ(stops.Finish(), "");
}

TEST(StopStringsTest, AgreesWithASearchOfTheWholeTextHoweverItIsCut) {
  std::mt19937 random(1);
  const auto word = [&](size_t longest) {
    std::string letters(1 + random() % longest, ' ');
    for (char& letter : letters) letter = "ab"[random() % 2];
    return letters;
  };
  constexpr int kTrials = 5000;
  int stopped = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const Strings words = {word(7), word(7)};
    StopStrings stops(words);
    std::string text;
    std::string passed;
    size_t first_stop = std::string::npos;
    for (int pieces = 0; pieces < 4 && first_stop == std::string::npos; ++pieces) {
      const std::string piece = word(3);
      text += piece;
      passed += stops.Push(piece);
      first_stop = std::min(text.find(words[0]), text.find(words[1]));
      ASSERT_EQ(stops.stopped(), first_stop != std::string::npos) << "trial " << trial;
    }
    ASSERT_EQ(passed + stops.Finish(), text.substr(0, first_stop)) << "trial " << trial;
    stopped += stops.stopped() ? 1 : 0;
  }
  EXPECT_GT(stopped, kTrials / 10);
  EXPECT_LT(stopped, kTrials - kTrials / 10);
}

class GenerationTest : public testing::Test {
 protected:
  Generation Start() {
    streamed.clear();
    return {request, &tokenizer, kEndTokens, kv_tokens, [this](std::string_view text) { streamed.emplace_back(text); }};
  }

  // The answer must end at the last piece, and what it streamed must add up to its text.
  Result Generate(const Strings& pieces) {
    Generation generation = Start();
    for (const std::string& piece : pieces) {
      EXPECT_EQ(generation.Accept(tokenizer.Id(piece), nullptr), &piece == &pieces.back()) << "at " << piece;
    }
    Result result = generation.TakeResult();
    std::string text;
    for (const std::string& part : streamed) text += part;
    EXPECT_EQ(result.text, text);
    return result;
  }

  FakeTokenizer tokenizer;
  Request request{.prompt = {7, 8, 7}, .max_tokens = 100};
  int kv_tokens = 1000;
  Strings streamed;
};

TEST_F(GenerationTest, EveryEndTokenEndsTheAnswerAndIsLeftOut) {
  for (const char* end : {"<eos>", "<eot>"}) {
    const Result result = Generate({"Hi", end});
    EXPECT_EQ(result.text, "Hi");
    EXPECT_EQ(result.tokens, std::vector{tokenizer.Id("Hi")});
    EXPECT_EQ(result.finish_reason, FinishReason::kStop);
    EXPECT_FALSE(result.error);
  }
}

TEST_F(GenerationTest, IgnoreEosRunsToTheLength) {
  request.ignore_eos = true;
  request.max_tokens = 4;
  const Result result = Generate({"a", "<eos>", "<eot>", "b"});
  EXPECT_EQ(result.text, "ab");
  EXPECT_EQ(result.tokens.size(), 4);
  EXPECT_EQ(result.finish_reason, FinishReason::kLength);
}

TEST_F(GenerationTest, AStopAcrossTokensIsFoundAndNeverStreamed) {
  request.stop = {"STOP"};
  EXPECT_EQ(Generate({"go S", "T", "OP and on"}).finish_reason, FinishReason::kStop);
  EXPECT_EQ(streamed, Strings{"go "});
}

TEST_F(GenerationTest, AHalfCharacterAfterTheStopIsNotFlushed) {
  request.stop = {"."};
  EXPECT_EQ(Generate({"Yes", ". \xE2"}).text, "Yes");
}

TEST_F(GenerationTest, AStopInTheLastAllowedTokenIsAStop) {
  request.stop = {"."};
  request.max_tokens = 2;
  EXPECT_EQ(Generate({"Yes", "."}).finish_reason, FinishReason::kStop);
}

TEST_F(GenerationTest, HeldBackTextComesOutAtAnEndTokenAndAtTheLength) {
  request.stop = {"STOP"};
  request.max_tokens = 2;
  Generate({"go ST", "<eot>"});
  EXPECT_EQ(streamed, (Strings{"go ", "ST"}));
  EXPECT_EQ(Generate({"go ST", "O"}).finish_reason, FinishReason::kLength);
  EXPECT_EQ(streamed, (Strings{"go ", "STO"}));
}

TEST_F(GenerationTest, StreamsWholeCharactersAndFindsAStopAmongByteTokens) {
  request.stop = {"€"};
  Generate({"\xE2", "\x82", "\xAD", "\xE2", "\x82", "\xAC"});
  EXPECT_EQ(streamed, Strings{"₭"});
  EXPECT_EQ(Generate({"a", "\xE2", "<eos>"}).text, "a\uFFFD");
}

TEST_F(GenerationTest, ALeadingSpaceStaysOnlyAfterRawText) {
  EXPECT_EQ(Generate({" a", " b", "<eos>"}).text, "a b");
  request.continues_text = true;
  EXPECT_EQ(Generate({" a", " b", "<eos>"}).text, " a b");
}

TEST_F(GenerationTest, FailsOnlyIfTheAnswerNeedsMoreKvThanThereIs) {
  kv_tokens = 4;
  request.max_tokens = 2;
  EXPECT_FALSE(Generate({"a", "b"}).error);
  request.max_tokens = 3;
  const Result result = Generate({"a", "b"});
  EXPECT_TRUE(result.error);
  EXPECT_EQ(result.text, "ab");
}

TEST_F(GenerationTest, NonFiniteLogitsFailTheAnswerAndKeepWhatCameBefore) {
  request.stop = {"STOP"};
  Generation generation = Start();
  EXPECT_FALSE(generation.Accept(tokenizer.Id("go ST"), nullptr));
  EXPECT_TRUE(generation.Accept(kNonFiniteLogits, nullptr));
  const Result result = generation.TakeResult();
  EXPECT_TRUE(result.error);
  EXPECT_EQ(result.tokens.size(), 1);
  EXPECT_EQ(result.text, "go ST");
}

TEST_F(GenerationTest, AConstrainedAnswerEndsAsSoonAsNothingCanFollow) {
  request.constraint = std::make_shared<Constraint>(Json{"cat", "category"});
  request.max_tokens = 2;
  for (const Strings& pieces : {Strings{" cat", "egory"}, Strings{"cat", "<eot>"}}) {
    const Result result = Generate(pieces);
    EXPECT_FALSE(result.error);
    EXPECT_EQ(result.finish_reason, FinishReason::kStop);
  }
}

TEST_F(GenerationTest, AConstrainedAnswerThatIsCutOrStraysIsAnError) {
  request.constraint = std::make_shared<Constraint>(Json{"cat", "category"});
  request.max_tokens = 2;
  const auto code = [&](const Strings& pieces) { return Generate(pieces).error.value_or(Error("", "")).code(); };
  EXPECT_EQ(code({"cat", "e"}), "truncated");
  EXPECT_EQ(code({"c", "at"}), "truncated");  // It might have gone on.
  EXPECT_EQ(code({"dog"}), "model_error");
  EXPECT_EQ(code({"ca", "<eos>"}), "model_error");
}

TEST_F(GenerationTest, PenaltiesSeeEachTokenOnceWithItsCountInTheAnswer) {
  request.sampling.repetition_penalty = 1.5;
  Generation generation(request, nullptr, kEndTokens, kv_tokens, nullptr);
  for (const int32_t token : {9, 8, 9}) generation.Accept(token, nullptr);
  std::vector<SeenToken> seen(2);  // Another row's.
  const SampleRow row = generation.NextSample(seen);
  EXPECT_EQ(row.output_position, 3);
  ASSERT_EQ(row.first_seen, 2);
  ASSERT_EQ(row.first_seen + row.seen_count, std::ssize(seen));
  std::vector<std::pair<int, int>> counts;
  for (const SeenToken& entry : std::span(seen).subspan(2)) counts.emplace_back(entry.token, entry.times_generated);
  EXPECT_EQ(counts, (decltype(counts){{7, 0}, {8, 1}, {9, 2}}));
}

TEST_F(GenerationTest, WithoutATokenizerThereAreTokensAndLogprobsButNoText) {
  request.logprobs = 1;
  Generation generation(request, nullptr, kEndTokens, kv_tokens, nullptr);
  const SampleLogprobs logprobs{.chosen = -2, .top = {{.token = 5, .logprob = -1}, {.token = 9, .logprob = -2}}};
  EXPECT_FALSE(generation.Accept(9, &logprobs));
  EXPECT_TRUE(generation.Accept(kEndOfText, &logprobs));
  const Result result = generation.TakeResult();
  EXPECT_FALSE(result.text);
  ASSERT_EQ(result.logprobs.size(), 1);
  EXPECT_EQ(result.logprobs[0].chosen.token, 9);
  EXPECT_EQ(result.logprobs[0].chosen.logprob, -2);
  ASSERT_EQ(result.logprobs[0].top.size(), 1);
  EXPECT_EQ(result.logprobs[0].top[0].token, 5);
}

}  // namespace
}  // namespace rote
