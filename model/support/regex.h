#ifndef ROTE_MODEL_SUPPORT_REGEX_H_
#define ROTE_MODEL_SUPPORT_REGEX_H_

#include <memory>
#include <string_view>

struct pcre2_real_code_8;

namespace rote {

// A user's regular expression, in PCRE2's syntax, over UTF-8. Throws InputError.
class Regex {
 public:
  explicit Regex(std::string_view source);

  // Throws where PCRE2 gives up, so that a runaway pattern does not pass for one that found nothing.
  [[nodiscard]] bool IsFoundIn(std::string_view text) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_REGEX_H_
