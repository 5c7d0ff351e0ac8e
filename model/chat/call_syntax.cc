#include "model/chat/call_syntax.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "kernels/error.h"

namespace rote {
namespace {

using enum CallSyntax::Body;

constexpr auto kSyntaxes = std::to_array<CallSyntax>({
    // Qwen 2.5 and 3, and Granite 4
    {R"(<tool_call>{"name":"probe")", "<tool_call>", "</tool_call>", kJson, "<tool_call>\n{\"name\": \"", "\","},
    // Qwen3.5
    {"<tool_call><function=probe>", "<tool_call>", "</tool_call>", kElements, "<tool_call>\n<function=", ">\n"},
    // Gemma 4
    {"<|tool_call>call:probe{", "<|tool_call>", "<tool_call|>", kBareKeys, "<|tool_call>call:", "{"},
    // Mistral, the older and the newer
    {R"([TOOL_CALLS][{"name":"probe")", "[TOOL_CALLS]", "", kJson, R"([TOOL_CALLS][{"name": ")", "\","},
    {"[TOOL_CALLS]probe[", "[TOOL_CALLS]", "", kNameThenJson, "[TOOL_CALLS]", "[ARGS]"},
    // gpt-oss, whose answer starts with the recipient in its message's header
    {"to=functions.probe", "to=functions.", "", kNameThenJson, "<|channel|>commentary to=functions.",
     " <|constrain|>json<|message|>"},
    // Llama 3
    {R"({"name":"probe","parameters":)", "<|python_tag|>", "", kJson, R"({"name": ")", "\",", true},
});

}  // namespace

const CallSyntax* FindCallSyntax(const ChatTemplate& chat_template) {
  const Json messages = ParseJson(R"([{"role": "user", "content": "?"},
      {"role": "assistant", "content": "", "tool_calls": [
          {"id": "123456789", "type": "function", "function": {"name": "probe", "arguments": {"key": "value"}}}]},
      {"role": "tool", "tool_call_id": "123456789", "name": "probe", "content": "!"}])");
  const Json arguments = ParseJson(R"({"tools": [{"type": "function", "function": {"name": "probe", "description": "?",
      "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "?"}}}}}]})");
  std::string text;
  try {
    text = chat_template.Render(messages, arguments, {}).text;
  } catch (const InputError&) {
    return nullptr;
  }
  std::erase_if(text, [](char c) { return c == ' ' || c == '\n'; });
  const auto* found =
      std::ranges::find_if(kSyntaxes, [&](const CallSyntax& any) { return text.find(any.sign) != std::string::npos; });
  return found != kSyntaxes.end() ? found : nullptr;
}

}  // namespace rote
