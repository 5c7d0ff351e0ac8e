#include "engine/request/resolver.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/request/prompt.h"
#include "engine/request/thinking_settings.h"
#include "engine/request/tool_settings.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

void ResolvePrompt(RequestFields& fields, const Model& model, int context, const ImageOrigins& origins,
                   TileCache& tiles, Request& request) {
  ImageLoader images(model.images, context, &tiles);
  if (fields.prompt_token_ids) {
    RefuseTemplateSettings(fields, "the prompt is token ids");
    LoadListedImages(fields, origins, images);
    request.prompt = *std::move(fields.prompt_token_ids);
    request.continues_text = true;
  } else if (model.tokenizer == nullptr) {
    throw InputError(fmt::format("{} has neither tokenizer.json nor tokenizer.model; give the prompt as token ids",
                                 model.location.path().string()));
  } else {
    const PromptText prompt = RenderPrompt(fields, model.chat_template.get(), origins, images);
    RefuseIfFarTooLong(prompt.text.text, "the prompt", *model.tokenizer, context);
    request.prompt = model.tokenizer->Encode(prompt.text, /*add_special=*/prompt.raw);
    request.continues_text = prompt.raw && !prompt.text.text.empty();
  }
  if (request.prompt.empty()) throw InputError("the prompt is empty");
  CheckVocabulary(request.prompt, model.spec, model.images.connector.get());
  request.tiles = images.Place(request.prompt);
}

void ResolveLength(const RequestFields& fields, const GenerationDefaults& defaults, int context, Request& request) {
  const int64_t prompt_tokens = std::ssize(request.prompt);
  if (prompt_tokens >= context) {
    throw InputError(fmt::format("the prompt has {} tokens; the context holds {}{}", prompt_tokens, context,
                                 prompt_tokens == context ? ", which leaves no room for an answer" : ""),
                     "context_length_exceeded");
  }
  request.max_tokens = std::min(fields.max_tokens.value_or(context), context - static_cast<int>(prompt_tokens));
  request.min_tokens =
      fields.min_tokens.value_or(request.constraint ? 0 : std::min(defaults.min_tokens, request.max_tokens));
  if (request.min_tokens > request.max_tokens) {
    throw InputError(fmt::format("min_tokens is {}, but max_tokens and the context allow only {}", request.min_tokens,
                                 request.max_tokens));
  }
}

void ResolveContinuation(const std::string& text, const Model& model, int context, Request& request) {
  if (model.tokenizer == nullptr) throw InputError("continuation needs a tokenizer, but the model has none");
  RefuseIfFarTooLong(text, "the continuation", *model.tokenizer, context);
  request.continuation = EncodeAnswer(*model.tokenizer, text, request.continues_text || request.continues_message);
  if (request.continuation.empty()) throw InputError("the model's vocabulary cannot spell the continuation");
  CheckVocabulary(request.continuation, model.spec);
  request.max_tokens = static_cast<int>(request.continuation.size());
  if (std::ssize(request.prompt) + request.max_tokens <= context) return;
  throw InputError(fmt::format("the prompt and the continuation have {} tokens; the context holds {}",
                               request.prompt.size() + request.continuation.size(), context),
                   "context_length_exceeded");
}

void CheckLogprobs(const Request& request, const Model& model) {
  if (request.logprobs <= model.spec.vocab) return;
  throw InputError(fmt::format("logprobs is {}; the model has only {} tokens", request.logprobs, model.spec.vocab));
}

void CheckHasLogit(int32_t token, std::string_view key, const Model& model) {
  if (token < model.spec.vocab) return;
  throw InputError(fmt::format("{} has the id {}, outside the model's vocabulary of {}", key, token, model.spec.vocab));
}

std::vector<TokenBias> ResolveBiases(const RequestFields& fields, const Model& model) {
  std::map<int32_t, float> by_token;
  for (const int32_t token : model.defaults.suppressed_tokens) {
    by_token[token] = -std::numeric_limits<float>::infinity();
  }
  for (const auto [token, bias] : fields.logit_bias.value_or(std::vector<TokenBias>())) {
    CheckHasLogit(token, "logit_bias", model);
    by_token[token] = bias;
  }
  std::vector<TokenBias> biases;
  for (const auto& [token, bias] : by_token) {
    if (bias != 0) biases.push_back({token, bias});
  }
  return biases;
}

void ResolveStops(const RequestFields& fields, const Model& model, Request& request) {
  request.stop = fields.stop.value_or(request.stop);
  if (!request.stop.empty() && model.tokenizer == nullptr) {
    throw InputError("stop needs a tokenizer, but the model has none");
  }
  std::vector<int32_t>& tokens = request.stop_tokens;
  tokens = fields.stop_token_ids.value_or(tokens);
  for (const int32_t token : tokens) CheckHasLogit(token, "stop_token_ids", model);
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
}

}  // namespace

Request RequestResolver::Resolve(RequestFields own, const RequestFields& defaults, std::optional<Endpoint> endpoint) {
  const Model& model = *model_;
  const ImageOrigins origins(own, images_);
  RequestFields fields = WithDefaults(std::move(own), defaults);
  CheckThinking(fields, model);
  if (fields.continuation) {
    Request request{.logprobs = fields.logprobs.value_or(0),
                    .continues_message = fields.continue_final_message == true};
    CheckLogprobs(request, model);
    ResolvePrompt(fields, model, context_, origins, tiles_, request);
    SkipThinking(fields, model, request);
    ResolveContinuation(*fields.continuation, model, context_, request);
    return request;
  }
  CheckSampling(fields, model.defaults);
  const Seed seed = fields.seed.value_or(Seed());
  // A completion has no template, but its clients expect plain text.
  const bool shows_raw = fields.raw == true && endpoint != Endpoint::kCompletions;
  Request request{.sampling = ResolveSampling(fields, model.defaults),
                  .biases = ResolveBiases(fields, model),
                  .seed = seed.is_random ? RandomSeed() : seed.value,
                  .ignore_eos = fields.ignore_eos == true,
                  .logprobs = fields.logprobs.value_or(-1),
                  .continues_message = fields.continue_final_message == true,
                  .is_past_thinking = IsPastThinking(fields, model),
                  .keeps_special = shows_raw || fields.allow_special == true};
  ResolveStops(fields, model, request);
  CheckLogprobs(request, model);
  if (const Json* constraint = fields.constraint()) {
    if (model.tokenizer == nullptr) throw InputError("a schema or choices need a tokenizer, but the model has none");
    const std::scoped_lock lock(constraints_mutex_);
    request.constraint = constraints_.Get(*constraint);
    request.may_think_first = MayThinkFirst(fields);
  }
  ResolvePrompt(fields, model, context_, origins, tiles_, request);
  if (fields.offers_tools()) {
    std::call_once(finding_calls_, [&] { calls_ = FindCallSyntax(*model.chat_template); });
    ResolveTools(fields, CheckTools(fields, calls_), model, request);
  }
  ResolveLength(fields, model.defaults, context_, request);
  ResolveBudget(fields, model, context_, request);
  return request;
}

SamplingSettings ResolveSampling(const RequestFields& fields, const GenerationDefaults& defaults) {
  const SamplingSettings& base = defaults.settings;
  SamplingSettings settings{.repetition_penalty = fields.repetition_penalty.value_or(base.repetition_penalty),
                            .presence_penalty = fields.presence_penalty.value_or(base.presence_penalty),
                            .frequency_penalty = fields.frequency_penalty.value_or(base.frequency_penalty)};
  const float temperature = fields.temperature.value_or(base.temperature);
  // Greedy requests leave the filters neutral, so that equal work has an equal hash.
  if (temperature == 0 || !(fields.asks_to_sample() || defaults.sample)) return settings;
  settings.temperature = temperature;
  settings.top_k = std::max(fields.top_k.value_or(base.top_k), 0);
  settings.top_p = fields.top_p.value_or(base.top_p);
  settings.min_p = fields.min_p.value_or(base.min_p);
  return settings;
}

void CheckSampling(const RequestFields& fields, const GenerationDefaults& defaults) {
  if (!defaults.unapplied.empty() && !fields.temperature) {
    throw InputError(fmt::format("{}, which rote does not apply; to decode without it give --temperature, 0 for greedy",
                                 defaults.unapplied));
  }
  const SamplingSettings settings = ResolveSampling(fields, defaults);
  if (fields.samples > 1 && (settings.temperature == 0 || settings.top_k == 1)) {
    throw InputError(fmt::format("decoding is greedy, so {} samples would be equal; give --temperature above 0{}",
                                 fields.samples.value_or(1), settings.top_k == 1 ? ", and --top-k above 1" : ""));
  }
}

void RefuseIfFarTooLong(std::string_view text, std::string_view name, const Tokenizer& tokenizer, int context) {
  constexpr size_t kShortestStart = size_t{1} << 18;
  constexpr int64_t kTokensNearCut = 4096;  // What follows the cut may change the last few tokens before it.
  for (size_t size = kShortestStart; 2 * size < text.size(); size *= 2) {
    const std::string start(text.substr(0, ValidUtf8Size(text.substr(0, size))));
    const int64_t tokens = std::ssize(tokenizer.Encode({.text = start}, /*add_special=*/false)) - kTokensNearCut;
    if (tokens < context) continue;
    throw InputError(fmt::format("{} has over {} tokens; the context holds {}", name, tokens, context),
                     "context_length_exceeded");
  }
}

void CheckVocabulary(std::span<const int32_t> tokens, const ModelSpec& spec, const Connector* connector) {
  for (const int32_t token : tokens) {
    if (token < spec.vocab || (connector != nullptr && token == connector->spec().image_token)) continue;
    throw InputError(fmt::format("token id {} is outside the model's vocabulary of {}", token, spec.vocab));
  }
}

}  // namespace rote
