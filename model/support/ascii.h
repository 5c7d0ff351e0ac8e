#ifndef ROTE_MODEL_SUPPORT_ASCII_H_
#define ROTE_MODEL_SUPPORT_ASCII_H_

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

// Reading small pieces of text: flags, headers, cells and the environment. Nothing here depends on the locale.
namespace rote {

// Empty if unset.
inline std::string EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

inline std::string_view Trimmed(std::string_view text, std::string_view characters = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(characters), text.size()));
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

inline std::string AsciiLowerCase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

// Empty unless all of the text is one number that fits T.
template <typename T>
std::optional<T> ParseWhole(std::string_view text) {
  T number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Not empty, and only ASCII letters, digits and `punctuation`.
inline bool IsWord(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           punctuation.find(c) != std::string_view::npos;
  });
}

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_ASCII_H_
