#ifndef ROTE_MODEL_TOKENIZER_FILE_LIMITS_H_
#define ROTE_MODEL_TOKENIZER_FILE_LIMITS_H_

#include <fmt/core.h>

#include <cstddef>
#include <string_view>

#include "kernels/error.h"

// What a tokenizer's files may hold, in any of their formats.
namespace rote {

inline constexpr size_t kMaxTokens = size_t{1} << 20;
inline constexpr size_t kMaxMerges = size_t{1} << 21;
inline constexpr size_t kMaxTokenBytes = 4096;
// The search for added tokens may read this far ahead of every byte of a text.
inline constexpr size_t kMaxAddedTokenBytes = 256;
// Of all that is in a file beside its tokens and merges.
inline constexpr size_t kMaxSettingsBytes = size_t{32} << 20;

// Throws "SUBJECT has over LIMIT UNITS".
inline void CheckAtMost(size_t count, size_t limit, std::string_view subject, std::string_view units) {
  if (count > limit) throw ModelError(fmt::format("{} has over {} {}", subject, limit, units));
}

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_FILE_LIMITS_H_
