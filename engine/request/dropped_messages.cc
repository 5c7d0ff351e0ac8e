#include "engine/request/dropped_messages.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "kernels/error.h"
#include "model/support/ascii.h"

// Searching the prompt for a text would miss one that the template escapes, and find one that another message has too.
// So the conversation is rendered again with a numbered tracer in place of each text.
namespace rote {
namespace {

// Digits survive escaping and changes of case, and are valid JSON for a template that parses a tool's reply.
constexpr std::string_view kTracerStart = "7305918";
constexpr size_t kNumberDigits = 7;

class Tracers {
 public:
  // Any one of the strings in `value` will do. Blank ones stay, as templates ask about them.
  void Plant(Json& value, const std::string& name) {
    if (Replace(value, fmt::format("{}{:0{}}", kTracerStart, names_.size(), kNumberDigits))) names_.push_back(name);
  }

  void RefuseUnlessAllIn(std::string_view prompt) const {
    std::set<size_t> found;
    for (size_t at = 0; (at = prompt.find(kTracerStart, at)) != std::string_view::npos;) {
      at += kTracerStart.size();
      found.insert(ParseWhole<size_t>(prompt.substr(at, kNumberDigits)).value_or(names_.size()));
    }
    for (size_t number = 0; number < names_.size(); ++number) {
      if (found.contains(number)) continue;
      throw InputError(fmt::format("the model's chat template leaves {} out of the prompt", names_[number]));
    }
  }

 private:
  static bool Replace(Json& value, const std::string& tracer) {
    if (value.is_string() && !Trimmed(value.get_ref<const std::string&>()).empty()) {
      value = tracer;
      return true;
    }
    if (!value.is_structured()) return false;
    bool replaced = false;
    for (const auto& item : value.items()) replaced |= item.key() != "type" && Replace(item.value(), tracer);
    return replaced;
  }

  std::vector<std::string> names_;
};

// A tool or a call of one goes by its function's name.
Json& NameIn(Json& item) {
  Json& function = item.contains("function") ? item["function"] : item;
  return function.contains("name") ? function["name"] : function;
}

void PlantInMessage(Json& message, const std::string& name, Tracers& tracers) {
  // Some templates write a message's calls in place of its text.
  const std::string text_name = message.contains("tool_calls") ? "the content beside the tool calls of " + name : name;
  if (Json& content = message["content"]; content.is_array()) {
    for (Json& part : content) tracers.Plant(part.contains("text") ? part["text"] : part, text_name);
  } else {
    tracers.Plant(content, text_name);
  }
  // Other APIs' names for what a message says. Its remaining keys are a data set's notes.
  for (const char* key : {"attachments", "files", "function_call", "functionCall", "parts", "refusal", "text",
                          "tool_call", "toolCalls", "tool_responses"}) {
    if (message.contains(key)) tracers.Plant(message[key], fmt::format("the key {} of {}", key, name));
  }
  if (!message.contains("tool_calls")) return;
  for (Json& call : message["tool_calls"]) tracers.Plant(NameIn(call), "a tool call of " + name);
}

// The messages stay as they are, since a template may drop the tools for what one of them says.
void RefuseIfArgumentsDropped(const ChatTemplate& chat_template, const Json& messages, Json arguments,
                              const ChatOptions& options) {
  if (!arguments.contains("tools") && !arguments.contains("documents")) return;
  Tracers tracers;
  if (arguments.contains("tools")) {
    for (Json& tool : arguments["tools"]) tracers.Plant(NameIn(tool), "the tools");
  }
  if (arguments.contains("documents")) {
    for (Json& document : arguments["documents"]) tracers.Plant(document, "the documents");
  }
  tracers.RefuseUnlessAllIn(chat_template.Render(messages, arguments, options).text);
}

}  // namespace

void RefuseIfDropped(const ChatTemplate& chat_template, Json messages, const Json& arguments,
                     const ChatOptions& options, size_t unlisted) {
  RefuseIfArgumentsDropped(chat_template, messages, arguments, options);
  Tracers tracers;
  for (size_t i = 0; i < messages.size(); ++i) {
    const std::string role = AbridgeJson(messages[i]["role"]);
    PlantInMessage(messages[i],
                   i < unlisted
                       ? fmt::format("the {} message", role)
                       : fmt::format("message {} (messages[{}], role {})", i - unlisted + 1, i - unlisted, role),
                   tracers);
  }
  tracers.RefuseUnlessAllIn(chat_template.Render(messages, arguments, options).text);
}

}  // namespace rote
