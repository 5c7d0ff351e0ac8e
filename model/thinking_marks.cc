#include "model/thinking_marks.h"

#include <algorithm>
#include <utility>

namespace rote {
namespace {

constexpr int32_t kNone = ThinkingMarks::kNone;

int32_t FindToken(const Tokenizer& tokenizer, std::string_view text) {
  int32_t token = tokenizer.size() - 1;
  while (token > kNone && tokenizer.TokenBytes(token) != text) --token;
  return token;
}

std::optional<ThinkingMarks> FindPair(const Tokenizer& tokenizer, std::string_view open, std::string_view close,
                                      std::initializer_list<std::string_view> ends = {}) {
  ThinkingMarks marks{.open = FindToken(tokenizer, open)};
  if (marks.open == kNone) return std::nullopt;
  marks.close = FindToken(tokenizer, close);
  if (marks.close == kNone) return std::nullopt;
  marks.closing = {marks.close};
  for (const std::string_view end : ends) marks.ends.push_back(FindToken(tokenizer, end));
  std::erase(marks.ends, kNone);
  return marks;
}

std::optional<ThinkingMarks> FindChannels(const Tokenizer& tokenizer) {
  std::optional<ThinkingMarks> marks = FindPair(tokenizer, "<|channel|>", "<|end|>", {"<|return|>", "<|call|>"});
  if (!marks) return std::nullopt;
  marks->start = FindToken(tokenizer, "<|start|>");
  marks->body = FindToken(tokenizer, "<|message|>");
  if (marks->start == kNone || marks->body == kNone) return std::nullopt;
  for (const auto& [mark, word] : {std::pair(marks->start, "assistant"), {marks->open, "final"}}) {
    marks->closing.push_back(mark);
    std::ranges::copy(EncodeAnswer(tokenizer, word, /*continues_text=*/true), std::back_inserter(marks->closing));
  }
  marks->closing.push_back(marks->body);
  return marks;
}

}  // namespace

std::optional<ThinkingMarks> FindThinkingMarks(ThinkingStyle style, const Tokenizer& tokenizer) {
  if (style == ThinkingStyle::kChannels) return FindChannels(tokenizer);
  if (style == ThinkingStyle::kThoughtChannel) {
    std::optional<ThinkingMarks> marks =
        FindPair(tokenizer, "<|channel>", "<channel|>", {"<turn|>", "<|tool_response>"});
    if (marks) marks->title = "thought\n";
    return marks;
  }
  for (const auto& [open, close] :
       {std::pair("<think>", "</think>"), {"[THINK]", "[/THINK]"}, {"<seed:think>", "</seed:think>"}}) {
    if (std::optional<ThinkingMarks> marks = FindPair(tokenizer, open, close)) return marks;
  }
  return std::nullopt;
}

}  // namespace rote
