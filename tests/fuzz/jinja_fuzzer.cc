// The input is a chat template, which renders one fixed conversation.

#include <nlohmann/json.hpp>

#include "model/chat/chat_template.h"
#include "tests/fuzz/fuzzer.h"

void rote::fuzz::Fuzz(std::string_view input) {
  static const Json messages = ParseJson(R"([{"role": "system", "content": " Be brief.\n"},
      {"role": "user", "content": [{"type": "text", "text": "Zürich 😀 <|im_end|>"}]},
      {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]}])");
  static const Json arguments = ParseJson(R"({"text": " ßé a,b ", "data": {"b": [1, -2.5, null], "a": true}})");

  const auto chat = ChatTemplate::Load(WriteFile("chat_template.jinja", input).parent_path());
  const MarkedText rendered = chat->Render(messages, arguments, {});
  size_t marked_to = 0;
  for (const auto [begin, end, author] : rendered.user_spans) {
    Require(marked_to <= begin && begin < end && end <= rendered.text.size(), "spans are in order and in the text");
    marked_to = end;
  }
}
