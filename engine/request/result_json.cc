#include "engine/request/result_json.h"

#include <nlohmann/json.hpp>

namespace rote {
namespace {

Json TokenLogprobJson(const TokenLogprob& entry) {
  return {{"token_id", entry.token}, {"logprob", FloatJson(entry.logprob)}};
}

Json LogprobsJson(const std::vector<TokenLogprobs>& logprobs) {
  Json list = Json::array();
  for (const TokenLogprobs& position : logprobs) {
    Json entry = TokenLogprobJson(position.chosen);
    entry["top"] = Json::array();
    for (const TokenLogprob& likely : position.top) entry["top"].push_back(TokenLogprobJson(likely));
    list.push_back(std::move(entry));
  }
  return list;
}

}  // namespace

Json ResultJson(const Request& request, const Result& result, std::string_view request_hash) {
  Json object = Json::object();
  if (result.text) object["text"] = *result.text;
  if (result.reasoning) object["reasoning"] = *result.reasoning;
  object["token_ids"] = result.tokens;
  if (request.logprobs >= 0) object["logprobs"] = LogprobsJson(result.logprobs);
  if (result.error) {
    object.update(ErrorJson(*result.error));
  } else {
    object["finish_reason"] = NameOf(result.finish_reason);
  }
  object["seed"] = request.seed;
  object["usage"] = {{"prompt_tokens", request.prompt.size()}, {"completion_tokens", result.tokens.size()}};
  object["request_hash"] = request_hash;
  return object;
}

Json ErrorJson(const Error& error) { return {{"error", {{"code", error.code()}, {"message", error.what()}}}}; }

}  // namespace rote
