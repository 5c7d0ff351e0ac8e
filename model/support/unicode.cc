#include "model/support/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

namespace rote {
namespace {

constexpr auto kNfcOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

bool InRange(char32_t code, char32_t first, char32_t last) { return code >= first && code <= last; }
int CombiningClass(int32_t code) { return utf8proc_get_property(code)->combining_class; }

bool InCategories(char32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  return InRange(utf8proc_category(static_cast<int32_t>(code)), first, last);
}

// utf8proc would take quadratic time for this.
void OrderMarks(std::span<int32_t> marks) {
  if (std::ranges::is_sorted(marks, {}, CombiningClass)) return;
  std::map<int, std::vector<int32_t>> by_class;
  for (const int32_t mark : marks) by_class[CombiningClass(mark)].push_back(mark);
  auto out = marks.begin();
  for (const auto& [combining_class, codes] : by_class) out = std::ranges::copy(codes, out).out;
}

std::vector<int32_t> Decompose(std::string_view text) {
  std::vector<int32_t> codes;
  codes.reserve(text.size());
  while (!text.empty()) {
    const Character character = FirstCharacter(text);
    std::array<int32_t, 4> parts{};  // The longest canonical decomposition.
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(), kNfcOptions, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.size);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    const auto end = std::find_if_not(marks, codes.end(), CombiningClass);
    OrderMarks({marks, end});
    marks = std::find_if(end, codes.end(), CombiningClass);
  }
  return codes;
}

// ValidUtf8Size could not inline the exported function.
inline Character ReadCharacter(std::string_view text) {
  const uint8_t lead = text[0];
  if (lead < 0x80) return {.code = lead, .size = 1};
  if (lead < 0xC2 || lead > 0xF4) return {.state = Character::State::kInvalid, .size = 1};
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes beyond U+10FFFF.
  const uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {.state = Character::State::kCutShort, .size = i};
    const uint8_t byte = text[i];
    if (i == 1 ? !InRange(byte, lowest, highest) : !IsContinuation(text[i])) {
      return {.state = Character::State::kInvalid, .size = i};
    }
    code = code << 6 | (byte & 0x3F);
  }
  return {.code = code, .size = size};
}

}  // namespace

Character FirstCharacter(std::string_view text) { return ReadCharacter(text); }

int64_t CountCharacters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, IsContinuation);
}

Character LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (IsContinuation(text[start])) --start;
  return FirstCharacter(text.substr(start));
}

size_t ValidUtf8Size(std::string_view text) {
  for (size_t offset = 0; offset < text.size();) {
    if (static_cast<uint8_t>(text[offset]) < 0x80) {
      ++offset;
      continue;
    }
    const Character character = ReadCharacter(text.substr(offset));
    if (character.state != Character::State::kWhole) return offset;
    offset += character.size;
  }
  return text.size();
}

void AppendUtf8(char32_t code, std::string& text) {
  std::array<uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<int32_t>(code), bytes.data());
  for (const uint8_t byte : std::span(bytes).first(size)) text.push_back(static_cast<char>(byte));
}

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size() / from.size() * std::max(from.size(), to.size()));
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  result.append(text);
  return result;
}

bool IsWhiteSpace(char32_t code) {
  return InRange(code, '\t', '\r') || code == 0x85 || InCategories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

// Unicode's \w: letters, marks, decimal and letter numbers, connectors, joiners, and letters in circles and squares.
bool IsWordCharacter(char32_t code) {
  return InCategories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         InCategories(code, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PC) || InRange(code, 0x200C, 0x200D) ||
         InRange(code, 0x24B6, 0x24E9) || InRange(code, 0x1F130, 0x1F149) || InRange(code, 0x1F150, 0x1F169) ||
         InRange(code, 0x1F170, 0x1F189);
}

std::string ToNfc(std::string_view text) {
  constexpr uint8_t kLeadOfFirstMark = 0xCC;
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < kLeadOfFirstMark; })) return std::string(text);

  // utf8proc 2.8 loses this vowel after a Hangul syllable, so composition starts afresh at each one.
  constexpr int32_t kJungseongOYae = 0x11A7;
  std::vector<int32_t> codes = Decompose(text);
  std::string result;
  result.reserve(text.size());
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), kJungseongOYae);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, kNfcOptions);
    for (const int32_t code : std::span(begin, count)) AppendUtf8(code, result);
    begin = end;
  }
  return result;
}

bool IsNfcBoundary(std::string_view text, size_t offset) {
  if (offset == 0 || offset == text.size()) return true;
  if (IsContinuation(text[offset])) return false;
  // Only marks, and the vowels and final consonants of Hangul, join what precedes them.
  const char32_t code = FirstCharacter(text.substr(offset)).code;
  return !InCategories(code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) && !InRange(code, 0x1161, 0x11C2);
}

}  // namespace rote
