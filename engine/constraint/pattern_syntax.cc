#include "engine/constraint/pattern_syntax.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <optional>

#include "kernels/error.h"
#include "model/support/ascii.h"
#include "model/support/json.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

using Codes = std::vector<CodeRange>;

Codes Complement(Codes codes) {
  std::ranges::sort(codes);
  Codes others;
  char32_t next = 0;
  for (const auto [first, last] : codes) {
    if (next < first) others.push_back({next, first - 1});
    next = std::max<char32_t>(next, last + 1);
  }
  if (next <= kLastCode) others.push_back({next, kLastCode});
  return others;
}

struct Class {
  Codes sure;       // Every dialect matches these,
  Codes more = {};  // and some of them these too.

  [[nodiscard]] Class Negated() const {
    Codes any = sure;
    any.insert(any.end(), more.begin(), more.end());
    return {Complement(any), more};
  }
  [[nodiscard]] bool is_one_code() const { return sure.size() == 1 && more.empty() && sure[0].first == sure[0].last; }
};

Class Only(char32_t code) { return {{{code, code}}}; }

std::optional<Class> NamedClass(char32_t letter) {
  if (letter == 'd') return Class{{{'0', '9'}}, {{0x80, kLastCode}}};
  if (letter == 'w') return Class{{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, {{0x80, kLastCode}}};
  if (letter == 's') {
    return Class{{{'\t', '\r'}, {' ', ' '}},
                 {{0x1C, 0x1F},
                  {0x85, 0x85},
                  {0xA0, 0xA0},
                  {0x1680, 0x1680},
                  {0x2000, 0x200A},
                  {0x2028, 0x2029},
                  {0x202F, 0x202F},
                  {0x205F, 0x205F},
                  {0x3000, 0x3000},
                  {0xFEFF, 0xFEFF}}};
  }
  if (letter != 'D' && letter != 'W' && letter != 'S') return std::nullopt;
  return NamedClass(letter - 'A' + 'a').value_or(Class()).Negated();
}

class Parser {
 public:
  explicit Parser(std::string_view source) : source_(source), rest_(source) {}

  PatternTree ParseAll() {
    PatternTree pattern = ParseAlternatives(0);
    if (!rest_.empty()) Refuse("a ) that closes nothing");
    return pattern;
  }

 private:
  [[noreturn]] void Refuse(std::string_view what) const {
    throw InputError(fmt::format("the pattern {} has {}, near byte {}, which rote cannot enforce", AbridgeJson(source_),
                                 what, source_.size() - rest_.size()));
  }

  bool Take(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) rest_.remove_prefix(text.size());
    return is_next;
  }

  char32_t TakeCode() {
    if (rest_.empty()) Refuse("an unfinished end");
    const Character next = FirstCharacter(rest_);
    rest_.remove_prefix(next.size);
    return next.code;
  }

  PatternTree ParseAlternatives(int depth) {
    if (depth > kMaxJsonDepth) Refuse("too deep a nest of groups");
    PatternTree any{PatternTree::Kind::kAnyOf};
    do {
      PatternTree& sequence = any.parts.emplace_back();
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        PatternTree part = ParseAtom(depth);
        if (const std::optional<Counts> counts = TakeCounts()) {
          part = {PatternTree::Kind::kRepeat, {std::move(part)}, *counts};
          Take("?");  // Laziness changes no text's fate.
        }
        sequence.parts.push_back(std::move(part));
      }
    } while (Take("|"));
    return any;
  }

  std::optional<Counts> TakeCounts() {
    if (Take("*")) return Counts{};
    if (Take("+")) return Counts{.min = 1};
    if (Take("?")) return Counts{.max = 1};
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (!rest_.starts_with('{') || end == std::string_view::npos || end == 1 || rest_[end] != '}') return std::nullopt;
    const std::string_view inside = rest_.substr(1, end - 1);
    const size_t comma = inside.find(',');
    const auto min = ParseWhole<uint32_t>(inside.substr(0, comma));
    const auto max = comma == inside.size() - 1 ? kUnbounded : ParseWhole<uint32_t>(inside.substr(comma + 1));
    if (!min || !max || *min > *max) Refuse("a count that is not {m}, {m,} or {m,n}");
    rest_.remove_prefix(end + 1);
    return Counts{*min, *max};
  }

  PatternTree ParseAtom(int depth) {
    if (Take("^") || Take("\\A")) return {PatternTree::Kind::kStart};
    if (Take("$") || Take("\\z") || Take("\\Z")) return {PatternTree::Kind::kEnd};
    if (TakeCounts()) Refuse("a possessive count, or one with nothing to repeat");
    if (Take("(")) return ParseGroup(depth);
    const Class line_ends = {{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}};
    return {.kind = PatternTree::Kind::kCharacter,
            .codes = (Take(".")   ? line_ends.Negated()
                      : Take("[") ? ParseBrackets()
                                  : ParseCharacter())
                         .sure};
  }

  PatternTree ParseGroup(int depth) {
    if (Take("?=") || Take("?!") || Take("?<=") || Take("?<!")) Refuse("a lookahead or lookbehind");
    if (Take("?<") || Take("?P<")) {
      while (TakeCode() != '>') continue;
    } else if (!Take("?:") && Take("?")) {
      Refuse("a flag or a special group");
    }
    PatternTree group = ParseAlternatives(depth + 1);
    if (!Take(")")) Refuse("a ( that is never closed");
    return group;
  }

  Class ParseBrackets() {
    const bool is_negated = Take("^");
    if (rest_.starts_with(']')) Refuse("a class that starts with ]");
    Class all;
    while (!Take("]")) {
      if (rest_.starts_with("[:")) Refuse("a POSIX class");
      Class part = ParseCharacter();
      if (part.is_one_code() && !rest_.starts_with("-]") && Take("-")) {
        const Class last = ParseCharacter();
        if (!last.is_one_code() || last.sure[0].last < part.sure[0].first) Refuse("a bad range");
        part.sure[0].last = last.sure[0].last;
      }
      all.sure.insert(all.sure.end(), part.sure.begin(), part.sure.end());
      all.more.insert(all.more.end(), part.more.begin(), part.more.end());
    }
    return is_negated ? all.Negated() : all;
  }

  Class ParseCharacter() {
    const char32_t code = TakeCode();
    if (code != '\\') return Only(code);
    const char32_t letter = TakeCode();
    if (std::optional<Class> named = NamedClass(letter)) return *std::move(named);
    if (letter == 'x' || letter == 'u') return Only(TakeHex(letter == 'x' ? 2 : 4));
    if (letter > 0x7F || !IsWord(std::string(1, static_cast<char>(letter)), "")) return Only(letter);
    const size_t control = std::string_view("tnvfr").find(static_cast<char>(letter));
    if (control == std::string_view::npos) Refuse(fmt::format("the escape \\{}", static_cast<char>(letter)));
    return Only('\t' + control);
  }

  char32_t TakeHex(size_t digits) {
    uint32_t code = 0;
    const std::string_view hex = rest_.substr(0, digits);
    if (hex.size() < digits || std::from_chars(hex.begin(), hex.end(), code, 16).ptr != hex.end()) {
      Refuse("an escape without its hexadecimal digits");
    }
    rest_.remove_prefix(digits);
    return code;
  }

  std::string_view source_;
  std::string_view rest_;
};

}  // namespace

PatternTree ParsePattern(std::string_view source) { return Parser(source).ParseAll(); }

}  // namespace rote
