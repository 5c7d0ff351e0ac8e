#include "model/tokenizer/gguf_vocabulary.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include "model/support/unicode.h"
#include "model/tokenizer/bpe.h"
#include "model/tokenizer/file_limits.h"
#include "model/tokenizer/sentencepiece_model.h"

namespace rote {
namespace {

using Numbers = GgufFile::Numbers;
using Strings = GgufFile::Strings;

constexpr std::string_view kModelKey = "tokenizer.ggml.model";
constexpr std::string_view kScoresKey = "tokenizer.ggml.scores";
constexpr std::string_view kTokensKey = "tokenizer.ggml.tokens";

constexpr std::string_view kLlama3Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                          R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwenWords = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                        R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                                          R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// What a name in tokenizer.ggml.pre stands for: the parts of the model's tokenizer.json that GGUF leaves out.
struct NamedPipeline {
  std::string_view name;
  std::string_view words;
  bool splits_digits = false;
  bool nfc = false;
  bool ignore_merges = false;
  bool adds_bos = false;  // Unless the file says.
};

constexpr auto kPipelines = std::to_array<NamedPipeline>({
    {.name = "llama-bpe", .words = kLlama3Words, .ignore_merges = true, .adds_bos = true},
    {.name = "llama3", .words = kLlama3Words, .ignore_merges = true, .adds_bos = true},
    {.name = "llama-v3", .words = kLlama3Words, .ignore_merges = true, .adds_bos = true},
    {.name = "falcon3", .words = kLlama3Words, .ignore_merges = true, .adds_bos = true},
    {.name = "gpt-4o", .words = kGpt4oWords},                             // Phi-4-mini
    {.name = "smaug-bpe", .words = kLlama3Words, .ignore_merges = true},  // SmolLM3
    {.name = "dbrx", .words = kLlama3Words},                              // Phi-4
    {.name = "tekken", .words = kTekkenWords, .ignore_merges = true, .adds_bos = true},
    {.name = "qwen2", .words = kQwenWords, .nfc = true},
    {.name = "qwen35", .words = kQwen35Words, .nfc = true},
    {.name = "deepseek-r1-qwen", .words = kQwenWords, .nfc = true},
    {.name = "refact", .words = kGpt2Words, .splits_digits = true},  // Granite 3
    {.name = "smollm", .words = kGpt2Words, .splits_digits = true},
    {.name = "gpt-2", .words = kGpt2Words},
});

const NamedPipeline& FindPipeline(const GgufFile& file) {
  constexpr std::string_view kKey = "tokenizer.ggml.pre";
  std::string supported;
  for (const NamedPipeline& pipeline : kPipelines) {
    if (pipeline.name == file.ValueOr<std::string_view>(kKey, "")) return pipeline;
    supported.append(supported.empty() ? "" : ", ").append(pipeline.name);
  }
  file.Refuse(kKey, "rote knows these pre-tokenisers: " + supported);
}

// The numbers under `key`, one for each token.
const Numbers& ReadColumn(const GgufFile& file, std::string_view key, size_t tokens) {
  const auto& column = file.Required<Numbers>(key);
  if (column.size() != tokens || !std::ranges::all_of(column, [](double number) { return std::isfinite(number); })) {
    file.Refuse(key, fmt::format("expected a number for each of {} tokens", tokens));
  }
  return column;
}

std::vector<ScoredPiece> ReadPieces(const GgufFile& file) {
  const auto& tokens = file.Required<Strings>(kTokensKey);
  if (tokens.empty() || tokens.size() > kMaxTokens) {
    file.Refuse(kTokensKey, fmt::format("expected 1 to {} tokens", kMaxTokens));
  }
  constexpr std::string_view kTypesKey = "tokenizer.ggml.token_type";
  const Numbers& types = ReadColumn(file, kTypesKey, tokens.size());
  std::vector<ScoredPiece> pieces;
  pieces.reserve(tokens.size());
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (tokens[id].size() > kMaxTokenBytes) {
      file.Refuse(kTokensKey, fmt::format("a token may have {} bytes", kMaxTokenBytes));
    }
    if (tokens[id].empty() || !IsUtf8(tokens[id])) {
      file.Refuse(kTokensKey, fmt::format("token {} is empty or not UTF-8", id));
    }
    if (types[id] < 1 || types[id] > static_cast<int>(PieceType::kByte)) {
      file.Refuse(kTypesKey, fmt::format("token {} has the unknown type {}", id, types[id]));
    }
    const auto type = static_cast<PieceType>(static_cast<int>(types[id]));
    pieces.push_back({.text = tokens[id], .type = LooksLikeEnd(tokens[id]) ? PieceType::kControl : type});
  }
  return pieces;
}

std::vector<AddedToken> AddedTokens(std::span<const ScoredPiece> pieces) {
  std::vector<AddedToken> tokens;
  for (int32_t id = 0; id < std::ssize(pieces); ++id) {
    const bool special = pieces[id].type == PieceType::kControl;
    if (!special && pieces[id].type != PieceType::kUserDefined) continue;
    tokens.push_back({.id = id, .content = std::string(pieces[id].text), .special = special});
  }
  return tokens;
}

// Scores give the order of merges. A converter that has only tokenizer.json writes one score for all.
void RefuseEqualScores(const GgufFile& file, std::span<const ScoredPiece> pieces, const Numbers& scores) {
  std::optional<double> first;
  bool has_equals = false;
  for (size_t id = 0; id < pieces.size(); ++id) {
    if (pieces[id].type != PieceType::kNormal || FirstCharacter(pieces[id].text).size == pieces[id].text.size()) {
      continue;
    }
    if (first && scores[id] != first) return;
    has_equals = std::exchange(first, scores[id]).has_value();
  }
  if (!has_equals) return;
  file.Refuse(kScoresKey,
              "all scores are equal, so the order of merges is lost; convert the model again with its tokenizer.model, "
              "or run its safetensors");
}

TokenizerParts ReadScoredVocabulary(const GgufFile& file, std::vector<ScoredPiece> pieces) {
  const Numbers& scores = ReadColumn(file, kScoresKey, pieces.size());
  RefuseEqualScores(file, pieces, scores);
  // SentencePiece wants exactly one unknown piece. Converters mark it as a control token, and padding as unknown.
  const auto by_name = std::ranges::find(pieces, "<unk>", &ScoredPiece::text);
  const int32_t unknown =
      file.TokenId("unknown", by_name == pieces.end() ? 0 : static_cast<int>(by_name - pieces.begin()));
  for (int32_t id = 0; id < std::ssize(pieces); ++id) {
    pieces[id].score = static_cast<float>(scores[id]);
    if (pieces[id].type == PieceType::kUnknown) pieces[id].type = PieceType::kUnused;
    if (id == unknown) pieces[id].type = PieceType::kUnknown;
  }

  constexpr std::string_view kSchemeKey = "tokenizer.ggml.metaspace.prepend_scheme";
  const auto scheme = file.ValueOr<std::string_view>(kSchemeKey, "always");
  if (scheme != "always" && scheme != "first" && scheme != "never") file.Refuse(kSchemeKey, "rote does not know it");
  TokenizerConfig config{
      .added_tokens = AddedTokens(pieces),
      .legacy = scheme == "always",
      .add_prefix_space = file.ValueOr("tokenizer.ggml.add_space_prefix", true) && scheme != "never"};
  // GGUF has no place for this flag of Phi-3's tokens.
  if (file.ValueOr<std::string_view>("general.architecture", "") == "phi3") {
    for (AddedToken& token : config.added_tokens) {
      token.rstrip = token.content != "<s>" && token.content != "<|endoftext|>";
    }
  }
  return NamingFile(file.path(), [&] { return ReadSentencePieceModel(WriteSentencePieceModel(pieces), config); });
}

WordEncoder ReadMerges(const GgufFile& file, std::span<const ScoredPiece> pieces, Bpe::Options options) {
  std::vector<std::string> tokens;
  tokens.reserve(pieces.size());
  for (const ScoredPiece& piece : pieces) tokens.emplace_back(piece.type == PieceType::kUnused ? "" : piece.text);
  constexpr std::string_view kMergesKey = "tokenizer.ggml.merges";
  std::vector<Bpe::MergeRule> rules;
  for (const std::string_view rule : file.Required<Strings>(kMergesKey)) {
    if (rules.size() == kMaxMerges) file.Refuse(kMergesKey, fmt::format("expected at most {} merges", kMaxMerges));
    const size_t space = rule.find(' ');
    if (space == std::string_view::npos) file.Refuse(kMergesKey, QuoteGgufText(rule) + " is not two tokens");
    rules.emplace_back(rule.substr(0, space), rule.substr(space + 1));
  }
  return NamingFile(file.path(), [&] {
    return BpeEncoder(std::make_shared<const Bpe>(Vocabulary(std::move(tokens)), rules, options));
  });
}

TokenizerParts ReadByteLevelVocabulary(const GgufFile& file, std::span<const ScoredPiece> pieces) {
  const NamedPipeline& pipeline = FindPipeline(file);
  TokenizerParts parts{.added_tokens = AddedTokens(pieces),
                       .normalizer = {.nfc = file.ValueOr("tokenizer.ggml.normalizer.nfc", pipeline.nfc)},
                       .encode_word = ReadMerges(file, pieces, {.ignore_merges = pipeline.ignore_merges})};
  if (pipeline.splits_digits) parts.pre_tokenizers.push_back(SplitStep(Pattern::Regex("\\p{N}"), SplitAt::kBothEnds));
  parts.pre_tokenizers.push_back(SplitStep(Pattern::Regex(pipeline.words), SplitAt::kBothEnds));
  parts.pre_tokenizers.push_back(ByteAlphabetStep());
  for (const ScoredPiece& piece : pieces) {
    const std::string token(piece.type == PieceType::kUnused ? "" : piece.text);
    parts.token_bytes.push_back(piece.type == PieceType::kNormal ? FromByteAlphabet(token).value_or(token) : token);
  }
  return parts;
}

// Merges over whole stretches of text, in SentencePiece's spelling.
TokenizerParts ReadGemma4Vocabulary(const GgufFile& file, std::span<const ScoredPiece> pieces) {
  TokenizerParts parts{.added_tokens = AddedTokens(pieces),
                       .normalizer = {.mark_spaces = true},
                       .encode_word = ReadMerges(file, pieces, {.byte_fallback = true})};
  // The converter takes the flag off the marks of channels and tool calls, so that llama.cpp prints them.
  for (AddedToken& token : parts.added_tokens) {
    token.special |= token.content.starts_with("<|") || token.content.ends_with("|>");
  }
  for (const ScoredPiece& piece : pieces) {
    parts.token_bytes.push_back(piece.type == PieceType::kUnused ? "" : PieceBytes(piece.text, /*byte_fallback=*/true));
  }
  return parts;
}

void RefuseOtherSettings(const GgufFile& file) {
  for (const char* key : {"tokenizer.ggml.remove_extra_whitespaces", "tokenizer.ggml.normalizer.lowercase",
                          "tokenizer.ggml.normalizer.strip_accents"}) {
    if (file.ValueOr(key, false)) file.Refuse(key, "rote does not apply it");
  }
  if (const char* key = "tokenizer.ggml.precompiled_charsmap"; file.metadata().contains(key)) {
    file.Refuse(key, "rote does not apply it");
  }
}

// The token of this role, if the file or `by_default` says to add it to a text.
std::vector<int32_t> TokensToAdd(const GgufFile& file, std::string_view role, bool by_default) {
  const std::string key = fmt::format("tokenizer.ggml.add_{}_token", role);
  if (!file.ValueOr(key, by_default)) return {};
  if (file.TokenId(role) < 0) file.Refuse(fmt::format("tokenizer.ggml.{}_token_id", role), "texts need that token");
  return {file.TokenId(role)};
}

}  // namespace

std::unique_ptr<Tokenizer> LoadGgufTokenizer(const GgufFile& file) {
  const auto model = file.ValueOr<std::string_view>(kModelKey, "none");
  if (model == "no_vocab" || model == "none") return nullptr;
  const bool is_byte_level = model == "gpt2";
  if (!is_byte_level && model != "llama" && model != "gemma4") {
    file.Refuse(kModelKey, "rote reads llama, gpt2, gemma4 and no_vocab");
  }
  RefuseOtherSettings(file);

  TokenizerParts parts = is_byte_level      ? ReadByteLevelVocabulary(file, ReadPieces(file))
                         : model == "llama" ? ReadScoredVocabulary(file, ReadPieces(file))
                                            : ReadGemma4Vocabulary(file, ReadPieces(file));
  parts.ids_before = TokensToAdd(file, "bos", !is_byte_level || FindPipeline(file).adds_bos);
  if (model == "gemma4") InsistOnBos(parts);
  parts.ids_after = TokensToAdd(file, "eos", false);
  if (file.TokenId("eos") >= 0) parts.end_token = file.TokenId("eos");
  return NamingFile(file.path(), [&] { return AssembleTokenizer(std::move(parts)); });
}

// A file names one end token, where generation_config.json lists several. Like llama.cpp, rote knows the rest by sight.
std::vector<int32_t> ReadGgufEndTokens(const GgufFile& file) {
  std::set<int32_t> ends = {file.TokenId("eos"), file.TokenId("eot"), file.TokenId("eom")};
  ends.erase(-1);
  const auto& tokens = file.Required<Strings>(kTokensKey);
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    if (LooksLikeEnd(tokens[id])) ends.insert(id);
  }
  return {ends.begin(), ends.end()};
}

}  // namespace rote
