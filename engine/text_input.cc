#include "engine/text_input.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "kernels/error.h"
#include "model/tokenizer/unicode.h"

namespace rote {

std::string Utf16Filter::Convert(std::string_view bytes, bool last) {
  held_ += bytes;
  if (offset_ == 0) {
    if (!last && (held_ == "\xFF" || held_ == "\xFE")) return "";
    if (held_.starts_with("\xFF\xFE")) order_ = std::endian::little;
    if (held_.starts_with("\xFE\xFF")) order_ = std::endian::big;
  }
  if (!order_) {
    offset_ += held_.size();
    return std::exchange(held_, "");
  }

  size_t next = 0;
  const auto invalid = [&] {
    return InputError(fmt::format("{} is not valid UTF-16 near byte {}; save it as UTF-8", source_, offset_ + next));
  };
  const auto read_unit = [&] {
    const auto first = static_cast<uint8_t>(held_[next++]);
    const auto second = static_cast<uint8_t>(held_[next++]);
    return order_ == std::endian::big ? first << 8 | second : second << 8 | first;
  };
  constexpr int kHighSurrogates = 0xD800;
  constexpr int kLowSurrogates = 0xDC00;
  constexpr int kSurrogateBits = 0x3FF;

  std::string text;
  while (held_.size() - next >= 2) {
    const int unit = read_unit();
    const bool is_low = (unit & ~kSurrogateBits) == kLowSurrogates;
    if (is_low != (high_surrogate_ != 0)) throw invalid();
    if (is_low) {
      AppendUtf8(0x10000 + ((high_surrogate_ & kSurrogateBits) << 10 | (unit & kSurrogateBits)), text);
      high_surrogate_ = 0;
    } else if ((unit & ~kSurrogateBits) == kHighSurrogates) {
      high_surrogate_ = unit;
    } else {
      AppendUtf8(unit, text);
    }
  }
  if (last && (next < held_.size() || high_surrogate_ != 0)) throw invalid();
  held_.erase(0, next);
  offset_ += next;
  return text;
}

std::string Windows1252ToUtf8(std::string_view bytes) {
  // The bytes 0x80 to 0x9F. All others are their own code points.
  constexpr std::u16string_view kExtras = u"€\uFFFD‚ƒ„…†‡ˆ‰Š‹Œ\uFFFDŽ\uFFFD\uFFFD‘’“”•–—˜™š›œ\uFFFDžŸ";
  std::string text;
  for (const uint8_t byte : bytes) AppendUtf8(byte >= 0x80 && byte < 0xA0 ? kExtras[byte - 0x80] : byte, text);
  return text;
}

void CheckUtf8(std::string_view text, std::string_view source) {
  const size_t valid = ValidUtf8Size(text);
  if (valid < text.size()) {
    throw InputError(fmt::format("{} is not UTF-8 at byte {}; convert it to UTF-8", source, valid));
  }
}

std::string DecodeTextFile(std::string_view bytes, std::string_view source) {
  const std::string decoded = Utf16Filter(source).Convert(bytes, /*last=*/true);
  CheckUtf8(decoded, source);
  if (const size_t offset = decoded.find('\0'); offset != std::string::npos) {
    throw InputError(fmt::format("{} has a NUL at byte {}, so it is not text or not UTF-8", source, offset));
  }
  std::string text;
  text.reserve(decoded.size());
  for (size_t i = decoded.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; i < decoded.size(); ++i) {
    if (decoded[i] != '\r' || decoded[i + 1] != '\n') text += decoded[i];
  }
  return text;
}

}  // namespace rote
