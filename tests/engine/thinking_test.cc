// Dictated answers in each style of marks.

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

#include "engine/answer/generation.h"
#include "tests/engine/fake_tokenizer.h"

namespace rote {
namespace {

using Strings = std::vector<std::string>;

struct Style {
  const char* name;
  ThinkingStyle style;
  Strings prompt;
  // A mark is one token, and other text may be cut anywhere.
  Strings opening;
  Strings closing;
};

std::vector<Style> Styles() {
  return {
      {"TheModelOpensTags", ThinkingStyle::kTags, {"?"}, {"<think>"}, {"</think>"}},
      {"ThePromptOpensTags", ThinkingStyle::kTags, {"?", "<think>", "\n"}, {}, {"</think>"}},
      {"TheModelOpensAThought", ThinkingStyle::kThoughtChannel, {"?"}, {"<|channel>", "thought\n"}, {"<channel|>"}},
      {"ThePromptOpensAThought", ThinkingStyle::kThoughtChannel, {"<|channel>", "thought", "\n"}, {}, {"<channel|>"}},
      {"Channels",
       ThinkingStyle::kChannels,
       {"<|start|>", "user", "<|message|>", "?", "<|end|>", "<|start|>", "assistant"},
       {"<|channel|>", "analysis", "<|message|>"},
       {"<|end|>", "<|start|>", "assistant", "<|channel|>", "final", "<|message|>"}},
  };
}

class ThinkingTest : public testing::TestWithParam<Style> {
 protected:
  void SetUp() override {
    for (const char letter : std::string_view("\nasitnfl")) tokenizer.Id({letter});
    for (const Style& style : Styles()) {
      for (const Strings& pieces : {style.opening, style.closing}) Cut(pieces);
    }
    marks = FindThinkingMarks(GetParam().style, tokenizer).value_or(ThinkingMarks());
    for (const std::string& piece : GetParam().prompt) request.prompt.push_back(tokenizer.Id(piece));
  }

  std::vector<int32_t> Cut(const Strings& pieces) {
    std::vector<int32_t> tokens;
    std::string text;
    const auto flush = [&] {
      for (size_t size = 0; !text.empty(); text.erase(0, size)) {
        size = 1 + random() % 4;
        tokens.push_back(tokenizer.Id(text.substr(0, size)));
      }
    };
    for (const std::string& piece : pieces) {
      if (piece.starts_with('<')) {
        flush();
        tokens.push_back(tokenizer.Id(piece));
      } else {
        text += piece;
      }
    }
    flush();
    return tokens;
  }

  Generation Start() {
    streamed = thought = "";
    Generation generation(request, &tokenizer, kEndTokens, 1000, [this](std::string_view text) { streamed += text; });
    generation.SeparateThinking(request, marks, [this](std::string_view text) { thought += text; });
    return generation;
  }

  static Strings Joined(std::initializer_list<Strings> parts) {
    Strings all;
    for (const Strings& part : parts) all.insert(all.end(), part.begin(), part.end());
    return all;
  }

  // It must end at the last token, and no sooner.
  Result Dictate(const Strings& pieces) {
    Generation generation = Start();
    const std::vector<int32_t> tokens = Cut(pieces);
    for (const int32_t& token : tokens) EXPECT_EQ(generation.Accept(token, nullptr), &token == &tokens.back());
    return generation.TakeResult();
  }

  // A model that says "x" for ever, unless a token is dictated to it.
  Result Ramble() {
    Generation generation = Start();
    std::vector<SeenToken> seen;
    for (const int32_t token : Cut(GetParam().opening)) {
      EXPECT_EQ(generation.NextSample(seen).forced_token, -1);
      generation.Accept(token, nullptr);
    }
    for (bool has_ended = false; !has_ended;) {
      const int32_t forced = generation.NextSample(seen).forced_token;
      has_ended = generation.Accept(forced >= 0 ? forced : tokenizer.Id("x"), nullptr);
    }
    return generation.TakeResult();
  }

  std::mt19937 random{1};
  FakeTokenizer tokenizer;
  ThinkingMarks marks;
  Request request{.max_tokens = 200};
  std::string streamed;
  std::string thought;
};

TEST_P(ThinkingTest, ThinkingAndAnswerComeApartUnderAnySplit) {
  request.stop = {"final"};
  for (int trial = 0; trial < 300; ++trial) {
    const Result result = Dictate(
        Joined({GetParam().opening, {"thought: the final €.\n\nYes.\n"}, GetParam().closing, {"Fünf\n!", "<eot>"}}));
    ASSERT_FALSE(result.error);
    ASSERT_EQ(result.reasoning, "thought: the final €.\n\nYes.");
    ASSERT_EQ(result.text, "Fünf\n!");
    ASSERT_EQ(streamed, result.text);
    ASSERT_EQ(thought, "thought: the final €.\n\nYes.\n");
    ASSERT_FALSE(result.reached_budget);
  }
}

TEST_P(ThinkingTest, ASecondThoughtIsThinkingToo) {
  if (GetParam().opening.empty() || marks.has_channels()) return;
  const Strings& opening = GetParam().opening;
  const Strings& closing = GetParam().closing;
  const Result result = Dictate(Joined({opening, {"a"}, closing, opening, {"s"}, closing, {"Fünf", "<eot>"}}));
  EXPECT_EQ(result.reasoning, "a\ns");
  EXPECT_EQ(result.text, "Fünf");
  const Result later = Dictate(Joined({{"Fünf"}, opening, {"s"}, closing, {"!", "<eot>"}}));
  EXPECT_EQ(later.text, marks.title.empty() ? "Fünf<think>s</think>!" : "Fünf!");
}

TEST_P(ThinkingTest, ASchemaBindsOnlyTheAnswer) {
  request.constraint = std::make_shared<Constraint>(Json{{"const", 42}});
  request.may_think_first = true;
  Generation generation = Start();
  const std::vector<int32_t> tokens = Cut(Joined({GetParam().opening, {"No number."}, GetParam().closing}));
  for (const int32_t& token : tokens) {
    const Allowed allowed = generation.NextAllowed();
    EXPECT_TRUE(allowed.constraint == nullptr || (allowed.opening_thought && token == marks.open));
    ASSERT_FALSE(generation.Accept(token, nullptr));
  }
  EXPECT_NE(generation.NextAllowed().constraint, nullptr);
  EXPECT_TRUE(generation.Accept(tokenizer.Id("42"), nullptr));
  const Result result = generation.TakeResult();
  EXPECT_FALSE(result.error);
  EXPECT_EQ(result.text, "42");
}

TEST_P(ThinkingTest, ABudgetGivesAnAnswerAfterThatManyTokens) {
  request.answer_tokens = 3;
  for (const int budget : {0, 1, 7}) {
    request.thinking_budget = budget;
    const Result result = Ramble();
    EXPECT_FALSE(result.error);
    EXPECT_EQ(result.reasoning, std::string(budget, 'x'));
    EXPECT_EQ(result.text, "xxx");
    EXPECT_TRUE(result.reached_budget);
  }
}

TEST_P(ThinkingTest, EndingAmidTheThinkingIsAnError) {
  const Result ended = Dictate(Joined({GetParam().opening, {"Hmm", "<eot>"}}));
  EXPECT_EQ(ended.reasoning, "Hmm");
  for (const Result& result : {ended, Ramble()}) EXPECT_EQ(result.error.value_or(Error("", "")).code(), "truncated");
}

INSTANTIATE_TEST_SUITE_P(, ThinkingTest, testing::ValuesIn(Styles()),
                         [](const auto& style) { return style.param.name; });

class ChannelsTest : public ThinkingTest {};

TEST_P(ChannelsTest, OnlyTheFinalChannelAndCallsAreTheAnswer) {
  const auto message = [](const char* header, const char* text) {
    return Strings{"<|start|>", "assistant", "<|channel|>", header, "<|message|>", text};
  };
  const Strings analysis = {"<|channel|>", "analysis", "<|message|>", "A", "<|end|>"};
  Result result =
      Dictate(Joined({analysis, message("commentary", "B"), {"<|end|>"}, message("final json", "C"), {"<eot>"}}));
  EXPECT_EQ(result.reasoning, "A\nB");
  EXPECT_EQ(result.text, "C");
  result = Dictate(Joined({analysis, message("commentary to=functions.f json", "{}"), {"<eot>"}}));
  EXPECT_EQ(result.text, "to=functions.f {}");
  result = Dictate({"<|channel|>", "final", "<|message|>", "C", "<|end|>", "<eot>"});
  EXPECT_FALSE(result.error || result.reasoning);
  EXPECT_EQ(result.text, "C");
  EXPECT_TRUE(Dictate(Joined({analysis, {"<eot>"}})).error);
}

class RecipientTemplate : public ChatTemplate {
 public:
  [[nodiscard]] MarkedText Render(const Json& /*messages*/, const Json& /*arguments*/,
                                  const ChatOptions& /*options*/) const override {
    return {.text = "<|start|>assistant to=functions.probe<|channel|>commentary json<|message|>{}<|call|>"};
  }
  [[nodiscard]] bool KnowsRole(std::string_view /*role*/, const Json& /*arguments*/) const override { return true; }
};

TEST_P(ChannelsTest, AMessageToAFunctionIsACallUnderAnySplit) {
  const auto tools = std::make_shared<const Json>(Json::parse(R"([{"function": {"name": "go"}}])"));
  request.tool_use = ToolUse{FindCallSyntax(RecipientTemplate()), tools, ""};
  const std::vector<Strings> headers = {{"<|channel|>", "commentary to=functions.go ", "<|constrain|>", "json"},
                                        {" to=functions.go", "<|channel|>", "commentary json"}};
  for (int trial = 0; trial < 200; ++trial) {
    const Result result = Dictate(Joined({GetParam().opening,
                                          {"A", "<|end|>", "<|start|>", "assistant"},
                                          headers[trial % 2],
                                          {"<|message|>", R"({"s": "€ }"})", "<eot>"}}));
    ASSERT_EQ(result.reasoning, "A");
    ASSERT_EQ(result.text, "");
    ASSERT_EQ(result.tool_calls.size(), 1);
    ASSERT_EQ(result.tool_calls[0].name, "go");
    ASSERT_EQ(result.tool_calls[0].arguments, R"({"s":"€ }"})");
    ASSERT_EQ(result.finish_reason, FinishReason::kToolCalls);
  }
}

TEST_P(ChannelsTest, OneCallEndsTheAnswerBeforeItsLeastLength) {
  const auto tools = std::make_shared<const Json>(Json::parse(R"([{"function": {"name": "go"}}])"));
  request.tool_use = ToolUse{FindCallSyntax(RecipientTemplate()), tools, "", /*takes_one_call=*/true};
  const std::vector<int32_t> tokens = Cut({"<|channel|>", "commentary to=functions.go", "<|message|>", "{}"});
  request.min_tokens = request.max_tokens = static_cast<int>(tokens.size()) + 9;
  Generation generation = Start();
  for (size_t index = 0; index < tokens.size(); ++index) {
    ASSERT_EQ(generation.Accept(tokens[index], nullptr), index + 1 == tokens.size());
  }
  const Result result = generation.TakeResult();
  EXPECT_EQ(result.tool_calls.size(), 1);
  EXPECT_EQ(result.finish_reason, FinishReason::kToolCalls);
}

TEST_P(ChannelsTest, AModelThatWritesNoChannelStillMeetsItsBudget) {
  request = {.prompt = request.prompt, .max_tokens = 400, .thinking_budget = 5, .answer_tokens = 2};
  Generation generation = Start();
  std::vector<SeenToken> seen;
  for (bool has_ended = false; !has_ended;) {
    const int32_t forced = generation.NextSample(seen).forced_token;
    has_ended = generation.Accept(forced >= 0 ? forced : tokenizer.Id("x"), nullptr);
  }
  EXPECT_EQ(generation.TakeResult().text, "xx");
}

INSTANTIATE_TEST_SUITE_P(, ChannelsTest, testing::Values(Styles().back()),
                         [](const auto& style) { return style.param.name; });

}  // namespace
}  // namespace rote
