#ifndef ROTE_MODEL_SUPPORT_PCRE_H_
#define ROTE_MODEL_SUPPORT_PCRE_H_

#include <pcre2.h>

#include <array>
#include <memory>
#include <new>
#include <string>
#include <string_view>

// PCRE2's C interface in C++ terms.
namespace rote::pcre {

inline PCRE2_SPTR Bytes(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

inline std::string Describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

template <typename T>
std::unique_ptr<T, void (*)(T*)> Own(T* created, void (*release)(T*)) {
  if (created == nullptr) throw std::bad_alloc();
  return {created, release};
}

// With room for the whole match's span only.
inline auto NewMatch() { return Own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free); }

}  // namespace rote::pcre

#endif  // ROTE_MODEL_SUPPORT_PCRE_H_
