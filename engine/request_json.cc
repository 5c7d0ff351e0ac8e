#include "engine/request_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "engine/request_fields.h"
#include "engine/request_images.h"
#include "model/tokenizer/unicode.h"

namespace rote {
namespace {

void RefuseTemplateSettings(const Json& fields, std::string_view reason) {
  for (const char* key : {"messages", "system", "template_args"}) {
    if (fields.contains(key)) throw InputError(fmt::format("{} needs a chat template, but {}", key, reason));
  }
}

Json TakeMessages(Json& fields) {
  Json messages = Json::array();
  if (fields.contains("system")) messages.push_back({{"role", "system"}, {"content", Take(fields, "system")}});
  if (fields.contains("messages")) {
    for (Json& message : Take(fields, "messages")) messages.push_back(std::move(message));
  } else if (fields["prompt"].get_ref<const std::string&>().empty()) {
    throw InputError("the prompt is empty");
  } else {
    messages.push_back({{"role", "user"}, {"content", Take(fields, "prompt")}});
  }
  return messages;
}

Json TakeTemplateArguments(Json& fields) {
  Json arguments = Take(fields, "template_args");
  if (ConstraintOf(fields) != nullptr) arguments.emplace("enable_thinking", false);
  return arguments;
}

// Takes what it renders out of `fields`, as that may be too large to copy.
PromptText RenderFields(Json& fields, const ChatTemplate* chat_template, const ImageFolders& folders,
                        ImageLoader& images) {
  const bool raw = fields.value("raw", false);
  if (raw || chat_template == nullptr) {
    RefuseTemplateSettings(fields, raw ? "raw is set" : "the model has none");
    LoadListedImages(fields, folders, images);
    return {.text = images.Expand({.text = fields["prompt"].get<std::string>()}), .raw = true};
  }
  ChatOptions options{.allow_special = fields.value("allow_special", false)};
  if (fields.contains("date")) options.date = *ParseDate(fields["date"].get<std::string>());
  Json messages = TakeMessages(fields);
  LoadMessageImages(fields, folders, messages, images);
  return {.text = images.Expand(chat_template->Render(messages, TakeTemplateArguments(fields), options))};
}

void ResolvePrompt(Json& fields, const Model& model, int context, const ImageFolders& folders, Request& request) {
  ImageLoader images(model.connector.get(), context);
  if (fields.contains("prompt_token_ids")) {
    RefuseTemplateSettings(fields, "the prompt is token ids");
    LoadListedImages(fields, folders, images);
    request.prompt = fields["prompt_token_ids"].get<std::vector<int32_t>>();
    request.continues_text = true;
  } else if (model.tokenizer == nullptr) {
    throw InputError(fmt::format("{} has neither tokenizer.json nor tokenizer.model; give the prompt as token ids",
                                 model.location.path().string()));
  } else {
    const PromptText prompt = RenderFields(fields, model.chat_template.get(), folders, images);
    RefuseIfFarTooLong(prompt.text.text, "the prompt", *model.tokenizer, context);
    request.prompt = model.tokenizer->Encode(prompt.text, /*add_special=*/prompt.raw);
    request.continues_text = prompt.raw && !prompt.text.text.empty();
  }
  if (request.prompt.empty()) throw InputError("the prompt is empty");
  CheckVocabulary(request.prompt, model.spec, model.connector.get());
  request.tiles = images.Place(request.prompt);
}

int ResolveLength(const Json& fields, int64_t prompt_tokens, int context) {
  if (prompt_tokens >= context) {
    throw InputError(fmt::format("the prompt has {} tokens; the context holds {}{}", prompt_tokens, context,
                                 prompt_tokens == context ? ", which leaves no room for an answer" : ""),
                     "context_length_exceeded");
  }
  return std::min(fields.value("max_tokens", context), context - static_cast<int>(prompt_tokens));
}

SamplingSettings ResolveSampling(const Json& fields, const GenerationDefaults& defaults) {
  const SamplingSettings& base = defaults.settings;
  SamplingSettings settings{.repetition_penalty = fields.value("repetition_penalty", base.repetition_penalty),
                            .presence_penalty = fields.value("presence_penalty", base.presence_penalty),
                            .frequency_penalty = fields.value("frequency_penalty", base.frequency_penalty)};
  const bool asked_to_sample = fields.contains("temperature") || fields.contains("top_k") || fields.contains("top_p") ||
                               fields.contains("min_p");
  const float temperature = fields.value("temperature", base.temperature);
  // Greedy requests leave the filters neutral, so that equal work has an equal hash.
  if (temperature == 0 || !(asked_to_sample || defaults.sample)) return settings;
  settings.temperature = temperature;
  settings.top_k = std::max(fields.value("top_k", base.top_k), 0);
  settings.top_p = fields.value("top_p", base.top_p);
  settings.min_p = fields.value("min_p", base.min_p);
  return settings;
}

uint64_t ResolveSeed(const Json& fields) {
  const Json seed = fields.value("seed", Json(0));
  return seed.is_string() ? RandomSeed() : seed.get<uint64_t>();
}

std::vector<std::string> ResolveStops(const Json& fields, const Model& model) {
  std::vector<std::string> stops;
  for (const Json& stop : fields.value("stop", Json())) stops.push_back(stop);  // A lone value iterates once.
  if (!stops.empty() && model.tokenizer == nullptr) throw InputError("stop needs a tokenizer, but the model has none");
  return stops;
}

}  // namespace

Request RequestResolver::Resolve(const Json& request, const Json& defaults) {
  const Model& model = *model_;
  Json fields = CheckedFields(request, defaults);
  Request resolved{.sampling = ResolveSampling(fields, model.defaults),
                   .seed = ResolveSeed(fields),
                   .stop = ResolveStops(fields, model),
                   .ignore_eos = fields.value("ignore_eos", false),
                   .logprobs = fields.value("logprobs", -1)};
  if (resolved.logprobs > model.spec.vocab) {
    throw InputError(fmt::format("logprobs is {}; the model has only {} tokens", resolved.logprobs, model.spec.vocab));
  }
  if (const Json* constraint = ConstraintOf(fields)) {
    if (model.tokenizer == nullptr) throw InputError("a schema or choices need a tokenizer, but the model has none");
    resolved.constraint = constraints_.Get(*constraint);
    resolved.may_think_first = fields.value("/template_args/enable_thinking"_json_pointer, Json()) == true;
  }
  ResolvePrompt(fields, model, context_, FoldersOf(request, image_folder_), resolved);
  resolved.max_tokens = ResolveLength(fields, std::ssize(resolved.prompt), context_);
  return resolved;
}

PromptText RenderPrompt(const Json& request, const Json& defaults, const ChatTemplate* chat_template,
                        const Connector* connector) {
  Json fields = CheckedFields(request, defaults);
  if (fields.contains("prompt_token_ids")) throw InputError("prompt_token_ids has no text; give prompt or messages");
  ImageLoader images(connector);
  return RenderFields(fields, chat_template, {}, images);
}

Json MovedFields(const Json& request, const Json& defaults, const std::filesystem::path& from,
                 const std::filesystem::path& to) {
  Json fields = CheckedFields(request, defaults);
  MoveImagePaths(fields, FoldersOf(request, from), to);
  return fields;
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

uint64_t RandomSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, kSeedLimit - 1)(device);
}

}  // namespace rote
