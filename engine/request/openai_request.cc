#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "engine/request/openai.h"
#include "engine/request/other_keys.h"
#include "engine/request/settings.h"

namespace rote {
namespace {

// A body's choices are all in memory at once.
constexpr int kMaxChoices = 128;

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

}  // namespace

std::optional<Endpoint> FindEndpoint(std::string_view path) {
  if (path == "/v1/chat/completions") return Endpoint::kChat;
  if (path == "/v1/completions") return Endpoint::kCompletions;
  return std::nullopt;
}

Endpoint EndpointOf(const JsonText& url) {
  if (const std::optional<Endpoint> endpoint = FindEndpoint(url.Unquoted())) return *endpoint;
  throw InputError(fmt::format("url is {}; expected /v1/chat/completions or /v1/completions", url.Abridged()));
}

std::vector<Json> TakeCompletionPrompts(JsonObject& body) {
  Json prompt = body.Take("prompt").Parse();
  if (prompt.is_array() && !prompt.empty() && !prompt[0].is_number()) {
    return std::move(prompt.get_ref<Json::array_t&>());
  }
  std::vector<Json> prompts;
  prompts.push_back(std::move(prompt));
  return prompts;
}

void SetCompletionPrompt(Json prompt, RequestFields& fields) {
  if (prompt.is_null()) throw InputError("the body has no prompt");
  const RequestSetting& setting = SettingNamed(prompt.is_array() ? "prompt_token_ids" : "prompt");
  setting.Set(std::move(prompt), "prompt", fields);
  fields.raw = true;
}

void CheckOpenAiFields(const RequestFields& fields, const Model& model) {
  if (model.tokenizer == nullptr) throw InputError("OpenAI's format needs a tokenizer, but the model has none");
  if (fields.continuation) throw InputError("OpenAI's format has no continuation; use one of rote's own rows");
  if (fields.samples > kMaxChoices) {
    throw InputError(fmt::format("n is {}; expected an integer from 1 to {}", fields.samples.value_or(1), kMaxChoices));
  }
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
    TakeSettings(body, fields, /*is_openai=*/true);
  }
  for (const JsonMember& member : body.members()) {
    if (std::ranges::count(kDescriptiveKeys, member.key) > 0) continue;
    throw InputError(
        fmt::format("rote does not support the setting {}; remove it, or put it in metadata", AbridgeJson(member.key)));
  }
}

}  // namespace rote
