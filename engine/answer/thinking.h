#ifndef ROTE_ENGINE_ANSWER_THINKING_H_
#define ROTE_ENGINE_ANSWER_THINKING_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/request/request.h"
#include "model/thinking_marks.h"

namespace rote {

// Follows an answer's tokens through the marks of its thinking, keeps the thinking's text, and closes it at the budget.
class Thinking {
 public:
  using Listener = std::function<void(std::string_view text)>;

  enum class Part : uint8_t {
    kMark,  // It has no text.
    kThought,
    kAnswer,
  };

  // All its tokens are the answer's.
  Thinking() = default;
  // It goes on from the end of the prompt. `on_text` may be null.
  Thinking(const Request& request, const Tokenizer& tokenizer, const ThinkingMarks& marks, Listener on_text);

  [[nodiscard]] bool is_in_thought() const { return phase_ == Phase::kThought; }
  // Whether the next token is the answer's, unless it opens the thinking.
  [[nodiscard]] bool is_at_answer() const { return phase_ == Phase::kMayOpen || phase_ == Phase::kAnswer; }
  [[nodiscard]] bool may_open() const { return phase_ == Phase::kMayOpen; }
  [[nodiscard]] bool Opens(int32_t token) const { return may_open() && token == marks_->open; }
  [[nodiscard]] bool IsMark(int32_t token) const {
    return marks_ != nullptr && (token == marks_->open || token == marks_->close);
  }
  // Whether the line breaks after the last mark belong to it.
  [[nodiscard]] bool marks_take_line_breaks() const { return !marks_->has_channels(); }
  // The next token if the budget dictates it, and else -1.
  [[nodiscard]] int32_t forced_token() const;
  // The thinking's tokens and its marks.
  [[nodiscard]] int token_count() const { return token_count_; }

  Part Take(int32_t token);
  // With the text of each kThought.
  void AddText(std::string_view text);
  // With any unfinished character, at a mark and at the end.
  void EndText(std::string_view text);
  // What a tool call's header says of its recipient, once.
  std::string TakeRecipient() { return std::exchange(recipient_, {}); }
  // The answer has text, so no thinking can open.
  void RuleOut();

  void MoveTo(Result& result);

 private:
  enum class Phase : uint8_t { kMayOpen, kHeader, kThought, kAnswer };

  Part Advance(int32_t token);
  void ReadHeader();
  void StartThought();

  const Tokenizer* tokenizer_ = nullptr;
  const ThinkingMarks* marks_ = nullptr;
  Listener on_text_;
  std::optional<int> budget_;
  Phase phase_ = Phase::kAnswer;
  std::string header_;
  std::string recipient_;
  std::optional<std::string> title_;  // A thought's start, while that may be the marks' title.
  std::optional<std::string> text_;
  std::string held_;       // Line breaks, which are dropped at either end of a thought.
  bool has_text_ = false;  // This thought.
  int token_count_ = 0;
  int thought_tokens_ = 0;
  size_t forced_ = 0;  // How much of the marks' closing has been dictated.
  bool reached_budget_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_THINKING_H_
