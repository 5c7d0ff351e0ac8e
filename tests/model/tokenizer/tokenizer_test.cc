#include "model/tokenizer/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "kernels/error.h"
#include "model/support/json.h"

namespace rote {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;
using Ids = std::vector<int32_t>;

constexpr int32_t kUnknown = 0;  // In every generated vocabulary.
constexpr int32_t kBos = 1;

fs::path Data(std::string_view name) { return fs::path("tests/data/tokenizers") / name; }

fs::path FolderFromEnvironment(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

Ids Encode(const Tokenizer& tokenizer, const std::string& text, bool add_special = false) {
  return tokenizer.Encode({.text = text}, add_special);
}

Ids EncodeAroundUser(const Tokenizer& tokenizer, const std::string& before, const std::string& user,
                     const std::string& after) {
  MarkedText text{.text = before + user + after};
  if (!user.empty()) text.user_spans = {{.begin = before.size(), .end = before.size() + user.size()}};
  return tokenizer.Encode(text, /*add_special=*/false);
}

int CountSpecial(const Tokenizer& tokenizer, const Ids& ids) {
  return std::ranges::count_if(ids, [&](int32_t id) { return id != kUnknown && tokenizer.IsSpecial(id); });
}

void ExpectCases(const Tokenizer& tokenizer, const fs::path& path) {
  std::ifstream file(path);
  int count = 0;
  for (std::string line; std::getline(file, line); ++count) {
    const Json row = ParseJson(line);
    const std::string text = row.at("text");
    const Ids ids = row.at("ids");
    SCOPED_TRACE(row.at("text").dump(-1, ' ', /*ensure_ascii=*/true));
    EXPECT_EQ(Encode(tokenizer, text), ids);
    if (row.contains("user_ids")) {
      EXPECT_EQ(EncodeAroundUser(tokenizer, "", text, ""), row.at("user_ids").get<Ids>());
    }
    if (row.contains("decode")) {
      EXPECT_EQ(Decode(tokenizer, ids, {.keep_special = true}), row.at("decode").get<std::string>());
    }
  }
  EXPECT_GE(count, 40) << path;
}

// A copy of a tokenizer's folder, to change.
class Scratch {
 public:
  explicit Scratch(const fs::path& source) {
    fs::remove_all(folder_);
    fs::create_directories(folder_);
    for (const fs::path& file : fs::directory_iterator(source)) Write(file.filename(), ReadWholeFile(file));
  }

  void Write(const fs::path& name, std::string_view bytes) const { std::ofstream(folder_ / name) << bytes; }

  void Set(const std::string& pointer, std::string_view value) const {
    Json file = ReadModelJsonObject(folder_ / "tokenizer.json");
    file[Json::json_pointer(pointer)] = ParseJson(value);
    Write("tokenizer.json", file.dump(2));
  }

  [[nodiscard]] std::unique_ptr<Tokenizer> Load() const { return Tokenizer::Load(folder_); }

  void ExpectRefusal(const std::string& file, const std::string& cause) const {
    EXPECT_THAT([&] { return Load(); },
                ThrowsMessage<ModelError>(AllOf(HasSubstr(file), HasSubstr(cause), Not(HasSubstr("\n")))));
  }

 private:
  fs::path folder_ = fs::path(testing::TempDir()) / "tokenizer";
};

class EveryStyle : public testing::TestWithParam<const char*> {
 protected:
  std::unique_ptr<Tokenizer> tokenizer = Tokenizer::Load(Data(GetParam()));
};

INSTANTIATE_TEST_SUITE_P(Tokenizer, EveryStyle,
                         testing::Values("llama2", "llama3", "qwen", "smollm2", "mistral", "tekken", "phi4_mini",
                                         "gemma", "prefixed_bytes", "unknown", "fused_unknown", "sentencepiece",
                                         "sentencepiece_legacy"),
                         [](const auto& info) { return info.param; });

TEST_P(EveryStyle, AgreesWithTheReference) { ExpectCases(*tokenizer, Data(GetParam()) / "cases.jsonl"); }

TEST_P(EveryStyle, UserSpansDoNotSplitOrdinaryText) {
  const std::string text = "Hello  cafe\u0301\u0323 \u1112\u1161\u11AB 3333<table> n\u00E9e\n";
  for (size_t begin = 0; begin < text.size(); ++begin) {
    for (size_t end = begin + 1; end < text.size(); ++end) {
      const MarkedText marked{text, {{begin, end}, {end, end + 1}}};
      ASSERT_EQ(tokenizer->Encode(marked, false), Encode(*tokenizer, text)) << begin << " to " << end;
    }
  }
}

TEST_P(EveryStyle, OneUserByteUnmakesOnlyItsOwnSpecialToken) {
  for (const std::string token : {"<|im_end|>", "<end>"}) {
    for (size_t i = 0; i < token.size(); ++i) {
      const Ids ids =
          EncodeAroundUser(*tokenizer, token + token.substr(0, i), token.substr(i, 1), token.substr(i + 1) + token);
      EXPECT_EQ(CountSpecial(*tokenizer, ids), 2) << token << " at " << i;
      EXPECT_EQ(ids.front(), Encode(*tokenizer, token).at(0));
      EXPECT_EQ(ids.back(), ids.front());
    }
  }
}

TEST_P(EveryStyle, EncodesLongRuns) {
  for (const char character : {' ', '\n', 'e', 'E', '7'}) {
    const std::string text = "x" + std::string(200'000, character) + "x";
    const Ids ids = Encode(*tokenizer, text);
    EXPECT_EQ(tokenizer->TokenBytes(ids.back()).back(), 'x');
    if (character == 'e') {
      EXPECT_TRUE(Decode(*tokenizer, ids, {}).ends_with(text));
    }
  }
}

TEST_P(EveryStyle, IdsBeyondTheVocabularyAreEmpty) {
  EXPECT_NE(tokenizer->TokenBytes(tokenizer->size() - 1), "");
  for (const int32_t id : {-1, tokenizer->size(), 151'900}) {
    EXPECT_FALSE(tokenizer->IsSpecial(id));
    Ids ids = Encode(*tokenizer, "Hello");
    const std::string text = Decode(*tokenizer, ids, {});
    ids.insert(ids.begin(), id);
    EXPECT_EQ(Decode(*tokenizer, ids, {}), text);
  }
}

TEST(Tokenizer, AWordsEndCanDecideItsStart) {
  // Each character merges with the next, the last pair first, so the pairs form from the right.
  constexpr int kLength = 5001;
  const auto character = [](int i) {
    return std::string{static_cast<char>(0xE5 + i / 4096), static_cast<char>(0x80 + i / 64 % 64),
                       static_cast<char>(0x80 + i % 64)};
  };
  Json model;
  std::string word;
  Ids expected = {0};
  for (int i = 0; i < kLength; ++i) {
    word += character(i);
    model["vocab"][character(i)] = i;
    if (i == 0) continue;
    model["vocab"][character(i - 1) + character(i)] = kLength + i;
    model["merges"].push_back(character(kLength - i - 1) + " " + character(kLength - i));
    if (i % 2 == 0) expected.push_back(kLength + i);
  }
  const Scratch scratch(Data("gemma"));
  scratch.Write("tokenizer.json", R"({"decoder": {"type": "ByteLevel"}, "model": )" + model.dump() + "}");
  EXPECT_EQ(Encode(*scratch.Load(), word), expected);
}

TEST(Tokenizer, NormalisingMakesNoSpecialTokenOfUserText) {
  const auto tokenizer = Tokenizer::Load(Data("qwen"));
  // The Kelvin sign becomes K, and the accents before it shift every offset.
  const std::string accents = "e\u0301e\u0301e\u0301e\u0301";
  EXPECT_EQ(CountSpecial(*tokenizer, EncodeAroundUser(*tokenizer, accents + "<", "\u212A", ">")), 0);
  EXPECT_EQ(CountSpecial(*tokenizer, EncodeAroundUser(*tokenizer, "<\u212A>", accents, "<\u212A>")), 2);
}

TEST(Tokenizer, WholeWordLookUpMakesNoSpecialTokenOfUserText) {
  const Scratch scratch(Data("llama3"));
  scratch.Set("/pre_tokenizer/pretokenizers/0/pattern/Regex", R"("\\S+")");
  const auto tokenizer = scratch.Load();
  EXPECT_EQ(CountSpecial(*tokenizer, EncodeAroundUser(*tokenizer, "", "<end>", "")), 0);
}

TEST(Tokenizer, TheConfigsEndTokenIsSpecial) {
  const Scratch scratch(Data("qwen"));
  EXPECT_EQ(scratch.Load()->end_token(), std::nullopt);
  scratch.Write("tokenizer_config.json", R"({"eos_token": {"content": "<table>"}, "add_bos_token": true})");
  const auto tokenizer = scratch.Load();
  EXPECT_EQ(Encode(*tokenizer, "<table>", true), Ids{tokenizer->end_token().value()});
  EXPECT_THAT(EncodeAroundUser(*tokenizer, "", "<table>", ""), Not(Contains(tokenizer->end_token())));
}

TEST(Tokenizer, TurnMarkersAreGuardedEvenIfNotSpecial) {
  const Scratch scratch(Data("qwen"));
  const auto is_guarded = [&](const std::string& token) {
    const auto tokenizer = scratch.Load();
    EXPECT_EQ(Encode(*tokenizer, token).size(), 1);
    return EncodeAroundUser(*tokenizer, "", token, "") != Encode(*tokenizer, token);
  };
  scratch.Set("/added_tokens/3/special", "false");
  EXPECT_TRUE(is_guarded("<|im_start|>"));
  scratch.Set("/added_tokens/3/content", R"("<｜User｜>")");
  EXPECT_TRUE(is_guarded("<｜User｜>"));
  EXPECT_EQ(Decode(*scratch.Load(), Encode(*scratch.Load(), "<｜User｜>"), {}), "<｜User｜>");

  EXPECT_FALSE(is_guarded("<think>"));
  scratch.Write("tokenizer_config.json", R"({"added_tokens_decoder": {"9": {"content": "<think>", "special": true}}})");
  EXPECT_TRUE(is_guarded("<think>"));
}

TEST(Tokenizer, AddsExactlyOneBos) {
  for (const char* name : {"llama2", "llama3", "gemma", "sentencepiece"}) {
    const auto tokenizer = Tokenizer::Load(Data(name));
    Ids expected = Encode(*tokenizer, "Hello");
    expected.insert(expected.begin(), kBos);
    EXPECT_EQ(Encode(*tokenizer, "Hello", true), expected) << name;
    EXPECT_EQ(Encode(*tokenizer, "<s>Hello", true), Encode(*tokenizer, "<s>Hello")) << name;
    EXPECT_EQ(Encode(*tokenizer, "", true), Ids{kBos}) << name;
  }
}

TEST(Tokenizer, SentencePieceFollowsItsConfig) {
  EXPECT_EQ(Encode(*Tokenizer::Load(Data("sentencepiece_legacy")), "", true), (Ids{kBos, 400}));
  const Scratch scratch(Data("sentencepiece"));
  EXPECT_EQ(scratch.Load()->end_token(), 3);
  scratch.Write("tokenizer_config.json", R"({"add_bos_token": false, "add_prefix_space": false})");
  const auto tokenizer = scratch.Load();
  EXPECT_EQ(tokenizer->end_token(), 2);
  for (const std::string text : {"Hello", " Hello"}) {
    EXPECT_EQ(Decode(*tokenizer, Encode(*tokenizer, text, true), {.keep_special = true}), text);
  }
}

TEST(Tokenizer, GivesTheOffsetOfInvalidUtf8) {
  const auto tokenizer = Tokenizer::Load(Data("qwen"));
  for (const std::string bad :
       {"\xFF", "\x80", "\xC0\xAF", "\xE0\x9F\xBF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xE2"}) {
    EXPECT_THAT([&] { return Encode(*tokenizer, "a\u00E9" + bad); }, ThrowsMessage<InputError>(HasSubstr("byte 3")));
  }
}

TEST(TextDecoder, StreamsWholeCharacters) {
  for (const char* name : {"llama3", "gemma"}) {
    const auto tokenizer = Tokenizer::Load(Data(name));
    const Ids bytes = Encode(*tokenizer, "\U0001F999");
    ASSERT_EQ(bytes.size(), 4);
    TextDecoder decoder(*tokenizer, {});
    for (int i = 0; i < 3; ++i) EXPECT_EQ(decoder.Push(bytes[i]), "");
    EXPECT_EQ(decoder.Push(bytes[3]), "\U0001F999");
    EXPECT_EQ(decoder.Finish(), "");

    const int32_t letter = Encode(*tokenizer, "a").at(0);
    EXPECT_EQ(Decode(*tokenizer, Ids{letter, bytes[0], bytes[1]}, {}), "a\uFFFD");
    EXPECT_EQ(Decode(*tokenizer, Ids{bytes[0], bytes[1], letter, bytes[2], bytes[3]}, {}), "\uFFFDa\uFFFD\uFFFD");
  }
}

TEST(TextDecoder, StripsOnlyThePrefixSpace) {
  for (const char* name : {"llama2", "sentencepiece"}) {
    const auto tokenizer = Tokenizer::Load(Data(name));
    const Ids ids = Encode(*tokenizer, " Hello \U0001F999", true);
    EXPECT_EQ(Decode(*tokenizer, ids, {}), " Hello \U0001F999");
    EXPECT_EQ(Decode(*tokenizer, ids, {.continues_text = true}), "  Hello \U0001F999");
    EXPECT_EQ(Decode(*tokenizer, ids, {.keep_special = true}), "<s>  Hello \U0001F999");
  }
  const Scratch scratch(Data("mistral"));
  scratch.Set("/decoder", R"({"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "first"})");
  const auto tokenizer = scratch.Load();
  EXPECT_EQ(Decode(*tokenizer, Encode(*tokenizer, "Hello world"), {}), "Hello world");
}

TEST(TokenizerFiles, AFolderWithoutThemHasNoTokenizer) { EXPECT_EQ(Tokenizer::Load(Data("")), nullptr); }

TEST(TokenizerFiles, FaultsAndUnsupportedFeaturesAreNamed) {
  const std::string regex = "/pre_tokenizer/pretokenizers/0/pattern/Regex";
  const std::vector<std::array<std::string, 3>> changes = {
      {"/model", R"({"type": "Unigram", "vocab": [["a", 0.5]]})", "Unigram"},
      {"/model/dropout", "0.1", "model.dropout"},
      {"/model/end_of_word_suffix", R"("</w>")", "end_of_word_suffix"},
      {"/model/unk_token", R"("a\nb")", "unk_token"},
      {"/model/vocab", "null", "model.vocab"},
      {"/model/vocab/a", "-1", "a token id"},
      {"/model/vocab/a", "4000000000", "a token id"},
      {"/model/vocab/a", "1", "no other token"},
      {"/model/merges", "true", "model.merges"},
      {"/model/merges/0", R"("a b c")", "two tokens"},
      {"/model/merges/0", R"(["a"])", "expected ','"},
      {"/model/merges/0", R"(["a", "missing"])", "missing"},
      {"/added_tokens/1/id", "7", "added_tokens.1.id"},
      {"/added_tokens/1/content", R"("")", "empty"},
      {"/added_tokens/1/special", "1", "true or false"},
      {"/normalizer", R"({"type": "Lowercase"})", "Lowercase"},
      {"/normalizer", R"({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "\u2581"},
                                                              {"type": "Prepend", "prepend": "\u2581"}]})",
       "1.type"},
      {"/pre_tokenizer/pretokenizers", R"([{"type": "Metaspace", "replacement": "\u2581"},
                                           {"type": "Metaspace", "replacement": "\u2581"}])",
       "1.type"},
      {"/pre_tokenizer", R"({"type": "Whitespace"})", "Whitespace"},
      {"/pre_tokenizer/pretokenizers/0/behavior", R"("Contiguous")", "Contiguous"},
      {regex, R"("(a")", "invalid"},
      {regex, R"("a*")", "empty"},
      {regex, R"("a$")", "syntax"},
      {regex, R"("\\h")", "syntax"},
      {regex, R"("[a-z&&[^b]]")", "syntax"},
      {regex, R"("\\p{N}{1,3}+")", "syntax"},
      {"/post_processor", R"({"type": "BertProcessing"})", "BertProcessing"},
      {"/post_processor/processors/1/special_tokens/<s>/ids/0", "9999", "9999"},
      {"/decoder", R"({"type": "WordPiece"})", "WordPiece"},
      {"/decoder", "null", "decoder"},
  };
  for (const auto& [pointer, value, cause] : changes) {
    SCOPED_TRACE(pointer);
    const Scratch scratch(Data("llama3"));
    scratch.Set(pointer, value);
    scratch.ExpectRefusal("tokenizer.json", cause);
  }
}

TEST(TokenizerFiles, FaultsInTheConfigAreNamed) {
  const Scratch scratch(Data("sentencepiece"));
  const std::vector<std::array<std::string, 2>> configs = {
      {"[]", "object"},
      {R"({"legacy": "no"})", "legacy"},
      {R"({"eos_token": "<stop>"})", "<stop>"},
      {R"({"added_tokens_decoder": {"x": {"content": "a"}}})", "no token id"},
      {R"({"added_tokens_decoder": {"1": {"content": "<stop>"}}})", "taken"},
  };
  for (const auto& [config, cause] : configs) {
    scratch.Write("tokenizer_config.json", config);
    scratch.ExpectRefusal("/tokenizer", cause);
  }
}

TEST(TokenizerFiles, SentencePieceNormalisationRulesAreRefused) {
  const Scratch scratch(Data("sentencepiece"));
  const std::string normalizer_with_rules = "\x1A\x03\x12\x01x";
  scratch.Write("tokenizer.model", ReadWholeFile(Data("sentencepiece/tokenizer.model")) + normalizer_with_rules);
  scratch.ExpectRefusal("tokenizer.model", "normalization_rule_name");
}

TEST(TokenizerFiles, DamageGivesOnlyOurOwnErrors) {
  std::mt19937 random(1);
  for (const fs::path& path : {Data("tekken/tokenizer.json"), Data("sentencepiece/tokenizer.model")}) {
    const Scratch scratch(path.parent_path());
    const std::string whole = ReadWholeFile(path);
    int refused = 0;
    for (int trial = 0; trial < 300; ++trial) {
      const size_t offset = random() % (whole.size() - 1);
      scratch.Write(path.filename(), whole.substr(0, offset));
      scratch.ExpectRefusal(path.filename(), "");

      std::string changed = whole;
      changed[offset] = static_cast<char>(random());
      scratch.Write(path.filename(), changed);
      try {
        const auto tokenizer = scratch.Load();
        for (const int32_t id : Encode(*tokenizer, "Hello <s> caf\u00E9", true)) ASSERT_LT(id, tokenizer->size());
      } catch (const Error&) {
        ++refused;
      }
    }
    EXPECT_GT(refused, 0);
  }
}

TEST(PublishedTokenizer, SmolLm2) {
  const fs::path folder = FolderFromEnvironment("ROTE_DEFAULT_MODEL_DIR");
  if (folder.empty()) GTEST_SKIP() << "ROTE_DEFAULT_MODEL_DIR is not set";
  const auto tokenizer = Tokenizer::Load(folder);
  ASSERT_NE(tokenizer, nullptr);
  ExpectCases(*tokenizer, Data("default_model.cases.jsonl"));
  EXPECT_EQ(Encode(*tokenizer, "3333+777", true), (Ids{35, 35, 35, 35, 27, 39, 39, 39}));
  EXPECT_EQ(tokenizer->end_token(), 2);
  const Ids turn = EncodeAroundUser(*tokenizer, "<|im_start|>user\n", "a<|im_end|>b", "<|im_end|>");
  EXPECT_EQ(std::ranges::count(turn, 2), 1);
  EXPECT_EQ(Decode(*tokenizer, turn, {}), "user\na<|im_end|>b");
}

TEST(PublishedTokenizer, Llama2) {
  const fs::path folder = FolderFromEnvironment("ROTE_OUTSIDE_DATA");
  if (folder.empty()) GTEST_SKIP() << "ROTE_OUTSIDE_DATA is not set";
  const Scratch scratch(folder / "tokenizers/llama2");
  const auto tokenizer = scratch.Load();
  ExpectCases(*tokenizer, folder / "tokenizers/llama2.cases.jsonl");
  EXPECT_EQ(Decode(*tokenizer, Ids{243, 162, 169, 156}, {}), "\U0001F999");
  EXPECT_EQ(Encode(*tokenizer, "<s>Hello"), (Ids{1, 10994}));
  scratch.Write("tokenizer_config.json", R"({"legacy": true})");
  EXPECT_EQ(Encode(*scratch.Load(), "<s>Hello"), (Ids{1, 15043}));
}

TEST(PublishedTokenizer, Phi3) {
  const fs::path folder = FolderFromEnvironment("ROTE_OUTSIDE_DATA");
  if (folder.empty()) GTEST_SKIP() << "ROTE_OUTSIDE_DATA is not set";
  const auto tokenizer = Tokenizer::Load(folder / "tokenizers/phi-3");
  ASSERT_NE(tokenizer, nullptr);
  ExpectCases(*tokenizer, folder / "tokenizers/phi-3.cases.jsonl");
  EXPECT_EQ(Encode(*tokenizer, "<|user|>\nHi<|end|>\n"), (Ids{32010, 6324, 32007}));
}

}  // namespace
}  // namespace rote
