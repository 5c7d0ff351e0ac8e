#ifndef ROTE_MODEL_SUPPORT_NEAR_MISS_H_
#define ROTE_MODEL_SUPPORT_NEAR_MISS_H_

#include <algorithm>
#include <string>
#include <string_view>

#include "model/support/ascii.h"

namespace rote {

// One letter added, dropped or changed, or two neighbours swapped.
inline bool IsOneEditApart(std::string_view a, std::string_view b) {
  const auto [a_differs, b_differs] = std::ranges::mismatch(a, b);
  a = {a_differs, a.end()};
  b = {b_differs, b.end()};
  if (a.empty() || b.empty()) return a.size() + b.size() == 1;
  if (a.substr(1) == b || a == b.substr(1) || a.substr(1) == b.substr(1)) return true;
  return a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0] && a.substr(2) == b.substr(2);
}

// Whether they differ only in case and separators or, if the known one has so many letters, by a typo too.
inline bool IsNearMiss(std::string_view given, std::string_view known, size_t shortest_with_typos) {
  const auto letters_of = [](std::string_view word) {
    std::string letters = AsciiLowerCase(word);
    std::erase_if(letters, [](char c) { return c == '_' || c == '-' || c == ' '; });
    return letters;
  };
  const std::string own = letters_of(given);
  const std::string letters = letters_of(known);
  return own == letters || (letters.size() >= shortest_with_typos && IsOneEditApart(own, letters));
}

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_NEAR_MISS_H_
