#include "model/tokenizer/tokenizer.h"

#include <algorithm>

#include "model/support/unicode.h"
#include "model/tokenizer/pipeline.h"
#include "model/tokenizer/sentencepiece_model.h"
#include "model/tokenizer/setting.h"
#include "model/tokenizer/tokenizer_config.h"
#include "model/tokenizer/tokenizer_json.h"

namespace rote {

std::unique_ptr<Tokenizer> Tokenizer::Load(const std::filesystem::path& folder) {
  const bool has_json = IsPresent(folder / "tokenizer.json");
  const std::filesystem::path path = folder / (has_json ? "tokenizer.json" : "tokenizer.model");
  if (!IsPresent(path)) return nullptr;
  const TokenizerConfig config = TokenizerConfig::Read(folder);
  const std::string bytes = ReadWholeFile(path);
  return NamingFile(path, [&] {
    TokenizerParts parts = has_json ? ReadTokenizerJson(bytes, config) : ReadSentencePieceModel(bytes, config);
    const bool is_gemma4 = std::ranges::count(parts.added_tokens, "<|turn>", &AddedToken::content) > 0;
    if (is_gemma4) InsistOnBos(parts);
    return AssembleTokenizer(std::move(parts));
  });
}

std::vector<int32_t> EncodeAnswer(const Tokenizer& tokenizer, const std::string& text, bool continues_text) {
  const auto encode = [&](const std::string& any) {
    return tokenizer.Encode({.text = any, .user_spans = {{0, any.size()}}}, /*add_special=*/false);
  };
  const auto spells_it = [&](std::span<const int32_t> tokens) {
    const std::string decoded = Decode(tokenizer, tokens, {.continues_text = continues_text});
    return decoded == text || decoded == ToNfc(text);
  };
  if (std::vector<int32_t> alone = encode(text); spells_it(alone)) return alone;
  // A line break takes the space that is put before a text, and joins nothing after it.
  std::vector<int32_t> tokens = encode("\n" + text);
  tokens.erase(tokens.begin(), std::ranges::mismatch(tokens, encode("\n")).in1);
  return spells_it(tokens) ? tokens : std::vector<int32_t>();
}

}  // namespace rote
