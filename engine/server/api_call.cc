#include "engine/server/api_call.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/request/settings.h"
#include "engine/rows/row_identity.h"
#include "engine/server/call_defaults.h"

namespace rote {
namespace {

constexpr size_t kMostKeys = 256;
constexpr size_t kMostChoicesInAll = 2048;
constexpr size_t kMostListed = 1024;

bool TakeSwitch(JsonObject& object, std::string_view key) {
  const JsonText value = object.Take(key);
  if (value.is_null() || value.text() == "false" || value.text() == "true") return value.text() == "true";
  throw InputError(fmt::format("{} is {}; expected true or false", key, value.Abridged()));
}

void TakeStreamOptions(JsonObject& body, ApiCall& call) {
  call.streams = TakeSwitch(body, "stream");
  const JsonText text = body.Take("stream_options");
  JsonObject options = JsonObject::Of(text);
  call.streams_usage = TakeSwitch(options, "include_usage");
  const auto asks = [](const JsonMember& any) { return !any.value.is_null() && any.value.text() != "false"; };
  if (text.is_null() || (text.is_object() && std::ranges::none_of(options.members(), asks))) return;
  throw InputError(fmt::format(R"(stream_options is {}; expected {{"include_usage": true}})", text.Abridged()));
}

// A length of 0 is how clients ask for an echo alone.
bool TakeZeroLength(JsonObject& body) {
  if (body["max_tokens"].text() != "0") return false;
  body.Set("max_tokens", JsonText(1));
  return true;
}

// The engine walks these lists at every token, so one client's could stall the others, or fill the device.
void RefuseLongLists(const RequestFields& fields) {
  const auto refuse_if_over = [](size_t size, size_t most, std::string_view key, std::string_view unit) {
    if (size > most) throw InputError(fmt::format("{} has {} {}; the server takes {}", key, size, unit, most));
  };
  refuse_if_over(fields.logit_bias ? fields.logit_bias->size() : 0, kMostListed, "logit_bias", "entries");
  refuse_if_over(fields.stop_token_ids ? fields.stop_token_ids->size() : 0, kMostListed, "stop_token_ids", "ids");
  size_t stop_bytes = 0;
  for (const std::string& stop : fields.stop.value_or(std::vector<std::string>())) stop_bytes += stop.size();
  refuse_if_over(stop_bytes, kMostListed, "stop", "bytes");
}

size_t BytesOf(const ApiCall& call, const ApiCall::Prompt& prompt) {
  constexpr size_t kBytesOfLogprob = 256;  // As JSON in memory.
  const Request& request = prompt.request;
  size_t bytes = prompt.echo.size() + sizeof(int32_t) * request.prompt.size();
  if (call.echoes && request.logprobs >= 0) bytes += request.prompt.size() * (request.logprobs + 2) * kBytesOfLogprob;
  bytes *= call.samples;
  for (const auto& tile : request.tiles.pixels) bytes += tile->rgb.size();
  return bytes;
}

void ListSequences(ApiCall& call, bool generates) {
  for (size_t prompt = 0; prompt < call.prompts.size(); ++prompt) {
    const Request& request = call.prompts[prompt].request;
    // It goes first, so that the choices may find the prompt in the prefix cache.
    if (call.echoes && request.logprobs >= 0 && request.prompt.size() > 1) call.sequences.push_back({prompt});
    for (int sample = 0; generates && sample < call.samples; ++sample) call.sequences.push_back({prompt, sample});
  }
}

}  // namespace

Request ApiCall::RequestOf(const Sequence& sequence) const {
  const Request& asked = prompts[sequence.prompt].request;
  if (!sequence.sample) {
    return {.prompt = {asked.prompt.front()},
            .max_tokens = static_cast<int>(asked.prompt.size()) - 1,
            .logprobs = asked.logprobs,
            .continuation = {asked.prompt.begin() + 1, asked.prompt.end()}};
  }
  Request request = asked;
  request.seed = SeedOfSample(asked.seed, *sequence.sample);
  return request;
}

ApiCall ApiCallReader::Read(Endpoint endpoint, std::string_view text, const std::function<void(size_t)>& hold) {
  JsonObject body;
  body.Read(text, {.subject = "the body", .non_finite = true}, kMostKeys);
  ApiCall call{.endpoint = endpoint, .model = body.Take("model")};
  body.Take("metadata");
  TakeStreamOptions(body, call);
  const bool is_chat = endpoint == Endpoint::kChat;
  call.echoes = !is_chat && TakeSwitch(body, "echo");
  const bool generates = !call.echoes || !TakeZeroLength(body);

  RequestFields fields;
  std::vector<Json> prompts = is_chat ? std::vector<Json>(1) : TakeCompletionPrompts(body);
  TakeOpenAiSettings(body, endpoint, fields);
  CheckOpenAiFields(fields, *model_);
  RefuseLongLists(fields);
  call.samples = fields.samples.value_or(1);
  if (prompts.size() * call.samples > kMostChoicesInAll) {
    throw InputError(fmt::format("the body asks for {} choices in all; the limit is {}", prompts.size() * call.samples,
                                 kMostChoicesInAll));
  }
  // The prompts share a seed, which the answer reports, so each gets what it would get alone.
  if (fields.seed.value_or(defaults_.seed.value_or(Seed())).is_random) fields.seed = Seed{RandomSeed()};

  for (Json& prompt : prompts) {
    try {
      RequestFields own = fields;
      if (!is_chat) SetCompletionPrompt(std::move(prompt), own);
      call.prompts.push_back(Resolve(call, std::move(own)));
    } catch (const InputError& error) {
      if (prompts.size() == 1) throw;
      throw InputError(fmt::format("prompt[{}]: {}", call.prompts.size(), error.what()), error.code());
    }
    hold(BytesOf(call, call.prompts.back()));
  }
  ListSequences(call, generates);
  return call;
}

ApiCall::Prompt ApiCallReader::Resolve(const ApiCall& call, RequestFields fields) {
  const std::optional<std::string> text = call.echoes ? fields.prompt : std::nullopt;
  const RequestFields defaults = FitDefaults(defaults_, call.endpoint, fields);
  ApiCall::Prompt prompt{.request = resolver_.Resolve(std::move(fields), defaults, call.endpoint)};
  if (!call.echoes) return prompt;
  if (!prompt.request.tiles.spans.empty()) throw InputError("a prompt with images cannot be echoed; remove echo");
  prompt.echo = text ? *text : Decode(*model_->tokenizer, prompt.request.prompt, {.keep_special = true});
  return prompt;
}

}  // namespace rote
