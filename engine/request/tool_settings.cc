#include "engine/request/tool_settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/request/thinking_settings.h"
#include "model/support/ascii.h"

namespace rote {
namespace {

bool EndsWithinCall(const Json& message, const CallSyntax& syntax) {
  const Json content = message.value("content", Json());
  std::string text = content.is_string() ? content.get<std::string>() : "";
  for (const Json& part : content) {
    if (part.contains("text") && part["text"].is_string()) text += part["text"].get<std::string>();
  }
  if (syntax.may_lack_open && Trimmed(text).starts_with('{')) return true;
  const size_t open = text.rfind(syntax.open);
  return open != std::string::npos && (syntax.close.empty() || text.find(syntax.close, open) == std::string::npos);
}

}  // namespace

const CallSyntax& CheckTools(const RequestFields& fields, const CallSyntax* syntax) {
  if (syntax == nullptr) {
    throw InputError("tools is set, but the model's chat template writes calls in no way that rote knows");
  }
  for (const Json& tool : *fields.tools) {
    if (tool["function"].value("strict", Json()) != true) continue;
    throw InputError(fmt::format("the tool {} is strict, but rote does not constrain arguments; remove strict",
                                 AbridgeJson(tool["function"]["name"])));
  }
  if (fields.requires_call() && (MayThinkFirst(fields) || fields.continue_final_message == true)) {
    throw InputError("tool_choice starts the answer with a call, so it cannot think or go on from a message first");
  }
  if (fields.continue_final_message == true && EndsWithinCall(fields.messages->back(), *syntax)) {
    throw InputError("the message to continue ends within a tool call; end it before the call, or use tool_choice");
  }
  return *syntax;
}

void ResolveTools(const RequestFields& fields, const CallSyntax& syntax, const Model& model, Request& request) {
  ToolUse& use = request.tool_use.emplace(ToolUse{&syntax, fields.tools, "", fields.parallel_tool_calls == false});
  if (!fields.requires_call()) return;
  use.takes_one_call |= fields.tool_choice->is_object();
  std::string start(syntax.before_name);
  if (fields.tool_choice->is_object() || fields.tools->size() == 1) {
    const std::string name =
        (fields.tool_choice->is_object() ? *fields.tool_choice : fields.tools->front())["function"]["name"];
    if (std::ranges::none_of(*fields.tools, [&](const Json& tool) { return tool["function"]["name"] == name; })) {
      throw InputError(fmt::format("tool_choice names {}, which is not among the tools", AbridgeJson(name)));
    }
    start.append(name).append(syntax.after_name);
  }
  // With channels, the start is a message's header, which the answer reads for itself.
  if (!model.thinking || !model.thinking->has_channels()) {
    SkipThinking(fields, model, request);
    request.is_past_thinking = true;
    use.start = start;
  }
  std::ranges::copy(model.tokenizer->Encode({.text = start}, /*add_special=*/false),
                    std::back_inserter(request.prompt));
  request.continues_message = true;
}

}  // namespace rote
