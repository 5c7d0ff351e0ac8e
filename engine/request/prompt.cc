#include "engine/request/prompt.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/request/dropped_messages.h"
#include "engine/request/messages.h"
#include "engine/request/thinking_settings.h"

namespace rote {
namespace {

// It follows the text that is to be continued, and the prompt is cut where it lands. As in transformers, its last space
// shows whether the template trims.
constexpr std::string_view kContinuationTag = "\uE000continue\uE000 ";

void AppendContinuationTag(Json& messages, Json& arguments) {
  Json& last = messages.back();
  if (last["role"] != "assistant") {
    throw InputError("continue_final_message needs the last message to be an assistant's");
  }
  if (arguments.contains("add_generation_prompt") && arguments["add_generation_prompt"] != false) {
    throw InputError("continue_final_message and add_generation_prompt exclude each other; remove one");
  }
  arguments["add_generation_prompt"] = false;
  Json& content = last["content"];
  Json& text =
      content.is_array() && !content.empty() && content.back().contains("text") ? content.back()["text"] : content;
  if (!text.is_string() || last.contains("tool_calls")) {
    throw InputError("continue_final_message needs the last message to end in text");
  }
  text.get_ref<std::string&>() += kContinuationTag;
}

void CutAtContinuationTag(MarkedText& prompt) {
  std::string& text = prompt.text;
  const size_t tag = text.rfind(kContinuationTag.substr(0, kContinuationTag.size() - 1));
  if (tag == std::string::npos) {
    throw InputError("the model's chat template changes the message that is to be continued");
  }
  const bool trims = !std::string_view(text).substr(tag).starts_with(kContinuationTag);
  text.resize(tag);
  if (trims) text.resize(text.find_last_not_of(" \t\r\n") + 1);
  std::erase_if(prompt.user_spans, [&](const MarkedSpan& span) { return span.begin >= text.size(); });
  for (MarkedSpan& span : prompt.user_spans) span.end = std::min(span.end, text.size());
}

MarkedText RenderMessages(const ChatTemplate& chat_template, Json messages, const Json& arguments,
                          const ChatOptions& options, size_t unlisted) {
  Json parsed = messages;
  const bool had_strings = ParseToolArguments(parsed);
  MarkedText prompt;
  try {
    prompt = chat_template.Render(parsed, arguments, options);
    messages = std::move(parsed);
  } catch (const InputError&) {
    if (!had_strings) throw;
    // A few templates join the arguments to other text, and so take only strings.
    prompt = chat_template.Render(messages, arguments, options);
  }
  RefuseIfDropped(chat_template, std::move(messages), arguments, options, unlisted);
  return prompt;
}

}  // namespace

PromptText RenderPrompt(RequestFields& fields, const ChatTemplate* chat_template, const ImageOrigins& origins,
                        ImageLoader& images) {
  if (fields.raw == true || chat_template == nullptr) {
    RefuseTemplateSettings(fields, fields.raw == true ? "raw is set" : "the model has none");
    LoadListedImages(fields, origins, images);
    return {.text = images.Expand({.text = std::move(fields.prompt).value_or("")}), .raw = true};
  }
  ChatOptions options{.allow_special = fields.allow_special == true};
  options.date = fields.date.value_or(options.date);
  Json arguments = TemplateArguments(fields, *chat_template);

  Json messages = TakeMessages(fields, *chat_template, arguments);
  const size_t unlisted = messages.size() - (fields.messages ? fields.messages->size() : 0);
  LoadMessageImages(fields, origins, messages, images);
  const bool continues = fields.continue_final_message == true;
  if (continues) AppendContinuationTag(messages, arguments);
  MarkedText prompt = RenderMessages(*chat_template, std::move(messages), arguments, options, unlisted);
  if (continues) CutAtContinuationTag(prompt);
  return {.text = images.Expand(std::move(prompt))};
}

void RefuseTemplateSettings(const RequestFields& fields, std::string_view reason) {
  const auto refuse_if = [&](bool is_set, std::string_view key) {
    if (is_set) throw InputError(fmt::format("{} needs a chat template, but {}", key, reason));
  };
  refuse_if(fields.messages != nullptr, "messages");
  refuse_if(fields.system.has_value(), "system");
  refuse_if(fields.template_args != nullptr, "template_args");
  refuse_if(fields.offers_tools(), "tools");
  refuse_if(fields.think.has_value(), "think");
  refuse_if(fields.reasoning_effort.has_value(), "reasoning_effort");
  refuse_if(fields.thinking_budget.has_value(), "thinking_budget");
  refuse_if(fields.continue_final_message == true, "continue_final_message");
}

}  // namespace rote
