#include "engine/request/result_json.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace rote {
namespace {

Json TokenLogprobJson(const TokenLogprob& entry, const Tokenizer* tokenizer) {
  Json object = {{"token_id", entry.token}, {"logprob", FloatJson(entry.logprob)}};
  if (tokenizer != nullptr) object["token"] = TokenText(entry.token, *tokenizer);
  return object;
}

Json LogprobsJson(const std::vector<TokenLogprobs>& logprobs, int top, const Tokenizer* tokenizer) {
  Json list = Json::array();
  for (const TokenLogprobs& position : logprobs) {
    Json entry = TokenLogprobJson(position.chosen, tokenizer);
    entry["top"] = Json::array();
    for (const TokenLogprob& likely : std::span(position.top).first(top)) {
      entry["top"].push_back(TokenLogprobJson(likely, tokenizer));
    }
    list.push_back(std::move(entry));
  }
  return list;
}

float SumOf(const std::vector<TokenLogprobs>& logprobs) {
  double sum = 0;
  for (const TokenLogprobs& position : logprobs) sum += position.chosen.logprob;
  return static_cast<float>(sum);
}

}  // namespace

Json ResultJson(const Request& request, const Result& result, const Tokenizer* tokenizer,
                std::string_view request_hash) {
  const bool is_scored = !request.continuation.empty();
  Json object = Json::object();
  if (result.text) object["text"] = *result.text;
  if (result.reasoning) object["reasoning"] = *result.reasoning;
  if (result.reached_budget) object["reached_thinking_budget"] = true;
  if (!result.choice_scores.empty()) object["choice_scores"] = ChoiceScoresJson(result.choice_scores);
  if (!result.tool_calls.empty()) object["tool_calls"] = ToolCallsJson(result.tool_calls);
  object["token_ids"] = result.tokens;
  if (is_scored && !result.error) object["logprob"] = FloatJson(SumOf(result.logprobs));
  if (request.logprobs >= 0) object["logprobs"] = LogprobsJson(result.logprobs, request.logprobs, tokenizer);
  if (result.error) {
    object.update(ErrorJson(*result.error));
  } else if (is_scored) {
    object["greedy"] = std::ranges::all_of(
        result.logprobs, [](const TokenLogprobs& any) { return any.chosen.token == any.top[0].token; });
  } else {
    object["finish_reason"] = NameOf(result.finish_reason);
  }
  if (!is_scored) object["seed"] = request.seed;
  object["usage"] = {{"prompt_tokens", request.prompt.size()}, {"completion_tokens", result.tokens.size()}};
  object["request_hash"] = request_hash;
  return object;
}

Json ChoiceScoresJson(std::span<const ChoiceScore> scores) {
  Json list = Json::array();
  for (const auto& [text, logprob, probability] : scores) {
    list.push_back({{"text", text}, {"logprob", FloatJson(logprob)}, {"probability", FloatJson(probability)}});
  }
  return list;
}

Json ToolCallsJson(std::span<const ToolCall> calls) {
  Json list = Json::array();
  for (const auto& [name, arguments] : calls) list.push_back({{"name", name}, {"arguments", ParseJson(arguments)}});
  return list;
}

std::string TokenText(int32_t token, const Tokenizer& tokenizer) {
  const std::string_view bytes = tokenizer.TokenBytes(token);
  if (Decode(tokenizer, {&token, 1}, {.keep_special = true, .continues_text = true}) == bytes) {
    return std::string(bytes);
  }
  std::string spelling = "bytes:";
  for (const uint8_t byte : bytes) spelling += fmt::format("\\x{:02x}", byte);
  return spelling;
}

Json ErrorJson(const Error& error) { return {{"error", {{"code", error.code()}, {"message", error.what()}}}}; }

}  // namespace rote
