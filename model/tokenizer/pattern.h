#ifndef ROTE_MODEL_TOKENIZER_PATTERN_H_
#define ROTE_MODEL_TOKENIZER_PATTERN_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace rote {

struct ByteSpan {
  size_t begin = 0;
  size_t end = 0;
};

// A regular expression written for Oniguruma, as tokenizer.json's are, and run by PCRE2.
class Pattern {
 public:
  // Both throw ModelError for a pattern that is invalid, may match nothing, or would mean something else to PCRE2.
  static Pattern Regex(std::string_view source);
  static Pattern Literal(std::string_view text);

  // `text` must be valid UTF-8. Throws ModelError if the search would take more than linear time.
  void ForEachMatch(std::string_view text, const std::function<void(ByteSpan)>& visit) const;

 private:
  class Search;

  Pattern(std::string_view source, bool literal);

  std::string translated_;
  uint32_t options_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_PATTERN_H_
