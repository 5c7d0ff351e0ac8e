#include <utility>

#include "model/support/unicode.h"
#include "model/tokenizer/tokenizer.h"

namespace rote {
namespace {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

}  // namespace

TextDecoder::TextDecoder(const Tokenizer& tokenizer, Options options)
    : tokenizer_(&tokenizer),
      keep_special_(options.keep_special),
      strip_space_(tokenizer.strips_leading_space() && !options.continues_text) {}

std::string TextDecoder::Push(int32_t token) {
  std::string_view bytes = tokenizer_->TokenBytes(token);
  if (bytes.empty() || (!keep_special_ && tokenizer_->IsSpecial(token))) return {};
  if (std::exchange(strip_space_, false) && bytes.starts_with(' ')) bytes.remove_prefix(1);

  std::string text;
  std::string_view rest = partial_character_.append(bytes);
  while (!rest.empty()) {
    const Character character = FirstCharacter(rest);
    if (character.state == Character::State::kCutShort) break;
    text += character.state == Character::State::kWhole ? rest.substr(0, character.size) : kReplacementCharacter;
    rest.remove_prefix(character.size);
  }
  partial_character_.erase(0, partial_character_.size() - rest.size());
  return text;
}

std::string TextDecoder::Finish() {
  return std::string(std::exchange(partial_character_, {}).empty() ? "" : kReplacementCharacter);
}

std::string Decode(const Tokenizer& tokenizer, std::span<const int32_t> tokens, TextDecoder::Options options) {
  TextDecoder decoder(tokenizer, options);
  std::string text;
  for (const int32_t token : tokens) text += decoder.Push(token);
  return text + decoder.Finish();
}

}  // namespace rote
