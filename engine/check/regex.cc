#include "engine/check/regex.h"

#include <fmt/core.h>
#include <pcre2.h>

#include <array>
#include <new>
#include <string>

#include "kernels/error.h"

namespace rote {
namespace {

std::string Describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR Bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

Regex::Regex(std::string_view source) {
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(Bytes(source), source.size(), PCRE2_UTF, &error, &offset, nullptr), pcre2_code_free);
  if (code_ != nullptr) return;
  throw InputError(fmt::format("the pattern \"{}\" is invalid at byte {}: {}", source, offset, Describe(error)));
}

bool Regex::IsFoundIn(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  if (match == nullptr) throw std::bad_alloc();
  const int result = pcre2_match(code_.get(), Bytes(text), text.size(), 0, 0, match.get(), nullptr);
  if (result >= 0 || result == PCRE2_ERROR_NOMATCH) return result >= 0;
  throw InputError(fmt::format("the pattern cannot be run on this answer: {}", Describe(result)));
}

}  // namespace rote
