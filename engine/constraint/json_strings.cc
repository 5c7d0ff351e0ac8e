#include "engine/constraint/json_strings.h"

#include <fmt/core.h>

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

Expression Digits(Expressions& pool, uint32_t count) { return pool.Repeat(pool.Range('0', '9'), count, count); }

Expression HexDigits(Expressions& pool, uint32_t count) {
  return pool.Repeat(pool.AnyOf({pool.Range('0', '9'), pool.Range('a', 'f'), pool.Range('A', 'F')}), count, count);
}

// Table 3-7 of the Unicode standard.
Expression MultiByteCharacter(Expressions& pool) {
  const Expression tail = pool.Range(0x80, 0xBF);
  return pool.AnyOf({pool.Sequence({pool.Range(0xC2, 0xDF), tail}),
                     pool.Sequence({pool.Text("\xE0"), pool.Range(0xA0, 0xBF), tail}),
                     pool.Sequence({pool.Either(pool.Range(0xE1, 0xEC), pool.Range(0xEE, 0xEF)), tail, tail}),
                     pool.Sequence({pool.Text("\xED"), pool.Range(0x80, 0x9F), tail}),
                     pool.Sequence({pool.Text("\xF0"), pool.Range(0x90, 0xBF), tail, tail}),
                     pool.Sequence({pool.Range(0xF1, 0xF3), tail, tail, tail}),
                     pool.Sequence({pool.Text("\xF4"), pool.Range(0x80, 0x8F), tail, tail})});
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

Expression TwoDigits(Expressions& pool, int first, int last, int step = 1) {
  std::vector<Expression> options;
  for (int value = first; value <= last; value += step) options.push_back(pool.Text(fmt::format("{:02}", value)));
  return pool.AnyOf(options);
}

// Days that exist, from the year 1.
Expression Date(Expressions& pool) {
  const Expression zeros = pool.Text("00");
  const Expression not_zeros = TwoDigits(pool, 1, 99);
  const Expression fourths = TwoDigits(pool, 4, 96, 4);
  const Expression year = pool.Either(pool.Sequence({not_zeros, Digits(pool, 2)}), pool.Sequence({zeros, not_zeros}));
  const Expression leap_year = pool.Either(pool.Sequence({Digits(pool, 2), fourths}), pool.Sequence({fourths, zeros}));
  std::vector<Expression> days;
  for (const int length : {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}) {
    days.push_back(pool.Sequence({pool.Text(fmt::format("-{:02}-", days.size() + 1)), TwoDigits(pool, 1, length)}));
  }
  return pool.Either(pool.Sequence({year, pool.AnyOf(days)}), pool.Sequence({leap_year, pool.Text("-02-29")}));
}

// RFC 3339, without the leap second, which most parsers refuse.
Expression DateTime(Expressions& pool, Counts length) {
  constexpr uint32_t kMaxFractionDigits = 9;
  const Expression sixtieths = pool.Sequence({pool.Text(":"), pool.Range('0', '5'), pool.Range('0', '9')});
  const Expression clock = pool.Sequence({TwoDigits(pool, 0, 23), sixtieths});
  std::vector<Expression> endings;
  for (uint32_t digits = 0; digits <= kMaxFractionDigits; ++digits) {
    const Expression fraction = digits == 0 ? kEmptyText : pool.Sequence({pool.Text("."), Digits(pool, digits)});
    const size_t so_far = std::string_view("2000-01-01T00:00:00").size() + (digits == 0 ? 0 : 1 + digits);
    if (length.Has(so_far + 1)) endings.push_back(pool.Sequence({fraction, pool.Text("Z")}));
    if (length.Has(so_far + 6)) endings.push_back(pool.Sequence({fraction, pool.OneOf("+-"), clock}));
  }
  return pool.Sequence({Date(pool), pool.Text("T"), clock, sixtieths, pool.AnyOf(endings)});
}

Expression Uuid(Expressions& pool) {
  Expression uuid = HexDigits(pool, 12);
  for (const uint32_t digits : {4, 4, 4, 8}) uuid = pool.Sequence({HexDigits(pool, digits), pool.Text("-"), uuid});
  return uuid;
}

}  // namespace

Expression StringCharacter(Expressions& pool) {
  return pool.AnyOf(
      {pool.Range(' ', '!'), pool.Range('#', '['), pool.Range(']', 0x7F), MultiByteCharacter(pool), Escape(pool)});
}

Expression AnyString(Expressions& pool, Expression character, Counts length) {
  return Quoted(pool, pool.Repeat(character, length.min, length.max));
}

Expression StringOtherThan(Expressions& pool, Expression character, std::span<const std::string_view> texts) {
  std::vector<Expression> excluded;
  for (const std::string_view text : texts) excluded.push_back(Spellings(pool, text, /*may_escape_ascii=*/true));
  return pool.Without(AnyString(pool, character, {}), pool.AnyOf(excluded));
}

Expression ExactString(Expressions& pool, std::string_view text) {
  return Spellings(pool, text, /*may_escape_ascii=*/false);
}

Expression FormattedString(Expressions& pool, StringFormat format, Counts length) {
  if (format == StringFormat::kDateTime) return Quoted(pool, DateTime(pool, length));
  if (format == StringFormat::kDate) return length.Has(10) ? Quoted(pool, Date(pool)) : kNoText;
  return length.Has(36) ? Quoted(pool, Uuid(pool)) : kNoText;
}

}  // namespace rote
