#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/request/openai.h"
#include "engine/request/other_keys.h"
#include "engine/request/settings.h"

namespace rote {
namespace {

// They bear on billing, storage or routing, and never on the answer.
constexpr auto kDescriptiveKeys = std::to_array<std::string_view>({
    "metadata",
    "model",
    "prompt_cache_key",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
});

// In a chat, `logprobs` is a switch and `top_logprobs` the count.
void ReadChatLogprobs(const Json& wanted, const Json& top, RequestFields& fields) {
  if (!wanted.is_null() && !wanted.is_boolean()) {
    throw InputError(
        fmt::format("logprobs is {}; expected true or false, and top_logprobs for a count", AbridgeJson(wanted)));
  }
  if (!top.is_null()) SettingNamed("logprobs").Check(top, "top_logprobs");
  if (!top.is_null() && top != 0 && wanted != true) throw InputError("top_logprobs needs logprobs to be true");
  if (!wanted.is_null()) fields.logprobs = wanted == false ? -1 : top.is_null() ? 0 : top.get<int>();
}

void ReadCompletionPrompt(Json prompt, RequestFields& fields) {
  if (prompt.is_array() && !prompt.empty() && !prompt[0].is_number()) {
    if (prompt.size() > 1) throw InputError("the body has several prompts; give each its own row");
    prompt = Json(prompt[0]);
  }
  if (prompt.is_null()) throw InputError("the body has no prompt");
  const RequestSetting& setting = SettingNamed(prompt.is_array() ? "prompt_token_ids" : "prompt");
  setting.Set(std::move(prompt), "prompt", fields);
  fields.raw = true;
}

}  // namespace

Endpoint EndpointOf(const JsonText& url) {
  if (url.text() == R"("/v1/chat/completions")") return Endpoint::kChat;
  if (url.text() == R"("/v1/completions")") return Endpoint::kCompletions;
  throw InputError(fmt::format("url is {}; expected /v1/chat/completions or /v1/completions", url.Abridged()));
}

void TakeOpenAiSettings(JsonObject& body, Endpoint endpoint, RequestFields& fields) {
  std::erase_if(body.members(), [](const JsonMember& member) {
    return member.value.is_null() || AsksForNothing(member) ||
           (member.key == "stream" && member.value.text() == "false");
  });
  if (endpoint == Endpoint::kChat) {
    const JsonText wanted = body.Take("logprobs");
    const JsonText top = body.Take("top_logprobs");
    TakeSettings(body, fields, /*is_openai=*/true);
    if (!fields.messages) throw InputError("the body has no messages");
    ReadChatLogprobs(wanted.Parse(), top.Parse(), fields);
  } else {
    const JsonText prompt = body.Take("prompt");
    TakeSettings(body, fields, /*is_openai=*/true);
    ReadCompletionPrompt(prompt.Parse(), fields);
  }
  for (const JsonMember& member : body.members()) {
    if (std::ranges::count(kDescriptiveKeys, member.key) > 0) continue;
    throw InputError(
        fmt::format("rote does not support the setting {}; remove it, or put it in metadata", AbridgeJson(member.key)));
  }
}

}  // namespace rote
