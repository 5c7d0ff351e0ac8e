#include "engine/request/openai.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/request/completion_logprobs.h"
#include "engine/request/result_json.h"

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

Json ListedLogprobs(const Result& result, const Tokenizer& tokenizer) {
  CompletionLogprobs logprobs(tokenizer);
  logprobs.AddAnswer(result.logprobs);
  return logprobs.Take();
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
  Json choices = Json::array();
  size_t completion_tokens = 0;
  for (const Result& result : results) {
    choices.push_back(OpenAiChoice(endpoint, request, result, tokenizer, choices.size()));
    completion_tokens += result.tokens.size();
  }
  return OpenAiEnvelope(endpoint, std::move(choices), OpenAiUsage(request.prompt.size(), completion_tokens),
                        request.seed);
}

Json OpenAiEnvelope(Endpoint endpoint, Json choices, Json usage, uint64_t seed) {
  return {{"id", nullptr},
          {"object", endpoint == Endpoint::kChat ? "chat.completion" : "text_completion"},
          {"created", 0},  // Results hold no times.
          {"model", nullptr},
          {"choices", std::move(choices)},
          {"usage", std::move(usage)},
          {"seed", seed}};
}

Json OpenAiChoice(Endpoint endpoint, const Request& request, const Result& result, const Tokenizer& tokenizer,
                  size_t index) {
  const bool is_chat = endpoint == Endpoint::kChat;
  const std::string text = result.text.value_or("");
  Json choice = {{"index", index}};
  if (is_chat) {
    choice["message"] = {{"role", "assistant"}, {"content", text}, {"refusal", nullptr}};
    if (result.reasoning) choice["message"]["reasoning"] = *result.reasoning;
    if (!result.tool_calls.empty()) choice["message"]["tool_calls"] = ChatCalls(request, result);
    if (!result.tool_calls.empty() && text.empty()) choice["message"]["content"] = nullptr;
  } else {
    choice["text"] = text;
  }
  choice["logprobs"] = request.logprobs < 0 ? Json() : (is_chat ? ChatLogprobs : ListedLogprobs)(result, tokenizer);
  choice["finish_reason"] = NameOf(result.finish_reason);
  if (result.reached_budget) choice["reached_thinking_budget"] = true;
  if (!result.choice_scores.empty()) choice["choice_scores"] = ChoiceScoresJson(result.choice_scores);
  return choice;
}

Json OpenAiUsage(size_t prompt_tokens, size_t completion_tokens) {
  return {{"prompt_tokens", prompt_tokens},
          {"completion_tokens", completion_tokens},
          {"total_tokens", prompt_tokens + completion_tokens}};
}

}  // namespace rote
