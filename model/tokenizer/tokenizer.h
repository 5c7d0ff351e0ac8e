#ifndef ROTE_MODEL_TOKENIZER_TOKENIZER_H_
#define ROTE_MODEL_TOKENIZER_TOKENIZER_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/tokenizer/marked_text.h"

namespace rote {

// Text to ids and back. Its const members may be called from several threads.
class Tokenizer {
 public:
  // Reads tokenizer.json, else tokenizer.model, with their config files. Null if the folder has neither.
  static std::unique_ptr<Tokenizer> Load(const std::filesystem::path& folder);

  virtual ~Tokenizer() = default;

  // With `add_special`, adds what the tokenizer puts around a text (BOS), though never a second BOS. Throws InputError
  // that gives the offset of invalid UTF-8.
  [[nodiscard]] virtual std::vector<int32_t> Encode(const MarkedText& text, bool add_special) const = 0;

  // One more than the highest id.
  [[nodiscard]] virtual int size() const = 0;

  // The id of the `eos_token` that the config files name.
  [[nodiscard]] virtual std::optional<int32_t> end_token() const = 0;

  // The bytes that a token stands for in running text, which need not be whole characters. Empty beyond size().
  [[nodiscard]] virtual std::string_view TokenBytes(int32_t token) const = 0;
  [[nodiscard]] virtual bool IsSpecial(int32_t token) const = 0;

  // Whether decoding drops one space from the start of a text, because encoding put one there.
  [[nodiscard]] virtual bool strips_leading_space() const = 0;
};

// Turns tokens into text as they come, in whole UTF-8 characters. Bytes that can be no character become U+FFFD.
class TextDecoder {
 public:
  struct Options {
    bool keep_special = false;
    bool continues_text = false;  // The tokens follow other text, so a leading space is real.
  };

  TextDecoder(const Tokenizer& tokenizer, Options options);

  // The text that this token completes.
  std::string Push(int32_t token);
  // U+FFFD if the tokens ended inside a character, else nothing.
  std::string Finish();

 private:
  const Tokenizer* tokenizer_;
  bool keep_special_;
  bool strip_space_;
  std::string partial_character_;
};

std::string Decode(const Tokenizer& tokenizer, std::span<const int32_t> tokens, TextDecoder::Options options);

// The tokens of an answer, or of a part of one. If it continues other text, it gets no space put before it.
// A special token in it stays text. There are none if the vocabulary cannot spell it.
std::vector<int32_t> EncodeAnswer(const Tokenizer& tokenizer, const std::string& text, bool continues_text);

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_TOKENIZER_H_
