#ifndef ROTE_MODEL_SUPPORT_UNICODE_H_
#define ROTE_MODEL_SUPPORT_UNICODE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace rote {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

struct Character {
  enum class State : uint8_t { kWhole, kCutShort, kInvalid };

  State state = State::kWhole;
  char32_t code = 0;
  size_t size = 0;  // At least 1. Unless whole, the bytes that one U+FFFD replaces.
};

inline bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }
int64_t CountCharacters(std::string_view text);

// `text` is not empty. For LastCharacter it is also valid.
Character FirstCharacter(std::string_view text);
Character LastCharacter(std::string_view text);

// The length of the longest start that is whole characters.
size_t ValidUtf8Size(std::string_view text);
inline bool IsUtf8(std::string_view text) { return ValidUtf8Size(text) == text.size(); }

void AppendUtf8(char32_t code, std::string& text);
std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);

bool IsWhiteSpace(char32_t code);
bool IsWordCharacter(char32_t code);

std::string ToNfc(std::string_view text);
// Whether the two sides of `offset` can be brought to NFC separately.
bool IsNfcBoundary(std::string_view text, size_t offset);

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_UNICODE_H_
