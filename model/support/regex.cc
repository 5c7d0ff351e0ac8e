#include "model/support/regex.h"

#include <fmt/core.h>

#include "kernels/error.h"
#include "model/support/pcre.h"

namespace rote {

Regex::Regex(std::string_view source) {
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(pcre::Bytes(source), source.size(), PCRE2_UTF, &error, &offset, nullptr), pcre2_code_free);
  if (code_ != nullptr) return;
  throw InputError(fmt::format("the pattern \"{}\" is invalid at byte {}: {}", source, offset, pcre::Describe(error)));
}

bool Regex::IsFoundIn(std::string_view text) const {
  const int result = pcre2_match(code_.get(), pcre::Bytes(text), text.size(), 0, 0, pcre::NewMatch().get(), nullptr);
  if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return result >= 0;
  throw InputError(fmt::format("the pattern cannot be run on this answer: {}", pcre::Describe(result)));
}

}  // namespace rote
