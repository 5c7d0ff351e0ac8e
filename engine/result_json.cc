#include "engine/result_json.h"

#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "engine/constraint/constraint.h"
#include "model/formats/digest.h"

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

std::string RequestHash(const Request& request, std::string_view model_fingerprint) {
  // Bindings, so that a new member cannot be left out of the hash by mistake.
  const auto& [prompt, max_tokens, sampling, seed, stop, ignore_eos, logprobs, continues_text, tiles, constraint,
               may_think_first] = request;
  const auto& [temperature, top_k, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty] = sampling;
  Json members = Json::array({prompt, max_tokens, seed, stop, ignore_eos, logprobs, continues_text, temperature, top_k,
                              top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty});
  for (const ImageSpan& span : tiles.spans) members.push_back(span.digest);
  if (constraint != nullptr) members.push_back(Json::array({constraint->digest(), may_think_first}));
  return HexDigest(HashFunction::kSha256, {model_fingerprint, DumpJson(members)});
}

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

Json FloatJson(float value) {
  std::array<char, 32> digits = {};
  double shortest = 0;
  std::from_chars(digits.begin(), std::to_chars(digits.begin(), digits.end(), value).ptr, shortest);
  return shortest;
}

}  // namespace rote
