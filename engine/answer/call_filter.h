#ifndef ROTE_ENGINE_ANSWER_CALL_FILTER_H_
#define ROTE_ENGINE_ANSWER_CALL_FILTER_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/request/request.h"

namespace rote {

// Keeps calls of tools out of an answer's text, as that streams.
class CallFilter {
 public:
  explicit CallFilter(ToolUse use) : use_(std::move(use)), held_(use_.start) {}

  // Whether a special token with these bytes must reach it.
  [[nodiscard]] bool Reads(std::string_view token) const;
  // Returns the text that is surely no part of a call.
  std::string Push(std::string_view text);
  // Whether the only call that is wanted has been closed, so that the answer may end.
  [[nodiscard]] bool HasItsOneCall() const;
  // Returns the rest of that text, and gives the result its calls, or an error and all the text.
  std::string Finish(Result& result, bool met_stop_string);

 private:
  [[nodiscard]] bool may_be_bare_call() const;
  std::string ReadCalls(std::vector<ToolCall>& calls) const;
  // Nothing if one is unfinished or broken.
  [[nodiscard]] std::optional<size_t> CountWholeCalls() const;

  ToolUse use_;
  std::string held_;
  bool has_text_ = false;
  bool may_have_closed_ = false;  // A call, with the last text.
};

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_CALL_FILTER_H_
