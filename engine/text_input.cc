#include "engine/text_input.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <array>
#include <bit>

#include "kernels/error.h"

namespace rote {
namespace {

std::string Utf16ToUtf8(std::string_view bytes, std::endian order, std::string_view source) {
  size_t next = 0;
  const auto invalid = [&] {
    return InputError(fmt::format("{} is not valid UTF-16 near byte {}; save it as UTF-8", source, next));
  };
  const auto read_unit = [&] {
    if (bytes.size() - next < 2) throw invalid();
    const auto first = static_cast<uint8_t>(bytes[next++]);
    const auto second = static_cast<uint8_t>(bytes[next++]);
    return order == std::endian::big ? first << 8 | second : second << 8 | first;
  };
  constexpr int kHighSurrogates = 0xD800;
  constexpr int kLowSurrogates = 0xDC00;
  constexpr int kSurrogateBits = 0x3FF;

  std::string text;
  while (next < bytes.size()) {
    int character = read_unit();
    if ((character & ~kSurrogateBits) == kLowSurrogates) throw invalid();
    if ((character & ~kSurrogateBits) == kHighSurrogates) {
      const int low = read_unit();
      if ((low & ~kSurrogateBits) != kLowSurrogates) throw invalid();
      character = 0x10000 + ((character & kSurrogateBits) << 10 | (low & kSurrogateBits));
    }
    std::array<utf8proc_uint8_t, 4> encoded = {};
    text.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(character, encoded.data()));
  }
  return text;
}

std::string ToUtf8(std::string_view bytes, std::string_view source) {
  if (bytes.starts_with("\xFF\xFE")) return Utf16ToUtf8(bytes, std::endian::little, source);
  if (bytes.starts_with("\xFE\xFF")) return Utf16ToUtf8(bytes, std::endian::big, source);
  CheckUtf8(bytes, source);
  return std::string(bytes);
}

}  // namespace

void CheckUtf8(std::string_view text, std::string_view source) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (utf8proc_ssize_t offset = 0; offset < std::ssize(text);) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes + offset, std::ssize(text) - offset, &character);
    if (length < 0) throw InputError(fmt::format("{} is not UTF-8 at byte {}; convert it to UTF-8", source, offset));
    offset += length;
  }
}

std::string DecodeTextFile(std::string_view bytes, std::string_view source) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string decoded = ToUtf8(bytes, source);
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
