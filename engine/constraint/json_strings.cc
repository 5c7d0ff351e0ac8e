#include "engine/constraint/json_strings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

#include "model/support/unicode.h"

namespace rote {
namespace {

constexpr std::string_view kEscapeLetters = "\"\\/bfnrt";
constexpr std::string_view kEscapedCharacters = "\"\\/\b\f\n\r\t";

Expression Quoted(Expressions& pool, Expression content) {
  return pool.Sequence({pool.Text("\""), content, pool.Text("\"")});
}

Expression HexDigits(Expressions& pool, uint32_t count) {
  return pool.Repeat(pool.AnyOf({pool.Range('0', '9'), pool.Range('a', 'f'), pool.Range('A', 'F')}), count, count);
}

Expression Escape(Expressions& pool) {
  const Expression d = pool.OneOf("dD");
  const Expression single = pool.Either(pool.Sequence({pool.OneOf("0123456789abcefABCEF"), HexDigits(pool, 3)}),
                                        pool.Sequence({d, pool.Range('0', '7'), HexDigits(pool, 2)}));
  const Expression pair = pool.Sequence(
      {d, pool.OneOf("89abAB"), HexDigits(pool, 2), pool.Text("\\u"), d, pool.OneOf("cdefCDEF"), HexDigits(pool, 2)});
  const Expression by_code = pool.Sequence({pool.Text("u"), pool.Either(single, pair)});
  return pool.Sequence({pool.Text("\\"), pool.Either(pool.OneOf(kEscapeLetters), by_code)});
}

Expression EscapeOf(Expressions& pool, uint32_t code) {
  if (code > 0xFFFF) {
    return pool.Sequence({EscapeOf(pool, 0xD800 + ((code - 0x10000) >> 10)), EscapeOf(pool, 0xDC00 + (code & 0x3FF))});
  }
  Expression escape = pool.Text("\\u");
  for (const char digit : fmt::format("{:04x}", code)) {
    escape = pool.Sequence({escape, pool.OneOf(std::string{digit, static_cast<char>(std::toupper(digit))})});
  }
  const size_t letter = code < 0x80 ? kEscapedCharacters.find(static_cast<char>(code)) : std::string_view::npos;
  if (letter == std::string_view::npos) return escape;
  return pool.Either(escape, pool.Text(std::string{'\\', kEscapeLetters[letter]}));
}

Expression Spellings(Expressions& pool, std::string_view text, bool may_escape_ascii) {
  Expression rest = kEmptyText;
  while (!text.empty()) {
    const Character last = LastCharacter(text);
    const bool needs_escape = last.code < ' ' || last.code == '"' || last.code == '\\';
    const bool may_escape = needs_escape || last.code > '~' || may_escape_ascii;
    const Expression plain = needs_escape ? kNoText : pool.Text(text.substr(text.size() - last.size));
    rest = pool.Sequence({pool.Either(plain, may_escape ? EscapeOf(pool, last.code) : kNoText), rest});
    text.remove_suffix(last.size);
  }
  return Quoted(pool, rest);
}

Expression ShortestSpellings(Expressions& pool, CodeRange codes) {
  std::vector<Expression> options;
  for (const CodeRange plain : {CodeRange{' ', '!'}, {'#', '['}, {']', kLastCode}}) {
    options.push_back(Utf8Of(pool, {std::max(plain.first, codes.first), std::min(plain.last, codes.last)}));
  }
  for (size_t i = 0; i < kEscapeLetters.size(); ++i) {
    const char32_t code = static_cast<uint8_t>(kEscapedCharacters[i]);
    if (code != '/' && codes.first <= code && code <= codes.last) {
      options.push_back(pool.Text(std::string{'\\', kEscapeLetters[i]}));
    }
  }
  return pool.AnyOf(options);
}

}  // namespace

Expression StringCharacter(Expressions& pool) {
  return pool.AnyOf({pool.Range(' ', '!'), pool.Range('#', '['), pool.Range(']', 0x7F), Utf8Of(pool, {0x80, kLastCode}),
                     Escape(pool)});
}

Expression AnyString(Expressions& pool, Expression character, Counts length) {
  return Quoted(pool, pool.Repeat(character, length.min, length.max));
}

Expression StringOtherThan(Expressions& pool, Expression strings, std::span<const std::string_view> texts) {
  std::vector<Expression> excluded;
  for (const std::string_view text : texts) excluded.push_back(Spellings(pool, text, /*may_escape_ascii=*/true));
  return pool.Without(strings, pool.AnyOf(excluded));
}

Expression ExactString(Expressions& pool, std::string_view text) {
  return Spellings(pool, text, /*may_escape_ascii=*/false);
}

Expression StringOf(Expressions& pool, const Automaton& texts, Counts length) {
  return Quoted(pool, texts.Texts(pool, length, ShortestSpellings));
}

}  // namespace rote
