#include "model/jinja/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

namespace rote::jinja {
namespace {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;
constexpr size_t kMaxNameLength = 128;

bool IsNamePart(Char c) { return IsDigit(c) || c.code == '_' || ((c.code | 0x20) >= 'a' && (c.code | 0x20) <= 'z'); }

// Every line ends in \n, but for the last.
Text NormalizeNewlines(std::string_view source) {
  const Text newline = Decode("\n");
  Text text = Replace(Replace(Decode(source), Decode("\r\n"), newline, -1), Decode("\r"), newline, -1);
  if (!text.empty() && text.back().code == '\n') text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(NormalizeNewlines(source)) {}

  std::vector<Token> Run() {
    while (at_ < source_.size()) {
      size_t tag = at_;
      while (tag < source_.size() && !Sees("{{", tag) && !Sees("{%", tag) && !Sees("{#", tag)) ++tag;
      ReadTextUpTo(tag);
      if (Sees("{#", at_)) {
        SkipComment();
      } else if (const size_t end = EndOfWordTag("raw", at_); end != kNotFound) {
        ReadRaw(end);
      } else if (at_ < source_.size()) {
        ReadTag();
      }
    }
    Emit(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  [[nodiscard]] Char At(size_t at) const { return at < source_.size() ? source_[at] : Char{}; }
  [[nodiscard]] bool Sees(std::string_view ascii, size_t at) const {
    return at < source_.size() && StartsWith(TextView(source_).subspan(at), ascii);
  }
  [[nodiscard]] size_t PastSpace(size_t at) const {
    while (IsSpace(At(at))) ++at;
    return at;
  }
  [[nodiscard]] size_t PastSign(size_t at) const { return IsOneOf(At(at), "+-") ? at + 1 : at; }

  TextView TakeUpTo(size_t end) {
    const TextView taken = TextView(source_).subspan(at_, end - at_);
    line_ += std::ranges::count(taken, Char{'\n'});
    at_ = end;
    return taken;
  }

  void Emit(Token::Kind kind, std::string spelling, Value value = Value()) {
    tokens_.push_back({kind, line_, std::move(spelling), std::move(value)});
  }

  // Leaves out the white space that the tag at `tag` strips.
  void ReadTextUpTo(size_t tag) {
    size_t end = tag;
    if (At(tag + 2).code == '-') {
      while (end > at_ && IsSpace(At(end - 1))) --end;
    } else if (tag < source_.size() && At(tag + 2).code != '+' && !Sees("{{", tag)) {
      while (end > at_ && IsSpace(At(end - 1)) && At(end - 1).code != '\n') --end;
      if (end > 0 && At(end - 1).code != '\n') end = tag;
    }
    if (end > at_) Emit(Token::Kind::kText, "", Value(TakeUpTo(end)));
    TakeUpTo(tag);
  }

  // If a tag closes at `at`, where the text after it starts.
  [[nodiscard]] size_t EndOfClosing(std::string_view closing, size_t at) const {
    const bool is_block = closing != "}}";
    if (Sees(closing, at)) return is_block && At(at + 2).code == '\n' ? at + 3 : at + 2;
    if (!Sees(closing, at + 1)) return kNotFound;
    if (At(at).code == '-') return PastSpace(at + 3);
    return is_block && At(at).code == '+' ? at + 3 : kNotFound;
  }

  // The same for a whole `{% word %}`.
  [[nodiscard]] size_t EndOfWordTag(std::string_view word, size_t at) const {
    if (!Sees("{%", at)) return kNotFound;
    at = PastSpace(PastSign(at + 2));
    return Sees(word, at) ? EndOfClosing("%}", PastSpace(at + word.size())) : kNotFound;
  }

  void SkipComment() {
    size_t closing = PastSign(at_ + 2);
    while (EndOfClosing("#}", closing) == kNotFound) {
      if (++closing >= source_.size()) Fail("a comment is not closed", line_);
    }
    TakeUpTo(EndOfClosing("#}", closing));
  }

  void ReadRaw(size_t start) {
    TakeUpTo(Sees("%}\n", start - 3) && !Sees("-", start - 4) ? start - 1 : start);  // trim_blocks spares this tag.
    size_t tag = at_;
    while (EndOfWordTag("endraw", tag) == kNotFound) {
      if (++tag >= source_.size()) Fail("a raw block is not closed", line_);
    }
    ReadTextUpTo(tag);
    TakeUpTo(EndOfWordTag("endraw", tag));
  }

  void ReadTag() {
    const bool is_block = Sees("{%", at_);
    const std::string closing = is_block ? "%}" : "}}";
    Emit(Token::Kind::kSymbol, is_block ? "{%" : "{{");
    TakeUpTo(PastSign(at_ + 2));
    int open_braces = 0;
    for (TakeUpTo(PastSpace(at_)); open_braces > 0 || EndOfClosing(closing, at_) == kNotFound;
         TakeUpTo(PastSpace(at_))) {
      if (at_ == source_.size()) Fail(fmt::format("'{}' is missing", closing), line_);
      if (IsOneOf(At(at_), "{}")) open_braces += Sees("{", at_) ? 1 : -1;
      ReadToken();
    }
    Emit(Token::Kind::kSymbol, closing);
    TakeUpTo(EndOfClosing(closing, at_));
  }

  void ReadToken() {
    if (IsDigit(At(at_))) return ReadNumber();
    if (IsOneOf(At(at_), "'\"")) return ReadString();
    size_t end = at_;
    while (IsNamePart(At(end))) ++end;
    if (end - at_ > kMaxNameLength) Fail(fmt::format("a name has over {} characters", kMaxNameLength), line_);
    if (end > at_) return Emit(Token::Kind::kName, Encode(TakeUpTo(end)));
    for (const char* pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (Sees(pair, at_)) return Emit(Token::Kind::kSymbol, Encode(TakeUpTo(at_ + 2)));
    }
    const bool is_symbol = IsOneOf(At(at_), "+-*/%~<>=.,:|()[]{}");
    const std::string spelling = Encode(TakeUpTo(at_ + 1));
    if (!is_symbol) Fail(fmt::format("unexpected character '{}'", spelling), line_);
    Emit(Token::Kind::kSymbol, spelling);
  }

  void ReadNumber() {
    const auto past_digits = [&](size_t at) {
      while (IsDigit(At(at)) || (At(at).code == '_' && IsDigit(At(at + 1)))) ++at;
      return at;
    };
    const size_t integer_end = past_digits(at_);
    size_t end = integer_end;
    if (At(at_ - 1).code != '.') {  // a.0.1 is two look-ups.
      if (At(end).code == '.' && IsDigit(At(end + 1))) end = past_digits(end + 1);
      if (IsOneOf(At(end), "eE") && IsDigit(At(PastSign(end + 1)))) end = past_digits(PastSign(end + 1));
    }
    std::string digits = Encode(TakeUpTo(end));
    std::erase(digits, '_');
    const auto parse = [&](auto number) {
      if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
        Unsupported("a number of over 64 bits", line_);
      }
      return Value(number);
    };
    Emit(Token::Kind::kLiteral, "", end == integer_end ? parse(int64_t{}) : parse(double{}));
  }

  void ReadString() {
    const Char quote = TakeUpTo(at_ + 1)[0];
    Text text;
    while (At(at_) != quote) {
      if (at_ + 1 >= source_.size()) Fail("a string is not closed", line_);
      const Char c = TakeUpTo(at_ + 1)[0];
      if (c.code == '\\') {
        ReadEscape(text);
      } else {
        text.push_back(c);
      }
    }
    TakeUpTo(at_ + 1);
    Emit(Token::Kind::kLiteral, "", Value(std::move(text)));
  }

  // Python's escapes, from after the backslash.
  void ReadEscape(Text& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (IsOneOf(At(at_), "01234567")) {
      size_t count = 1;
      while (count < 3 && IsOneOf(At(at_ + count), "01234567")) ++count;
      return text.push_back(ReadCodePoint(count, 8));
    }
    const Char c = TakeUpTo(at_ + 1)[0];
    if (IsOneOf(c, kLetters)) return Append(text, kMeanings.substr(kLetters.find(static_cast<char>(c.code)), 1));
    if (IsOneOf(c, "xuU")) return text.push_back(ReadCodePoint(c.code == 'x' ? 2 : (c.code == 'u' ? 4 : 8), 16));
    if (c.code == 'N' || c.code >= 0x80) Unsupported(fmt::format("the escape '\\{}'", Encode({&c, 1})), line_);
    if (c.code != '\n') Append(text, Text{{'\\'}, c});
  }

  Char ReadCodePoint(size_t count, int base) {
    const std::string digits = Encode(TakeUpTo(std::min(at_ + count, source_.size())));
    uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (std::cmp_not_equal(end - digits.data(), count) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      Fail(fmt::format("the escape '{}' is not a character", digits), line_);
    }
    return {code};
  }

  Text source_;
  size_t at_ = 0;
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Tokenize(std::string_view source) {
  if (source.size() > kMaxSourceBytes) Fail(fmt::format("the template has over {} bytes", kMaxSourceBytes));
  return Lexer(source).Run();
}

}  // namespace rote::jinja
