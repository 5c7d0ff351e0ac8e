#include "engine/batch/openai.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/batch/text_stream.h"
#include "engine/request_fields.h"
#include "engine/result_json.h"
#include "model/tokenizer/unicode.h"

namespace rote {
namespace {

// Clients often spell out defaults, which ask for nothing that rote lacks.
void DropIdleSettings(Json& request) {
  const Json idle = {
      {"best_of", 1}, {"echo", false}, {"logit_bias", Json::object()}, {"stream", false}, {"tools", Json::array()}};
  for (const auto& [key, value] : idle.items()) {
    if (request.contains(key) && request[key] == value) request.erase(key);
  }
  for (const char* key : {"moderation", "stream", "stream_options"}) {
    if (!Take(request, key).is_null()) {
      throw InputError(fmt::format("rote does not support the setting {}; remove it", key));
    }
  }
}

void TranslateChat(Json& request, Json& defaults) {
  if (!request.contains("messages")) throw InputError("the body has no messages");
  if (const Json length = Take(request, "max_completion_tokens"); !length.is_null()) {
    CheckField("max_tokens", length, "max_completion_tokens");
    if (const Json other = Take(request, "max_tokens"); !other.is_null() && other != length) {
      throw InputError("max_tokens and max_completion_tokens differ; remove one");
    }
    request["max_tokens"] = length;
  }
  const Json wanted = Take(request, "logprobs");
  const Json top = Take(request, "top_logprobs");
  if (!wanted.is_null() && !wanted.is_boolean()) {
    throw InputError(
        fmt::format("logprobs is {}; expected true or false, and top_logprobs for a count", AbridgeJson(wanted)));
  }
  if (!top.is_null()) CheckField("logprobs", top, "top_logprobs");
  if (!top.is_null() && top != 0 && wanted != true) throw InputError("top_logprobs needs logprobs to be true");
  if (wanted == true) request["logprobs"] = top.is_null() ? Json(0) : top;
  if (wanted == false) defaults.erase("logprobs");
}

void TranslateCompletion(Json& request) {
  Json prompt = Take(request, "prompt");
  if (prompt.is_array() && !prompt.empty() && !prompt[0].is_number()) {
    if (prompt.size() > 1) throw InputError("the body has several prompts; give each its own row");
    prompt = Json(prompt[0]);
  }
  if (prompt.is_null()) throw InputError("the body has no prompt");
  request[prompt.is_array() ? "prompt_token_ids" : "prompt"] = prompt;
  request["raw"] = true;
}

Json ChatToken(const TokenLogprob& entry, const Tokenizer& tokenizer) {
  const std::string_view bytes = tokenizer.TokenBytes(entry.token);
  return {{"token", bytes},
          {"logprob", FloatJson(entry.logprob)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

Json ChatLogprobs(const Result& result, const Tokenizer& tokenizer) {
  Json content = Json::array();
  for (const TokenLogprobs& position : result.logprobs) {
    Json entry = ChatToken(position.chosen, tokenizer);
    entry["top_logprobs"] = Json::array();
    for (const TokenLogprob& likely : position.top) entry["top_logprobs"].push_back(ChatToken(likely, tokenizer));
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

// Tokens are keys here, so those that are no whole characters are spelled by their bytes to keep them apart.
std::string CompletionToken(int32_t token, const Tokenizer& tokenizer) {
  const std::string_view bytes = tokenizer.TokenBytes(token);
  if (Decode(tokenizer, {&token, 1}, {.keep_special = true, .continues_text = true}) == bytes) {
    return std::string(bytes);
  }
  std::string spelling = "bytes:";
  for (const uint8_t byte : bytes) spelling += fmt::format("\\x{:02x}", byte);
  return spelling;
}

Json CompletionLogprobs(const Result& result, const Tokenizer& tokenizer) {
  Json lists = Json::object();
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) lists[key] = Json::array();
  TextDecoder decoder(tokenizer, {.continues_text = true});
  int64_t characters = 0;
  for (const auto& [chosen, likeliest] : result.logprobs) {
    Json top = Json::object();
    for (const auto& [token, logprob] : likeliest) top.emplace(CompletionToken(token, tokenizer), FloatJson(logprob));
    top.emplace(CompletionToken(chosen.token, tokenizer), FloatJson(chosen.logprob));
    lists["tokens"].push_back(CompletionToken(chosen.token, tokenizer));
    lists["token_logprobs"].push_back(FloatJson(chosen.logprob));
    lists["top_logprobs"].push_back(std::move(top));
    lists["text_offset"].push_back(characters);
    characters += std::ranges::count_if(decoder.Push(chosen.token), std::not_fn(IsContinuation));
  }
  return lists;
}

}  // namespace

bool IsOpenAiRow(const Json& row) {
  return row.contains("custom_id") && row.count("prompt") + row.count("messages") + row.count("prompt_token_ids") == 0;
}

Endpoint EndpointOf(const Json& row) {
  const Json url = row.value("url", Json());
  if (url == "/v1/chat/completions") return Endpoint::kChat;
  if (url == "/v1/completions") return Endpoint::kCompletions;
  throw InputError(fmt::format("url is {}; expected /v1/chat/completions or /v1/completions", AbridgeJson(url)));
}

Json FromOpenAiRow(const Json& row, Endpoint endpoint, Json& defaults) {
  Json request = row;
  const Json method = Take(request, "method");
  if (!method.is_null() && method != "POST") {
    throw InputError(fmt::format("method is {}; expected POST", AbridgeJson(method)));
  }
  Json body = Take(request, "body");
  if (!body.is_object()) throw InputError(fmt::format("body is {}; expected an object", AbridgeJson(body)));
  if (body.size() > kMaxColumns) {
    throw InputError(fmt::format("the body has over {} keys; put them in metadata", kMaxColumns));
  }
  MakeRoom(request, body.size());
  for (const auto& [key, value] : body.items()) {
    if (!request.emplace(key, std::move(value)).second) {
      throw InputError(fmt::format("{} is in both the row and its body; remove one", AbridgeJson(key)));
    }
  }
  for (const char* key : {"custom_id", "url", "model"}) request.erase(key);
  DropIdleSettings(request);
  if (endpoint == Endpoint::kChat) {
    TranslateChat(request, defaults);
  } else {
    TranslateCompletion(request);
  }
  return request;
}

Json OpenAiBody(Endpoint endpoint, std::string_view id, const Request& request, std::span<const Result> results,
                const Tokenizer& tokenizer) {
  const bool is_chat = endpoint == Endpoint::kChat;
  Json choices = Json::array();
  size_t completion_tokens = 0;
  for (const Result& result : results) {
    Json choice = {{"index", choices.size()}};
    if (is_chat) {
      choice["message"] = {{"role", "assistant"}, {"content", *result.text}, {"refusal", nullptr}};
      if (result.reasoning) choice["message"]["reasoning"] = *result.reasoning;
    } else {
      choice["text"] = *result.text;
    }
    choice["logprobs"] =
        request.logprobs < 0 ? Json() : (is_chat ? ChatLogprobs : CompletionLogprobs)(result, tokenizer);
    choice["finish_reason"] = NameOf(result.finish_reason);
    choices.push_back(std::move(choice));
    completion_tokens += result.tokens.size();
  }
  return {{"id", fmt::format("{}-{}", is_chat ? "chatcmpl" : "cmpl", id)},
          {"object", is_chat ? "chat.completion" : "text_completion"},
          {"created", 0},  // Results hold no times.
          {"model", nullptr},
          {"choices", std::move(choices)},
          {"usage",
           {{"prompt_tokens", request.prompt.size()},
            {"completion_tokens", completion_tokens},
            {"total_tokens", request.prompt.size() + completion_tokens}}},
          {"seed", request.seed}};
}

}  // namespace rote
