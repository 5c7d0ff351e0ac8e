#include "engine/answer/thinking.h"

#include <algorithm>
#include <span>

#include "model/support/ascii.h"
#include "model/support/unicode.h"

namespace rote {

Thinking::Thinking(const Request& request, const Tokenizer& tokenizer, const ThinkingMarks& marks, Listener on_text)
    : tokenizer_(&tokenizer), marks_(&marks), phase_(Phase::kMayOpen) {
  // Without channels, any other special token is the start of the turn.
  const auto is_border = [&](int32_t token) {
    if (marks.has_channels()) return token == marks.start;
    return token == marks.open || token == marks.close || tokenizer.IsSpecial(token);
  };
  const auto border = std::ranges::find_if(request.prompt.rbegin(), request.prompt.rend(), is_border);
  const std::span tail(border.base(), request.prompt.end());
  const std::string text = Decode(tokenizer, tail, {.continues_text = true});
  if (border != request.prompt.rend() && marks.has_channels()) {
    phase_ = Phase::kHeader;
    for (const int32_t token : tail) Advance(token);
    if (!request.tool_use) recipient_.clear();
  } else if (border != request.prompt.rend() && *border == marks.open) {
    // A message that is continued may have opened it further back.
    const bool is_empty = Trimmed(text).empty() || Trimmed(text) == Trimmed(marks.title);
    if (is_empty || request.continues_message) {
      StartThought();
      if (!text.empty()) title_.reset();
      has_text_ = !is_empty;
    }
  }
  on_text_ = std::move(on_text);
  budget_ = request.thinking_budget;
}

int32_t Thinking::forced_token() const {
  const bool is_spent = phase_ == Phase::kThought && !title_ && budget_ && thought_tokens_ >= *budget_;
  return is_spent || forced_ > 0 ? marks_->closing[forced_] : -1;
}

Thinking::Part Thinking::Take(int32_t token) {
  if (marks_ == nullptr) return Part::kAnswer;
  const bool is_forced = token == forced_token();
  reached_budget_ |= is_forced;
  forced_ = is_forced ? (forced_ + 1) % marks_->closing.size() : 0;
  const Part part = Advance(token);
  if (part != Part::kAnswer) ++token_count_;
  return part;
}

Thinking::Part Thinking::Advance(int32_t token) {
  constexpr size_t kLongestHeader = 256;
  const bool has_channels = marks_->has_channels();
  if (phase_ == Phase::kHeader) {
    if (token != marks_->body) header_ += tokenizer_->TokenBytes(token);
    if (token == marks_->body) {
      ReadHeader();
    } else if (header_.size() > kLongestHeader && forced_ == 0) {
      // A model that writes no channels still meets its budget.
      StartThought();
      header_.erase(ValidUtf8Size(header_));
      AddText(std::exchange(header_, {}));
    }
  } else if (has_channels && (token == marks_->close || token == marks_->open)) {
    phase_ = Phase::kHeader;
    header_ = tokenizer_->TokenBytes(token);
  } else if (Opens(token) || (token == marks_->open && phase_ == Phase::kAnswer && !marks_->title.empty())) {
    StartThought();
  } else if (phase_ != Phase::kThought) {
    return Part::kAnswer;
  } else if (token == marks_->close) {
    phase_ = Phase::kMayOpen;
  } else {
    return Part::kThought;
  }
  return Part::kMark;
}

// The final channel and tool calls are the answer. Remarks on the way to a call are thinking, as is analysis.
void Thinking::ReadHeader() {
  const std::string header = std::exchange(header_, {});
  const std::string_view open = tokenizer_->TokenBytes(marks_->open);
  const size_t at = header.rfind(open);
  const std::string_view channel =
      at == std::string::npos ? "final" : Trimmed(std::string_view(header).substr(at + open.size()));
  const size_t recipient = header.find("to=");
  if (channel.starts_with("commentary") && recipient != std::string::npos) {
    recipient_ = header.substr(recipient, header.find_first_of(" <", recipient) - recipient) + " ";
  } else if (!channel.starts_with("final")) {
    return StartThought();
  }
  phase_ = Phase::kAnswer;
}

void Thinking::StartThought() {
  phase_ = Phase::kThought;
  if (!text_) text_.emplace();
  if (!marks_->title.empty()) title_.emplace();
}

void Thinking::AddText(std::string_view text) {
  if (title_) {
    const std::string start = *title_ += text;
    const std::string_view title = marks_->title;
    if (start.size() < title.size() && title.starts_with(start) && !text.empty()) return;
    title_.reset();
    held_ = start.starts_with(title) ? start.substr(title.size()) : start;
    if (start != title) ++thought_tokens_;
  } else {
    held_ += text;
    ++thought_tokens_;
  }
  if (!has_text_) held_.erase(0, held_.find_first_not_of('\n'));
  const size_t clear = held_.find_last_not_of('\n') + 1;
  if (clear == 0 || !text_) return;
  if (!std::exchange(has_text_, true) && !text_->empty()) *text_ += '\n';
  text_->append(held_, 0, clear);
  if (on_text_) on_text_(std::string_view(held_).substr(0, clear));
  held_.erase(0, clear);
}

void Thinking::EndText(std::string_view text) {
  std::string rest = std::exchange(title_, std::nullopt).value_or("");
  if (rest == Trimmed(marks_->title)) rest.clear();
  rest += text;
  if (!rest.empty()) AddText(rest);
  if (std::exchange(has_text_, false) && on_text_) on_text_("\n");
  held_.clear();
}

void Thinking::RuleOut() {
  if (may_open()) phase_ = Phase::kAnswer;
}

void Thinking::MoveTo(Result& result) {
  result.reasoning = std::move(text_);
  result.reached_budget = reached_budget_;
}

}  // namespace rote
