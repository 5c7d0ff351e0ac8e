#include "engine/request/openai.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/request/result_json.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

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

Json CompletionLogprobs(const Result& result, const Tokenizer& tokenizer) {
  Json lists = Json::object();
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) lists[key] = Json::array();
  TextDecoder decoder(tokenizer, {.continues_text = true});
  int64_t characters = 0;
  for (const auto& [chosen, likeliest] : result.logprobs) {
    Json top = Json::object();
    for (const auto& [token, logprob] : likeliest) top.emplace(TokenText(token, tokenizer), FloatJson(logprob));
    top.emplace(TokenText(chosen.token, tokenizer), FloatJson(chosen.logprob));
    lists["tokens"].push_back(TokenText(chosen.token, tokenizer));
    lists["token_logprobs"].push_back(FloatJson(chosen.logprob));
    lists["top_logprobs"].push_back(std::move(top));
    lists["text_offset"].push_back(characters);
    characters += std::ranges::count_if(decoder.Push(chosen.token), std::not_fn(IsContinuation));
  }
  return lists;
}

// Mistral's templates take only ids of nine characters. The prompt's length tells a conversation's turns apart.
Json ChatCalls(const Request& request, const Result& result) {
  Json calls = Json::array();
  for (const auto& [name, arguments] : result.tool_calls) {
    const uint64_t id = MixBits(MixBits(request.seed + request.prompt.size()) + calls.size());
    calls.push_back({{"id", fmt::format("{:09x}", id >> 28)},
                     {"type", "function"},
                     {"function", {{"name", name}, {"arguments", arguments}}}});
  }
  return calls;
}

}  // namespace

std::string OpenAiId(Endpoint endpoint, std::string_view digest) {
  return fmt::format("{}-{}", endpoint == Endpoint::kChat ? "chatcmpl" : "cmpl", digest);
}

Json OpenAiBody(Endpoint endpoint, const Request& request, std::span<const Result> results,
                const Tokenizer& tokenizer) {
  const bool is_chat = endpoint == Endpoint::kChat;
  Json choices = Json::array();
  size_t completion_tokens = 0;
  for (const Result& result : results) {
    Json choice = {{"index", choices.size()}};
    if (is_chat) {
      choice["message"] = {{"role", "assistant"}, {"content", *result.text}, {"refusal", nullptr}};
      if (result.reasoning) choice["message"]["reasoning"] = *result.reasoning;
      if (!result.tool_calls.empty()) choice["message"]["tool_calls"] = ChatCalls(request, result);
      if (!result.tool_calls.empty() && result.text->empty()) choice["message"]["content"] = nullptr;
    } else {
      choice["text"] = *result.text;
    }
    choice["logprobs"] =
        request.logprobs < 0 ? Json() : (is_chat ? ChatLogprobs : CompletionLogprobs)(result, tokenizer);
    choice["finish_reason"] = NameOf(result.finish_reason);
    if (!result.choice_scores.empty()) choice["choice_scores"] = ChoiceScoresJson(result.choice_scores);
    choices.push_back(std::move(choice));
    completion_tokens += result.tokens.size();
  }
  return {{"id", nullptr},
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
