#ifndef ROTE_MODEL_TOKENIZER_MARKED_TEXT_H_
#define ROTE_MODEL_TOKENIZER_MARKED_TEXT_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/support/ascii.h"

namespace rote {

// Who wrote a stretch of a prompt, which decides the tokens that it may spell.
enum class Author : uint8_t {
  kTemplate,  // Any.
  kCaller,    // No control token. System and assistant messages may show a tool call.
  kOutsider,  // No tool marker either. It is what a user or a tool said.
};

struct MarkedSpan {
  size_t begin = 0;
  size_t end = 0;
  Author author = Author::kCaller;
};

// Text that remembers which of its bytes came from a request.
struct MarkedText {
  std::string text;
  std::vector<MarkedSpan> user_spans;  // Sorted, disjoint and not empty.
};

// Such as <tool_response> and [TOOL_CALLS], which vocabularies often do not flag as special.
inline bool LooksLikeToolMarker(std::string_view token) {
  if (!token.starts_with('<') && !token.starts_with('[')) return false;
  const std::string lower = AsciiLowerCase(token);
  const auto has = [&](std::string_view word) { return lower.find(word) != std::string::npos; };
  return has("tool") || has("function") || has("observation");
}

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_MARKED_TEXT_H_
