#ifndef ROTE_MODEL_TOKENIZER_PIPELINE_H_
#define ROTE_MODEL_TOKENIZER_PIPELINE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/tokenizer/added_tokens.h"
#include "model/tokenizer/bpe.h"
#include "model/tokenizer/pre_tokenizer.h"
#include "model/tokenizer/tokenizer.h"

namespace rote {

// Applied, in this order, to each stretch between added tokens.
struct Normalizer {
  [[nodiscard]] MarkedText Apply(const MarkedText& text) const;

  bool nfc = false;
  std::string prefix;
  bool mark_spaces = false;  // Writes kSpaceMark for each space after the prefix.
};

// Appends a word's ids. Of the ids set in `banned`, it may give only the unknown token.
using WordEncoder = std::function<void(Fragment word, const std::vector<bool>& banned, std::vector<int32_t>& ids)>;

WordEncoder BpeEncoder(std::shared_ptr<const Bpe> bpe);

// What a file format's reader makes. Text goes through the first four members in order.
struct TokenizerParts {
  std::vector<AddedToken> added_tokens;
  Normalizer normalizer;
  std::vector<PreTokenizer> pre_tokenizers;
  WordEncoder encode_word;

  std::vector<int32_t> ids_before;  // What `add_special` adds.
  std::vector<int32_t> ids_after;
  std::optional<int32_t> end_token;

  std::vector<std::string> token_bytes;  // [size], added tokens included.
  bool strips_leading_space = false;
};

// Gemma 4 writes nonsense after a text without <bos>, which some of its files do not add.
void InsistOnBos(TokenizerParts& parts);

// Throws ModelError that does not name the file.
std::unique_ptr<Tokenizer> AssembleTokenizer(TokenizerParts parts);

// The bytes of a token in SentencePiece's spelling: kSpaceMark is a space and, with `byte_fallback`, <0x0A> is a byte.
std::string PieceBytes(std::string_view piece, bool byte_fallback);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_PIPELINE_H_
