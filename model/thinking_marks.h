#ifndef ROTE_MODEL_THINKING_MARKS_H_
#define ROTE_MODEL_THINKING_MARKS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "model/spec.h"
#include "model/tokenizer/tokenizer.h"

namespace rote {

// The tokens with which a reasoning model marks its thinking.
struct ThinkingMarks {
  static constexpr int32_t kNone = -1;

  int32_t open = kNone;
  int32_t close = kNone;
  std::string_view title = {};  // Text that follows `open`, and is no part of the thinking.
  // With channels, an answer is messages. Each has `start`, a header that names its channel after `open`, `body`, its
  // text, and `close` unless it is the last.
  int32_t start = kNone;
  int32_t body = kNone;
  std::vector<int32_t> closing = {};  // From amid the thinking to the answer's first token.
  std::vector<int32_t> ends = {};     // They end a turn, whether or not the model's settings say so.

  [[nodiscard]] bool has_channels() const { return body != kNone; }
};

// Nothing if the vocabulary lacks the style's tokens.
std::optional<ThinkingMarks> FindThinkingMarks(ThinkingStyle style, const Tokenizer& tokenizer);

}  // namespace rote

#endif  // ROTE_MODEL_THINKING_MARKS_H_
