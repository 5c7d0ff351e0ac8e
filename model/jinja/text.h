#ifndef ROTE_MODEL_JINJA_TEXT_H_
#define ROTE_MODEL_JINJA_TEXT_H_

#include <compare>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "model/jinja/budget.h"
#include "model/tokenizer/marked_text.h"

namespace rote::jinja {

// A code point that carries its own mark, so whatever moves text moves the marks with it. Comparisons ignore the mark.
struct Char {
  char32_t code : 24;
  Author author : 8;

  friend bool operator==(Char a, Char b) { return a.code == b.code; }
  friend std::strong_ordering operator<=>(Char a, Char b) { return char32_t{a.code} <=> char32_t{b.code}; }
};

using Text = Vector<Char>;
using TextView = std::span<const Char>;

inline constexpr size_t kNotFound = std::string_view::npos;

// Bytes that are not UTF-8 survive the round trip.
Text Decode(std::string_view utf8, Author author = Author::kTemplate);
std::string Encode(TextView text);
MarkedText ToMarkedText(TextView text);

// Both hold `text` to kMaxSize.
void Append(Text& text, TextView more);
void Append(Text& text, std::string_view utf8, Author author = Author::kTemplate);

bool IsSpace(Char c);
bool IsDigit(Char c);
bool IsPrintable(Char c);
bool IsOneOf(Char c, std::string_view ascii);
bool StartsWith(TextView text, std::string_view ascii);

// Python's comparison of strings.
std::strong_ordering OrderTexts(TextView a, TextView b);

// Takes linear time whatever the pattern.
size_t Find(TextView text, TextView pattern);

// The rest behave as Python's str methods. A null `characters` or `separator` means white space, and a negative
// `limit` means none.
enum class Ends : uint8_t { kLeft, kRight, kBoth };
TextView Strip(TextView text, Ends ends, const Text* characters = nullptr);
Vector<TextView> Split(TextView text, const Text* separator, int64_t limit);
Vector<TextView> SplitLines(TextView text, bool keep_ends);
Text Replace(TextView text, const Text& from, TextView to, int64_t limit);

enum class Case : uint8_t { kLower, kUpper, kCapitalized, kTitle };
Text ChangeCase(TextView text, Case to);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_TEXT_H_
