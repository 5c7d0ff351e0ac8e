#ifndef ROTE_MODEL_FORMATS_HUB_TEXT_H_
#define ROTE_MODEL_FORMATS_HUB_TEXT_H_

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

// Reading the small pieces of text that headers, the environment and the cache hold.
namespace rote {

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;

// Empty if unset.
inline std::string EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

inline std::string Trim(std::string_view text, std::string_view characters = " \t\r\n") {
  const size_t first = text.find_first_not_of(characters);
  if (first == std::string_view::npos) return "";
  return std::string(text.substr(first, text.find_last_not_of(characters) + 1 - first));
}

inline std::string LowerCase(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

inline std::optional<uint64_t> ParseCount(std::string_view text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(count) : std::nullopt;
}

inline bool IsHexDigest(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Not empty, and only ASCII letters, digits and `punctuation`.
inline bool IsWord(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           punctuation.find(c) != std::string_view::npos;
  });
}

}  // namespace rote

#endif  // ROTE_MODEL_FORMATS_HUB_TEXT_H_
