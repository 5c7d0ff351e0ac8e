#include "model/tokenizer/pattern.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <limits>
#include <string>
#include <utility>

#include "kernels/error.h"
#include "model/support/pcre.h"
#include "model/support/unicode.h"
#include "model/tokenizer/file_limits.h"
#include "model/tokenizer/setting.h"

namespace rote {
namespace {

// PCRE2's own \s also takes U+180E.
constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";

constexpr size_t kMaxPatternBytes = 4096;
constexpr int64_t kStepsPerByte = 256;

[[noreturn]] void RefuseSyntax(std::string_view rest) {
  throw ModelError(fmt::format("rote does not support the regular expression syntax at {}", Quote(rest)));
}

// The length of the escape that starts `rest`, if both engines give it one meaning.
size_t SharedEscapeSize(std::string_view rest) {
  if (rest.starts_with("\\p{") || rest.starts_with("\\P{")) {
    // General categories have one or two letters. The engines disagree on scripts.
    const size_t close = rest.find('}');
    if (close <= 5) return close + 1;
  } else if (rest.size() > 1) {
    const uint8_t escaped = rest[1];
    if (std::isalnum(escaped) == 0 || std::string_view("dDfnrt").find(rest[1]) != std::string_view::npos) return 2;
  }
  RefuseSyntax(rest);
}

// Whether `rest`, outside a class, starts with an anchor, option, verb or count that the engines read differently.
bool StartsWithDialect(std::string_view rest) {
  const auto starts_with_any = [rest](std::initializer_list<std::string_view> prefixes) {
    return std::ranges::any_of(prefixes, [rest](std::string_view prefix) { return rest.starts_with(prefix); });
  };
  return starts_with_any({"^", "$", "(?", "(*", "{,", "}+", "}?", "[]", "[^]"}) &&
         !starts_with_any({"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"});
}

// A repeat that falls short of its least count fails without a callout, so CountSteps cannot see how far it read.
void CheckRepeat(std::string_view rest) {
  size_t least = 0;
  if (rest.starts_with('{')) std::from_chars(rest.begin() + 1, rest.end(), least);
  CheckAtMost(least, 64, "a repeat in a pattern", "rounds that must match");
}

std::string TranslateFromOniguruma(std::string_view rest) {
  std::string translated;
  bool in_class = false;
  while (!rest.empty()) {
    size_t size = 2;
    if (rest.starts_with("\\s")) {
      translated += in_class ? std::string(kWhiteSpace) : fmt::format("[{}]", kWhiteSpace);
    } else if (rest.starts_with("\\S") && !in_class) {
      translated += fmt::format("[^{}]", kWhiteSpace);
    } else {
      if (in_class ? rest.starts_with('[') || rest.starts_with("&&") : StartsWithDialect(rest)) RefuseSyntax(rest);
      if (!in_class) CheckRepeat(rest);
      if (rest[0] == '[' || rest[0] == ']') in_class = rest[0] == '[';
      size = rest[0] == '\\' ? SharedEscapeSize(rest) : 1;
      translated += rest.substr(0, size);
    }
    rest.remove_prefix(size);
  }
  return translated;
}

using Code = std::shared_ptr<pcre2_code>;

Code Compile(std::string_view pattern, uint32_t options, int& error) {
  size_t offset = 0;
  const Code code(pcre2_compile(pcre::Bytes(pattern), pattern.size(), options, &error, &offset, nullptr),
                  pcre2_code_free);
  if (code != nullptr) pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);  // Where this fails, PCRE2 interprets it.
  return code;
}

}  // namespace

// One pass over a text, held to kStepsPerByte. PCRE2's own limit starts afresh at each match, and does not count the
// bytes that a repeat reads.
class Pattern::Search {
 public:
  Search(const Pattern& pattern, std::string_view text) : pattern_(&pattern), text_(text) {}

  // Returns PCRE2's code for why there is no further match.
  int Run(const pcre2_code& code, const std::function<void(ByteSpan)>& visit) {
    const auto match = pcre::NewMatch();
    const auto context = pcre::Own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
    pcre2_set_callout(context.get(), CountSteps, this);
    pcre2_set_match_limit(context.get(), std::numeric_limits<uint32_t>::max());

    const size_t* found = pcre2_get_ovector_pointer(match.get());
    for (size_t offset = 0; offset < text_.size(); offset = found[1]) {
      const int result =
          pcre2_match(&code, pcre::Bytes(text_), text_.size(), offset, PCRE2_NO_UTF_CHECK, match.get(), context.get());
      if (result < 0) return result;
      visit({.begin = found[0], .end = found[1]});
    }
    return PCRE2_ERROR_NOMATCH;
  }

 private:
  static constexpr size_t kSampleBytes = 4096;
  static constexpr int64_t kStepsBetweenSamples = 16 * kStepsPerByte * kSampleBytes;

  // Called before each item of the pattern. The item is a step, and so is each byte moved over since the last.
  static int CountSteps(pcre2_callout_block* block, void* data) noexcept {
    Search& search = *static_cast<Search*>(data);
    const auto position = static_cast<int64_t>(block->current_position);
    search.steps_ += 1 + std::abs(position - std::exchange(search.position_, position));
    if (search.steps_ > kStepsPerByte * (std::ssize(search.text_) + 1)) return PCRE2_ERROR_CALLOUT;
    if (search.steps_ < search.next_sample_) return 0;
    search.next_sample_ = search.steps_ + kStepsBetweenSamples;
    return search.IsTooSlowFrom(block->start_match) ? PCRE2_ERROR_CALLOUT : 0;
  }

  // A long text's steps take minutes to use up, so a short sample is held to the same rate.
  [[nodiscard]] bool IsTooSlowFrom(size_t offset) const {
    const std::string_view bytes = text_.substr(offset, kSampleBytes);
    int error = 0;
    // PCRE2 would otherwise skip a sample that lacks a character which every match has.
    const Code code = Compile(pattern_->translated_, pattern_->options_ | PCRE2_NO_START_OPTIMIZE, error);
    Search sample(*pattern_, bytes.substr(0, ValidUtf8Size(bytes)));
    return code != nullptr && sample.Run(*code, [](ByteSpan /*match*/) {}) == PCRE2_ERROR_CALLOUT;
  }

  const Pattern* pattern_;
  std::string_view text_;
  int64_t steps_ = 0;
  int64_t next_sample_ = kStepsBetweenSamples;
  int64_t position_ = 0;
};

Pattern Pattern::Regex(std::string_view source) { return {source, /*literal=*/false}; }
Pattern Pattern::Literal(std::string_view text) { return {text, /*literal=*/true}; }

Pattern::Pattern(std::string_view source, bool literal)
    : options_(PCRE2_UTF | PCRE2_AUTO_CALLOUT | (literal ? PCRE2_LITERAL : PCRE2_UCP)) {
  CheckAtMost(source.size(), kMaxPatternBytes, "a pattern", "bytes");
  translated_ = literal ? std::string(source) : TranslateFromOniguruma(source);
  int error = 0;
  code_ = Compile(translated_, options_, error);
  if (code_ == nullptr) {
    throw ModelError(fmt::format("the pattern {} is invalid: {}", Quote(source), pcre::Describe(error)));
  }
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) throw ModelError(fmt::format("the pattern {} can match an empty text", Quote(source)));
}

void Pattern::ForEachMatch(std::string_view text, const std::function<void(ByteSpan)>& visit) const {
  const int result = Search(*this, text).Run(*code_, visit);
  if (result == PCRE2_ERROR_CALLOUT) {
    throw ModelError(fmt::format("the tokenizer's pattern takes over {} steps a byte on this text", kStepsPerByte));
  }
  if (result != PCRE2_ERROR_NOMATCH) {
    throw ModelError(fmt::format("the tokenizer's pattern fails on this text: {}", pcre::Describe(result)));
  }
}

}  // namespace rote
