#include "model/jinja/text.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "model/support/unicode.h"

namespace rote::jinja {
namespace {

// A stray byte is kept as a lone surrogate, which no valid text holds.
constexpr char32_t kStrayByteBase = 0xDC00;

// Decoding or classifying a character takes as long as copying several.
void SpendOnReading(size_t characters) { Spend(4 * characters); }

void CheckLength(size_t length) {
  if (length > kMaxSize) Fail(fmt::format("a string has over {} characters", kMaxSize));
}

void Push(Vector<TextView>& pieces, TextView piece) {
  if (pieces.size() == kMaxItems) Fail(fmt::format("a string splits into over {} pieces", kMaxItems));
  pieces.push_back(piece);
}

bool IsCased(Char c) {
  const utf8proc_category_t category = utf8proc_category(c.code);
  return category == UTF8PROC_CATEGORY_LU || category == UTF8PROC_CATEGORY_LL || category == UTF8PROC_CATEGORY_LT ||
         utf8proc_toupper(c.code) != utf8proc_tolower(c.code);
}

std::u32string Lowered(TextView text, size_t at) {
  if (text[at].code == U'İ') return U"i\u0307";
  if (text[at].code == U'Σ' && at > 0 && IsCased(text[at - 1]) && (at + 1 == text.size() || !IsCased(text[at + 1]))) {
    return U"ς";
  }
  return {static_cast<char32_t>(utf8proc_tolower(text[at].code))};
}

// utf8proc maps one letter to one. The letters whose capitals are longer (ß, ﬁ) are those that fold to several.
std::u32string Raised(char32_t code, bool title) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count <= 1 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU) {
    return {static_cast<char32_t>(title ? utf8proc_totitle(code) : utf8proc_toupper(code))};
  }
  std::u32string raised;
  for (const utf8proc_int32_t letter : std::span(folded).first(count)) {
    raised.push_back(title && !raised.empty() ? letter : utf8proc_toupper(letter));
  }
  return raised;
}

}  // namespace

Text Decode(std::string_view utf8, Author author) {
  Text text;
  const size_t length = CountCharacters(utf8);
  CheckLength(length);
  text.reserve(length);
  Append(text, utf8, author);
  return text;
}

std::string Encode(TextView text) { return ToMarkedText(text).text; }

MarkedText ToMarkedText(TextView text) {
  SpendOnReading(text.size());
  MarkedText marked;
  marked.text.reserve(text.size());
  std::vector<MarkedSpan>& spans = marked.user_spans;
  for (const Char c : text) {
    const size_t begin = marked.text.size();
    if (c.code < 0x80 || (c.code & ~0xFFU) == kStrayByteBase) {
      marked.text.push_back(static_cast<char>(c.code));
    } else {
      AppendUtf8(c.code, marked.text);
    }
    if (c.author == Author::kTemplate) continue;
    if (spans.empty() || spans.back().end != begin || spans.back().author != c.author) {
      spans.push_back({.begin = begin, .author = c.author});
    }
    spans.back().end = marked.text.size();
  }
  return marked;
}

void Append(Text& text, TextView more) {
  SpendOnReading(1);
  CheckLength(text.size() + more.size());
  text.insert(text.end(), more.begin(), more.end());
}

void Append(Text& text, std::string_view utf8, Author author) {
  SpendOnReading(1 + utf8.size());
  while (!utf8.empty()) {
    const Character character = FirstCharacter(utf8);
    const bool is_whole = character.state == Character::State::kWhole;
    CheckLength(text.size() + 1);
    text.push_back({is_whole ? character.code : kStrayByteBase + static_cast<uint8_t>(utf8[0]), author});
    utf8.remove_prefix(is_whole ? character.size : 1);
  }
}

bool IsSpace(Char c) {
  SpendOnReading(1);
  return (c.code >= 0x1C && c.code <= ' ') || IsWhiteSpace(c.code);
}

bool IsDigit(Char c) { return c.code >= '0' && c.code <= '9'; }

bool IsPrintable(Char c) {
  const utf8proc_category_t category = utf8proc_category(c.code);
  return c.code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

bool IsOneOf(Char c, std::string_view ascii) {
  return c.code < 0x80 && ascii.find(static_cast<char>(c.code)) != kNotFound;
}

bool StartsWith(TextView text, std::string_view ascii) {
  return text.size() >= ascii.size() && std::equal(ascii.begin(), ascii.end(), text.begin(),
                                                   [](char a, Char b) { return static_cast<char32_t>(a) == b.code; });
}

std::strong_ordering OrderTexts(TextView a, TextView b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  Spend(in_a - a.begin());
  return in_a == a.end() || in_b == b.end() ? a.size() <=> b.size() : *in_a <=> *in_b;
}

size_t Find(TextView text, TextView pattern) {
  if (pattern.empty()) return 0;
  if (pattern.size() > text.size()) return kNotFound;
  // Knuth-Morris-Pratt: border[i] is the longest proper prefix of pattern[0..i] that is also its suffix.
  Vector<uint32_t> border(pattern.size());
  const auto extend = [&](uint32_t matched, Char next) {
    while (matched > 0 && pattern[matched] != next) matched = border[matched - 1];
    return pattern[matched] == next ? matched + 1 : 0;
  };
  for (size_t i = 1; i < pattern.size(); ++i) border[i] = extend(border[i - 1], pattern[i]);
  uint32_t matched = 0;
  size_t end = 0;
  while (end < text.size() && matched < pattern.size()) matched = extend(matched, text[end++]);
  Spend(2 * (pattern.size() + end));
  return matched == pattern.size() ? end - matched : kNotFound;
}

TextView Strip(TextView text, Ends ends, const Text* characters) {
  const auto strips = [&](Char c) {
    if (characters == nullptr) return IsSpace(c);
    Spend(4 + characters->size());
    return std::ranges::find(*characters, c) != characters->end();
  };
  while (ends != Ends::kRight && !text.empty() && strips(text.front())) text = text.subspan(1);
  while (ends != Ends::kLeft && !text.empty() && strips(text.back())) text = text.first(text.size() - 1);
  return text;
}

Vector<TextView> Split(TextView text, const Text* separator, int64_t limit) {
  Vector<TextView> pieces;
  if (separator == nullptr) {
    while (!(text = Strip(text, Ends::kLeft)).empty()) {
      const size_t end = std::ssize(pieces) == limit ? text.size() : std::ranges::find_if(text, IsSpace) - text.begin();
      Push(pieces, text.first(end));
      text = text.subspan(end);
    }
    return pieces;
  }
  if (separator->empty()) Fail("the separator is empty");
  while (std::ssize(pieces) != limit) {
    const size_t end = Find(text, *separator);
    if (end == kNotFound) break;
    Push(pieces, text.first(end));
    text = text.subspan(end + separator->size());
  }
  Push(pieces, text);
  return pieces;
}

Vector<TextView> SplitLines(TextView text, bool keep_ends) {
  const auto ends_line = [](Char c) {
    return IsOneOf(c, "\n\v\f\r\x1c\x1d\x1e") || c.code == 0x85 || c.code == 0x2028 || c.code == 0x2029;
  };
  SpendOnReading(text.size());
  Vector<TextView> lines;
  while (!text.empty()) {
    const size_t end = std::ranges::find_if(text, ends_line) - text.begin();
    const size_t next = std::min(text.size(), end + (StartsWith(text.subspan(end), "\r\n") ? 2 : 1));
    Push(lines, text.first(keep_ends ? next : end));
    text = text.subspan(next);
  }
  return lines;
}

Text Replace(TextView text, const Text& from, TextView to, int64_t limit) {
  Text out;
  for (int64_t done = 0; done != limit; ++done) {
    // An empty pattern matches once before each character, and at the end.
    const size_t at = from.empty() && done > 0 ? 1 : Find(text, from);
    if (at > text.size()) break;
    Append(out, text.first(at));
    Append(out, to);
    text = text.subspan(at + from.size());
  }
  Append(out, text);
  return out;
}

Text ChangeCase(TextView text, Case to) {
  Step(text.size());
  Text out;
  out.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    const bool starts_word = to != Case::kLower && (i == 0 || (to == Case::kTitle && !IsCased(text[i - 1])));
    const bool raise = to == Case::kUpper || starts_word;
    for (const char32_t code : raise ? Raised(text[i].code, to != Case::kUpper) : Lowered(text, i)) {
      out.push_back({code, text[i].author});
    }
  }
  CheckLength(out.size());
  return out;
}

}  // namespace rote::jinja
