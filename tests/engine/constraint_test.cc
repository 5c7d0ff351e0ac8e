#include "engine/constraint/constraint.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <nlohmann/json.hpp>
#include <random>
#include <string>
#include <vector>

#include "engine/constraint/mask_cache.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/engine/fake_tokenizer.h"

namespace rote {
namespace {

// The end-to-end tests hold these cases' labels to Python's jsonschema.
Json Cases() { return ParseJson(ReadWholeFile("tests/data/schemas/cases.json")); }

std::shared_ptr<Constraint> Compile(const Json& source) { return std::make_shared<Constraint>(source); }

constexpr size_t kLongestPiece = 12;

// Its tokens are every byte, and every short piece of the texts.
Model ModelOfPieces(const std::vector<std::string>& texts, FakeTokenizer*& tokenizer) {
  auto owned = std::make_unique<FakeTokenizer>();
  tokenizer = owned.get();
  for (int byte = 0; byte < 256; ++byte) tokenizer->Id(std::string(1, static_cast<char>(byte)));
  for (const std::string& text : texts) {
    for (size_t start = 0; start < text.size(); ++start) {
      for (size_t size = 1; size <= kLongestPiece; ++size) tokenizer->Id(text.substr(start, size));
      tokenizer->Id(text.substr(start));
    }
  }
  return {.spec = {.vocab = tokenizer->size() + 5},
          .defaults = {.end_tokens = {kEndOfText, kEndOfTurn}},
          .tokenizer = std::move(owned)};
}

Allowed NextOf(Matcher& matcher) {
  return {.constraint = matcher.constraint(), .state = matcher.state(), .end_tokens = matcher.may_end()};
}

TEST(ConstraintTest, AForkIsWhereOnlyListedStringsCanFollow) {
  const auto is_fork = [](const char* schema, std::string_view text) {
    Constraint constraint(ParseJson(schema));
    return constraint.pool().IsFork(constraint.pool().After(constraint.whole(), text));
  };
  EXPECT_TRUE(is_fork(R"({"enum": ["a", "b", 1, null]})", R"(")"));
  EXPECT_TRUE(is_fork(R"({"items": {"enum": ["a", "b"]}})", R"(["a", ")"));
  EXPECT_TRUE(is_fork(R"({"anyOf": [{"properties": {"k": {"const": "a"}}}, {"properties": {"k": {"const": "b"}}}]})",
                      R"({"k":")"));
  EXPECT_FALSE(is_fork(R"({"enum": ["a", "b"]})", ""));
  EXPECT_FALSE(is_fork(R"({"enum": ["ab", "ac"]})", R"("a)"));
  EXPECT_FALSE(is_fork(R"({"enum": ["a", 1]})", R"(")"));
  EXPECT_FALSE(is_fork(R"({"anyOf": [{"enum": ["a", "b"]}, {"type": "string"}]})", R"(")"));
  EXPECT_FALSE(is_fork(R"({"properties": {"a": {}, "b": {}}})", R"({")"));
}

TEST(ConstraintTest, AcceptsValidDocumentsAndNoOthers) {
  for (const Json& test : Cases()) {
    Constraint constraint(test["schema"]);
    for (const std::string text : test["valid"]) EXPECT_TRUE(constraint.Accepts(text)) << test["name"] << text;
    for (const std::string text : test["invalid"]) EXPECT_FALSE(constraint.Accepts(text)) << test["name"] << text;
  }
}

// Any split is a chain of such pieces.
TEST(ConstraintTest, EveryPieceOfAValidDocumentIsAllowedWhereItStarts) {
  Json cases = Cases();
  const Json choices = {"cat", "category", " cat", "ça va", "\"\\"};
  cases.push_back({{"name", "choices"}, {"schema", choices}, {"valid", choices}});
  for (const Json& test : cases) {
    FakeTokenizer* tokenizer = nullptr;
    const Model model = ModelOfPieces(test["valid"], tokenizer);
    const TokenIndex token_index(model);
    for (const std::string text : test["valid"]) {
      Matcher matcher(Compile(test["schema"]), Matcher::Padding::kNone);
      for (size_t start = 0; start < text.size(); matcher.Feed(text.substr(start++, 1))) {
        const TokenMask mask = token_index.MaskOf(token_index.Find(NextOf(matcher)));
        for (size_t size = 1; size <= kLongestPiece + 1; ++size) {
          const std::string piece = text.substr(start, size > kLongestPiece ? std::string::npos : size);
          ASSERT_TRUE(HasToken(mask.data(), tokenizer->Id(piece))) << test["name"] << " at " << start << ": " << piece;
        }
      }
      EXPECT_TRUE(HasToken(token_index.MaskOf(token_index.Find(NextOf(matcher))).data(), kEndOfTurn))
          << test["name"] << text;
    }
  }
}

// Follows random allowed tokens. `mask_of` is checked against trying each token on a constraint of its own.
void ExpectExactMasks(const Model& model, const Json& schema, const std::function<TokenMask(Matcher&)>& mask_of) {
  std::mt19937 random(DumpJson(schema).size());
  Constraint reference(schema);
  Matcher matcher(Compile(schema), Matcher::Padding::kNone);
  Expression state = reference.whole();
  for (int step = 0; step < 25 && state != kEmptyText; ++step) {
    const TokenMask mask = mask_of(matcher);
    std::vector<int32_t> allowed;
    for (int32_t token = 0; token < model.spec.vocab; ++token) {
      const bool is_text = token > kEndOfTurn && token < model.tokenizer->size();
      const bool fits = is_text && reference.pool().After(state, model.tokenizer->TokenBytes(token)) != kNoText;
      const bool ends = token <= kEndOfTurn && reference.pool().MatchesEmpty(state);
      ASSERT_EQ(HasToken(mask.data(), token), fits || ends) << schema << " at step " << step << ", token " << token;
      if (fits) allowed.push_back(token);
    }
    ASSERT_FALSE(allowed.empty()) << "a dead end in " << schema;
    const std::string_view bytes = model.tokenizer->TokenBytes(allowed[random() % allowed.size()]);
    matcher.Feed(bytes);
    state = reference.pool().After(state, bytes);
  }
}

Model ModelOfAllCases() {
  std::vector<std::string> texts = {std::string(300, 'a')};
  for (const Json& test : Cases()) texts.insert(texts.end(), test["valid"].begin(), test["valid"].end());
  FakeTokenizer* tokenizer = nullptr;
  return ModelOfPieces(texts, tokenizer);
}

TEST(ConstraintTest, MasksHoldExactlyTheTokensThatFit) {
  const Model model = ModelOfAllCases();
  const TokenIndex token_index(model);
  for (const Json& test : Cases()) {
    ExpectExactMasks(model, test["schema"],
                     [&](Matcher& matcher) { return token_index.MaskOf(token_index.Find(NextOf(matcher))); });
  }
}

TEST(ConstraintTest, ACacheThatKeepsFillingUpGivesTheSameMasks) {
  const Model model = ModelOfAllCases();
  const std::unique_ptr<Backend> backend = MakeCpuBackend(1);
  const size_t words = CeilDiv(model.spec.vocab, 32);
  MaskCache cache(TokenIndex(model), *backend, 1, 1, {.mask_bytes = 20 * words, .host_work = 1000});
  int64_t epochs = 0;
  for (const Json& test : Cases()) {
    ExpectExactMasks(model, test["schema"], [&](Matcher& matcher) {
      cache.EndStep();
      epochs = std::max(epochs, matcher.constraint()->epoch());
      const uint32_t* mask = cache.Find(std::array{NextOf(matcher)})[0];
      return TokenMask(mask, mask + words);
    });
  }
  EXPECT_GT(epochs, 2);
}

TEST(ConstraintTest, RowsMaskedOnSeveralThreadsGetTheMasksTheyWouldAlone) {
  const Model model = ModelOfAllCases();
  const TokenIndex token_index(model);
  std::vector<std::pair<Matcher, std::string>> answers;
  for (const Json& test : Cases()) {
    const std::shared_ptr<Constraint> shared = Compile(test["schema"]);
    for (const std::string text : test["valid"]) answers.emplace_back(Matcher(shared, Matcher::Padding::kNone), text);
  }
  const std::unique_ptr<Backend> backend = MakeCpuBackend(1);
  MaskCache cache(TokenIndex(model), *backend, static_cast<int>(answers.size()), 4, {});
  for (size_t step = 0; step < 8; ++step) {
    cache.EndStep();
    std::vector<Allowed> rows;
    for (auto& [matcher, text] : answers) {
      rows.push_back(step < text.size() ? NextOf(matcher) : Allowed());
      if (step < text.size()) matcher.Feed(text.substr(step, 1));
    }
    const std::vector<const uint32_t*> masks = cache.Find(rows);
    for (size_t row = 0; row < rows.size(); ++row) {
      ASSERT_EQ(masks[row] != nullptr, rows[row].constraint != nullptr);
      if (masks[row] == nullptr) continue;
      EXPECT_EQ(TokenMask(masks[row], masks[row] + token_index.mask_words()),
                token_index.MaskOf(token_index.Find(rows[row])));
    }
  }
}

TEST(ConstraintTest, AFailureOnAnyThreadReachesTheCaller) {
  const std::array constraints{Compile(Json::array({"a"})), Compile(Json::array({"b"}))};
  const std::array<const Constraint*, 3> rows{constraints[0].get(), nullptr, constraints[1].get()};
  const auto fail_on_last_row = [](size_t row) {
    if (row == 2) throw std::bad_alloc();
  };
  EXPECT_THROW(ConstraintThreads(2).ForEachRow(rows, fail_on_last_row), std::bad_alloc);
}

TEST(ConstraintTest, NumbersAreAcceptedExactlyWithinTheirBounds) {
  std::mt19937 random(1);
  const auto draw = [&] { return (static_cast<int>(random() % 2401) - 1200) * std::array{1, 10, 100}[random() % 3]; };
  for (int trial = 0; trial < 300; ++trial) {
    // In hundredths.
    const std::array bounds = {draw(), draw()};
    const auto [low, high] = std::ranges::minmax(bounds);
    if (high - low < 200) continue;
    const bool open_low = trial % 2 == 0;
    const bool open_high = trial % 4 < 2;
    const bool integer = trial % 8 < 4;
    Constraint constraint(Json{{"type", integer ? "integer" : "number"},
                               {open_low ? "exclusiveMinimum" : "minimum", low / 100.0},
                               {open_high ? "exclusiveMaximum" : "maximum", high / 100.0}});
    for (const int centre : {low, high, 0, draw()}) {
      for (int value = centre - 110; value <= centre + 110; ++value) {
        const bool is_within = (open_low ? value > low : value >= low) && (open_high ? value < high : value <= high);
        ASSERT_EQ(constraint.Accepts(fmt::format("{}", value / 100.0)), is_within && (!integer || value % 100 == 0))
            << value << " in trial " << trial;
        ASSERT_EQ(constraint.Accepts(fmt::format("{:.3f}", value / 100.0)), is_within && !integer) << value;
      }
    }
  }
}

TEST(ConstraintTest, DatesAreThoseOfTheCalendar) {
  Constraint constraint(Json{{"format", "date"}});
  for (int year = 1; year <= 9999; ++year) {
    for (int month = year % 97 == 0 ? 0 : 2; month <= (year % 97 == 0 ? 13 : 2); ++month) {
      for (const int day : {0, 1, 28, 29, 30, 31, 32}) {
        const std::string text = fmt::format("\"{:04}-{:02}-{:02}\"", year, month, day);
        ASSERT_EQ(constraint.Accepts(text), (std::chrono::year(year) / month / day).ok()) << text;
      }
    }
  }
}

TEST(ConstraintTest, StringsHoldOnlyWholeCharacters) {
  Constraint constraint(Json{{"type", "string"}});
  for (const char* content : {"\xC0\x80", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\x80", "\xC3", "\\ud800",
                              "\\udc00\\ud800", "\\ud800a"}) {
    EXPECT_FALSE(constraint.Accepts(fmt::format("\"{}\"", content))) << content;
  }
  EXPECT_TRUE(constraint.Accepts("\"\xC2\x80\xE0\xA0\x80\xED\x9F\xBF\xEE\x80\x80\xF0\x90\x80\x80\xF4\x8F\xBF\xBF\""));
}

TEST(ConstraintTest, WhiteSpaceDigitsAndDepthAreBounded) {
  Constraint constraint(Json::object());
  for (const auto& [start, repeated] : std::vector<std::pair<std::string, std::string>>{{"", " "},
                                                                                        {"[", " "},
                                                                                        {"[", "\n"},
                                                                                        {"[\n", "\t"},
                                                                                        {"[1", " "},
                                                                                        {"{\"a\":", " "},
                                                                                        {"1", "1"},
                                                                                        {"0.", "0"},
                                                                                        {"1e", "0"},
                                                                                        {"", "["}}) {
    Expression state = constraint.pool().After(constraint.whole(), start);
    ASSERT_NE(state, kNoText) << start;
    for (int count = 0; count < 65; ++count) state = constraint.pool().After(state, repeated);
    EXPECT_EQ(state, kNoText) << start << repeated;
  }
  EXPECT_TRUE(constraint.Accepts(std::string(64, '[') + std::string(64, ']')));
}

TEST(ConstraintTest, AlternativesThatStayOpenShareTheirStates) {
  Constraint constraint(ParseJson(R"({"anyOf": [{"type": "null"}, {"prefixItems": [{"$ref": "#"}, {"const": 1}]},
                                                {"prefixItems": [{"$ref": "#"}, {"const": 2}]}]})"));
  std::string text = std::string(60, '[') + "null";
  for (int level = 0; level < 30; ++level) text += ",1],2]";
  EXPECT_TRUE(constraint.Accepts(text));
  EXPECT_LT(constraint.pool().work(), 200'000);  // Apart, there would be 2^60.
}

TEST(ConstraintTest, PropertiesComeInTheSchemasOrder) {
  Constraint constraint(ParseJson(R"({"properties": {"z": {}, "a": {}}, "required": ["a", "z"]})"));
  EXPECT_TRUE(constraint.Accepts(R"({"z":1,"a":2})"));
  EXPECT_FALSE(constraint.Accepts(R"({"a":2,"z":1})"));
}

TEST(ConstraintTest, RowsShareWhatWasCompiled) {
  ConstraintCache cache;
  const std::shared_ptr<Constraint> first = cache.Get({"a", "b"});
  EXPECT_NE(cache.Get({"a", "c"})->digest(), first->digest());
  EXPECT_EQ(cache.Get({"a", "b"}), first);
}

}  // namespace
}  // namespace rote
