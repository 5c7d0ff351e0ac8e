#include "engine/answer/call_filter.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/answer/call_parser.h"
#include "model/support/ascii.h"

namespace rote {

bool CallFilter::Reads(std::string_view token) const {
  const CallSyntax& syntax = *use_.syntax;
  if (token == syntax.open || token == syntax.close) return true;
  return held_.find(syntax.open) != std::string::npos && !CountWholeCalls();
}

bool CallFilter::may_be_bare_call() const {
  return use_.syntax->may_lack_open && !has_text_ && Trimmed(held_).starts_with('{');
}

// White space before a call belongs to it.
std::string CallFilter::Push(std::string_view text) {
  held_ += text;
  const std::string_view close = use_.syntax->close;
  may_have_closed_ = close.empty() ? text.find('}') != std::string_view::npos : Trimmed(held_).ends_with(close);
  if (may_be_bare_call()) return "";
  const std::string_view open = use_.syntax->open;
  size_t clear = 0;
  while (clear < held_.size() && !open.starts_with(std::string_view(held_).substr(clear, open.size()))) ++clear;
  std::string passed = held_.substr(0, clear);
  passed.erase(passed.find_last_not_of(" \t\r\n") + 1);
  held_.erase(0, passed.size());
  has_text_ |= !passed.empty();
  return passed;
}

std::string CallFilter::ReadCalls(std::vector<ToolCall>& calls) const {
  const std::string_view open = use_.syntax->open;
  std::string_view rest = held_;
  if (may_be_bare_call()) calls = TakeCalls(rest, use_);
  std::string text;
  const auto has_enough = [&] { return use_.takes_one_call && !calls.empty(); };
  for (size_t start = 0; !has_enough() && (start = rest.find(open)) != std::string_view::npos;) {
    if (!Trimmed(rest.substr(0, start)).empty()) text += rest.substr(0, start);
    rest.remove_prefix(start + open.size());
    std::ranges::move(TakeCalls(rest, use_), std::back_inserter(calls));
  }
  return calls.empty() || (!has_enough() && !Trimmed(rest).empty()) ? text.append(rest) : text;
}

// Only reading tells, as a closing mark may be within an argument.
std::optional<size_t> CallFilter::CountWholeCalls() const {
  std::vector<ToolCall> calls;
  try {
    ReadCalls(calls);
  } catch (const InputError&) {
    return std::nullopt;
  }
  return calls.size();
}

bool CallFilter::HasItsOneCall() const { return use_.takes_one_call && may_have_closed_ && CountWholeCalls() > 0U; }

std::string CallFilter::Finish(Result& result, bool met_stop_string) {
  std::vector<ToolCall> calls;
  try {
    std::string text = ReadCalls(calls);
    const bool is_whole = result.finish_reason == FinishReason::kStop || (use_.takes_one_call && !result.error);
    if (!calls.empty() && is_whole) result.finish_reason = FinishReason::kToolCalls;
    result.tool_calls = std::move(calls);
    return text;
  } catch (const InputError& error) {
    const bool is_plain_json =
        may_be_bare_call() && use_.start.empty() && held_.find("\"parameters\"") == std::string::npos;
    if (is_plain_json || result.error) return held_;
    if (result.finish_reason == FinishReason::kLength) {
      result.error = Error("truncated", "a tool call was unfinished at the limit of tokens; raise --max-tokens");
    } else if (met_stop_string) {
      result.error = InputError("a stop string ended the answer within a tool call; remove it from stop");
    } else {
      result.error = Error("invalid_tool_call", fmt::format("the model's tool call cannot be read: {}", error.what()));
    }
    return held_;
  }
}

}  // namespace rote
