#include "engine/request/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "engine/constraint/constraint.h"
#include "engine/request/field_json.h"
#include "engine/request/other_keys.h"
#include "model/support/ascii.h"
#include "model/support/digest.h"

namespace rote {
namespace {

using enum SettingFlag::Group;
using enum SettingFlag::Type;

constexpr double kMaxInt = std::numeric_limits<int32_t>::max();
constexpr double kLeastTopP = 1e-30;
constexpr size_t kMaxListedImages = 1 << 16;

// False for NaN.
bool IsNumber(const Json& value, double min, double max) {
  return value.is_number() && value.get<double>() >= min && value.get<double>() <= max;
}

// Tables with gaps save their integers as 5.0.
bool IsInteger(const Json& value, double min, double max) {
  return IsNumber(value, min, max) && value.get<double>() == std::trunc(value.get<double>());
}

bool IsBool(const Json& value) { return value.is_boolean(); }
bool IsString(const Json& value) { return value.is_string(); }
bool IsObject(const Json& value) { return value.is_object(); }
bool IsTokenId(const Json& value) { return IsInteger(value, 0, kMaxInt); }
bool IsPenalty(const Json& value) { return IsNumber(value, -1e6, 1e6); }
bool IsText(const Json& value) { return value.is_string() && !value.get_ref<const std::string&>().empty(); }

bool IsListOf(const Json& value, bool (*accepts)(const Json&)) {
  return value.is_array() && std::ranges::all_of(value.get_ref<const Json::array_t&>(), accepts);
}

// The chat template checks the content's own form.
bool IsMessage(const Json& message) {
  return message.contains("role") && message["role"].is_string() &&
         (message.contains("content") || (message.contains("tool_calls") && !message["tool_calls"].is_null()));
}

bool IsResponseFormat(const Json& format) {
  if (!format.contains("type")) return false;
  if (format["type"] != "json_schema") {
    return format.size() == 1 && (format["type"] == "text" || format["type"] == "json_object");
  }
  const Json::json_pointer schema("/json_schema/schema");
  return format.size() == 2 && format.contains(schema) && format[schema].is_object();
}

bool IsLogitBias(const Json& biases) {
  return biases.is_object() && std::ranges::all_of(biases.get_ref<const Json::object_t&>(), [](const auto& entry) {
           const int32_t token = ParseWhole<int32_t>(entry.first).value_or(-1);
           return token >= 0 && std::to_string(token) == entry.first && IsNumber(entry.second, -100, 100);
         });
}

bool IsFunction(const Json& tool) {
  const Json::json_pointer name("/function/name");
  return tool.contains("type") && tool["type"] == "function" && tool.contains(name) && tool[name].is_string() &&
         IsWord(tool[name].get<std::string>(), "_-.") &&
         tool["function"].value("parameters", Json::object()).is_object();
}

bool IsEffort(const Json& level) {
  return std::ranges::any_of(std::array{"none", "minimal", "low", "medium", "high", "xhigh", "max"},
                             [&](const char* known) { return level == known; });
}

// Clients send -1 for no seed, and any 64 bits for one.
Json SeedFromOpenAi(Json seed) {
  if (!seed.is_number_integer() || IsInteger(seed, 0, kSeedLimit - 1)) return seed;
  if (!seed.is_number_unsigned() && seed == -1) return nullptr;
  return MixBits(seed.get<uint64_t>()) % kSeedLimit;
}

template <typename T>
Json Unless(const T& value, const T& neutral = {}) {
  return value == neutral ? Json() : Save(value);
}

Json ImageDigests(const Request& request) {
  Json digests;
  for (const ImageSpan& span : request.tiles.spans) digests.push_back(span.digest);
  return digests;
}

Json BiasList(const Request& request) {
  Json biases;
  for (const auto [token, bias] : request.biases) biases.push_back(fmt::format("{}:{}", token, bias));
  return biases;
}

Json ThinkingLimits(const Request& request) {
  return request.thinking_budget ? Json::array({*request.thinking_budget, request.answer_tokens.value_or(0)}) : Json();
}

Json ConstraintDigest(const Request& request) {
  return request.constraint == nullptr ? Json() : Json::array({request.constraint->digest(), request.may_think_first});
}

constexpr std::string_view kTrueOrFalse = "true or false";
constexpr std::string_view kTokenIds = "a list of token ids, which are integers from 0";

// Stored request hashes depend on the keys, the outcomes and their order.
constexpr auto kSettings = std::to_array<RequestSetting>({
    {.key = "prompt", .field = kField<&RequestFields::prompt>, .expected = "a string", .accepts = IsString},
    {.key = "messages",
     .field = kField<&RequestFields::messages>,
     .expected = "a list of objects, each with a role and content",
     .accepts = [](const Json& value) { return IsListOf(value, IsMessage) && !value.empty(); }},
    {.key = "prompt_token_ids",
     .field = kField<&RequestFields::prompt_token_ids>,
     .expected = kTokenIds,
     .accepts = [](const Json& value) { return IsListOf(value, IsTokenId); },
     .outcome = [](const Request& request) { return Unless(request.prompt); }},
    {.key = "system",
     .field = kField<&RequestFields::system>,
     .expected = "a string",
     .accepts = IsString,
     .flag = {kPrompt, "--system", kText, "TEXT", "The system message"}},
    {.key = "images",
     .field = kField<&RequestFields::images>,
     .expected = "a list of at most 65536 file paths or data: URLs",
     .accepts = [](const Json& value) { return value.size() <= kMaxListedImages && IsListOf(value, IsString); },
     .outcome = ImageDigests,
     .flag = {kPrompt, "--image", kTextList, "FILE", "A JPEG, PNG or WebP image, put before the prompt; repeatable"}},
    {.key = "raw",
     .field = kField<&RequestFields::raw>,
     .expected = kTrueOrFalse,
     .accepts = IsBool,
     .outcome = [](const Request& request) { return Unless(request.continues_text); },
     .flag = {kPrompt, "--raw", kSwitch, "", "Continue the prompt as it is, with no chat template"}},
    {.key = "allow_special",
     .field = kField<&RequestFields::allow_special>,
     .expected = kTrueOrFalse,
     .accepts = IsBool,
     .outcome = [](const Request& request) { return Unless(request.keeps_special); },
     .flag = {kPrompt, "--allow-special", kSwitch, "", "Let control tokens in messages count as such, not as text"}},
    {.key = "continue_final_message",
     .field = kField<&RequestFields::continue_final_message>,
     .expected = kTrueOrFalse,
     .accepts = IsBool,
     .outcome = [](const Request& request) { return Unless(request.continues_message); }},
    {.key = "template_args",
     .field = kField<&RequestFields::template_args>,
     .expected = "an object",
     .accepts = IsObject,
     .flag = {kPrompt, "--template-arg", kAssignments, "KEY=JSON", "A variable for the chat template; repeatable"},
     .openai_key = "chat_template_kwargs"},
    {.key = "tools",
     .field = kField<&RequestFields::tools>,
     .expected = R"(a list of {"type": "function", "function": {"name": …, "parameters": {…}}})",
     .accepts = [](const Json& value) { return IsListOf(value, IsFunction); },
     .outcome =
         [](const Request& request) { return request.tool_use ? Json(request.tool_use->takes_one_call) : Json(); },
     .flag = {kPrompt, "--tools", kJsonFile, "FILE", "Functions that the model may call, in OpenAI's shape"},
     .holds_schema = true},
    {.key = "tool_choice",
     .field = kField<&RequestFields::tool_choice>,
     .expected = R"(auto, none, required or {"type": "function", "function": {"name": …}})",
     .accepts =
         [](const Json& value) {
           return value == "auto" || value == "none" || value == "required" || IsFunction(value);
         },
     .flag = {kPrompt, "--tool-choice", kText, "auto|none|required", "Whether the model may or must call a tool"}},
    {.key = "parallel_tool_calls",
     .field = kField<&RequestFields::parallel_tool_calls>,
     .expected = kTrueOrFalse,
     .accepts = IsBool},
    {.key = "think",
     .field = kField<&RequestFields::think>,
     .expected = "on or off",
     .accepts = [](const Json& value) { return value.is_boolean() || value == "on" || value == "off"; },
     .flag = {kPrompt, "--think", kText, "on|off", "Set the chat template's switch for thinking"}},
    {.key = "reasoning_effort",
     .field = kField<&RequestFields::reasoning_effort>,
     .expected = "a level that the model knows, such as low, medium or high",
     .accepts = IsEffort,
     .flag = {kPrompt, "--reasoning-effort", kText, "LEVEL", "Set the chat template's level of thinking"}},
    {.key = "date",
     .field = kField<&RequestFields::date>,
     .expected = "YYYY-MM-DD or \"today\"",
     .accepts = [](const Json& value) { return value.is_string() && ParseDate(value); },
     .flag = {kPrompt, "--date", kText, "YYYY-MM-DD|today",
              "The date that templates see (default: 2025-01-01; today in chat)"}},
    {.key = "continuation",
     .field = kField<&RequestFields::continuation>,
     .expected = "a string that is not empty",
     .accepts = IsText,
     .outcome = [](const Request& request) { return Unless(request.continuation); }},
    // Those from here on are about the answer.
    {.key = "max_tokens",
     .field = kField<&RequestFields::max_tokens>,
     .expected = "an integer from 1 to 2147483647",
     .accepts = [](const Json& value) { return IsInteger(value, 1, kMaxInt); },
     .outcome = [](const Request& request) { return Unless(request.max_tokens); },
     .flag = {kAnswer, "--max-tokens", kNumber, "N", "The longest answer (default: until the context is full)", "-n"},
     .openai_key = "max_completion_tokens"},
    {.key = "min_tokens",
     .field = kField<&RequestFields::min_tokens>,
     .expected = "an integer from 0 to 2147483647",
     .accepts = [](const Json& value) { return IsInteger(value, 0, kMaxInt); },
     .outcome = [](const Request& request) { return Unless(request.min_tokens); },
     .flag = {kAnswer, "--min-tokens", kNumber, "N", "Let no end token or stop end the answer before N tokens"}},
    {.key = "thinking_budget",
     .field = kField<&RequestFields::thinking_budget>,
     .expected = "an integer from 0 to 2147483647",
     .accepts = [](const Json& value) { return IsInteger(value, 0, kMaxInt); },
     .outcome = ThinkingLimits,
     .flag = {kAnswer, "--thinking-budget", kNumber, "N",
              "Close the thinking after N tokens, and let the model answer"}},
    {.key = "temperature",
     .field = kField<&RequestFields::temperature>,
     .expected = "0, or a number from 1e-6 to 1e6",
     .accepts = [](const Json& value) { return IsNumber(value, 0, 0) || IsNumber(value, 1e-6, 1e6); },
     .outcome = [](const Request& request) { return Unless(request.sampling.temperature); },
     .flag = {kAnswer, "--temperature", kNumber, "T", "0 is greedy; higher is more varied"}},
    {.key = "top_k",
     .field = kField<&RequestFields::top_k>,
     .expected = "an integer from 1 to 2147483647, or 0 or -1 for all",
     .accepts = [](const Json& value) { return IsInteger(value, -1, kMaxInt); },
     .outcome = [](const Request& request) { return Unless(request.sampling.top_k); },
     .flag = {kAnswer, "--top-k", kNumber, "K", "Sample from the K likeliest tokens; 0 keeps all"}},
    {.key = "top_p",
     .field = kField<&RequestFields::top_p>,
     .expected = "a number above 0 and at most 1",
     .accepts = [](const Json& value) { return IsNumber(value, kLeastTopP, 1); },
     .outcome = [](const Request& request) { return Unless(request.sampling.top_p, 1.0F); },
     .flag = {kAnswer, "--top-p", kNumber, "P",
              "Sample from the likeliest tokens that hold this share of the probability"},
     .from_openai = [](Json value) { return IsNumber(value, 0, kLeastTopP) ? Json(kLeastTopP) : std::move(value); }},
    {.key = "min_p",
     .field = kField<&RequestFields::min_p>,
     .expected = "a number from 0 to 1",
     .accepts = [](const Json& value) { return IsNumber(value, 0, 1); },
     .outcome = [](const Request& request) { return Unless(request.sampling.min_p); },
     .flag = {kAnswer, "--min-p", kNumber, "P", "Sample from tokens at least P times as likely as the likeliest"}},
    {.key = "repetition_penalty",
     .field = kField<&RequestFields::repetition_penalty>,
     .expected = "a number from 1e-6 to 1e6",
     .accepts = [](const Json& value) { return IsNumber(value, 1e-6, 1e6); },
     .outcome = [](const Request& request) { return Unless(request.sampling.repetition_penalty, 1.0F); },
     .flag = {kAnswer, "--repetition-penalty", kNumber, "R", "Above 1, discourages tokens of prompt and answer"}},
    {.key = "presence_penalty",
     .field = kField<&RequestFields::presence_penalty>,
     .expected = "a number from -1e6 to 1e6",
     .accepts = IsPenalty,
     .outcome = [](const Request& request) { return Unless(request.sampling.presence_penalty); },
     .flag = {kAnswer, "--presence-penalty", kNumber, "X", "Lowers the logit of each token in the answer by X"}},
    {.key = "frequency_penalty",
     .field = kField<&RequestFields::frequency_penalty>,
     .expected = "a number from -1e6 to 1e6",
     .accepts = IsPenalty,
     .outcome = [](const Request& request) { return Unless(request.sampling.frequency_penalty); },
     .flag = {kAnswer, "--frequency-penalty", kNumber, "X", "Lowers it by X for each time it has appeared"}},
    {.key = "logit_bias",
     .field = kField<&RequestFields::logit_bias>,
     .expected = R"(an object of token ids and numbers from -100 to 100, such as {"42": -100})",
     .accepts = IsLogitBias,
     .outcome = BiasList},
    {.key = "seed",
     .field = kField<&RequestFields::seed>,
     .expected = "an integer from 0 to 2^53 - 1, or \"random\"",
     .accepts = [](const Json& value) { return value == "random" || IsInteger(value, 0, kSeedLimit - 1); },
     .outcome = [](const Request& request) { return Unless(request.seed); },
     .flag = {kAnswer, "--seed", kNumber, "N|random",
              "The same seed gives the same answer (default: 0; random in chat)"},
     .from_openai = SeedFromOpenAi},
    {.key = "n",
     .field = kField<&RequestFields::samples>,
     .expected = "an integer from 1 to 65536",
     .accepts = [](const Json& value) { return IsInteger(value, 1, kMaxSamples); }},
    {.key = "stop",
     .field = kField<&RequestFields::stop>,
     .expected = "strings that are not empty",
     .accepts = [](const Json& value) { return IsText(value) || IsListOf(value, IsText); },
     .outcome = [](const Request& request) { return Unless(request.stop); },
     .flag = {kAnswer, "--stop", kTextList, "TEXT", "End the answer before this text; repeatable"}},
    {.key = "stop_token_ids",
     .field = kField<&RequestFields::stop_token_ids>,
     .expected = kTokenIds,
     .accepts = [](const Json& value) { return IsListOf(value, IsTokenId); },
     .outcome = [](const Request& request) { return Unless(request.stop_tokens); }},
    {.key = "ignore_eos",
     .field = kField<&RequestFields::ignore_eos>,
     .expected = kTrueOrFalse,
     .accepts = IsBool,
     .outcome = [](const Request& request) { return Unless(request.ignore_eos); },
     .flag = {kAnswer, "--ignore-eos", kSwitch, "", "Go on past end-of-text tokens"}},
    {.key = "logprobs",
     .field = kField<&RequestFields::logprobs>,
     .expected = "an integer from 0 to 20",
     .accepts = [](const Json& value) { return IsInteger(value, 0, kMaxTopLogprobs); },
     .outcome = [](const Request& request) { return Unless(request.logprobs, -1); },
     .flag = {kAnswer, "--logprobs", kNumber, "K",
              "Add log-probabilities to JSON results, with the K likeliest tokens'"}},
    {.key = "schema",
     .field = kField<&RequestFields::schema>,
     .expected = "a JSON Schema, which is an object",
     .accepts = IsObject,
     .outcome = ConstraintDigest,  // For the next three as well.
     .flag = {kAnswer, "--schema", kJsonFile, "FILE", "Answer with JSON that is valid against this JSON Schema"},
     .holds_schema = true},
    {.key = "choices",
     .field = kField<&RequestFields::choices>,
     .expected = "a list of one or more strings that are not empty",
     .accepts = [](const Json& value) { return IsListOf(value, IsText) && !value.empty(); },
     .flag = {kAnswer, "--choice", kTextList, "TEXT", "Answer with exactly one of these texts; repeatable"}},
    {.key = "regex",
     .field = kField<&RequestFields::regex>,
     .expected = "a regular expression",
     .accepts = IsText,
     .flag = {kAnswer, "--regex", kText, "PATTERN",
              "Answer with a text that this regular expression matches as a whole"}},
    {.key = "response_format",
     .field = kField<&RequestFields::response_format>,
     .expected = R"({"type": "text"}, the type json_object, or the type json_schema with json_schema.schema)",
     .accepts = IsResponseFormat,
     .holds_schema = true},
});

}  // namespace

bool RequestSetting::shapes_answer() const {
  return this >= FindSetting("max_tokens") && key != "seed" && key != "logprobs";
}

void RequestSetting::Check(const Json& value, std::string_view name) const {
  if (!accepts(value)) throw InputError(fmt::format("{} is {}; expected {}", name, AbridgeJson(value), expected));
}

void RequestSetting::Set(Json value, std::string_view name, RequestFields& fields) const {
  Check(value, name);
  field.load(std::move(value), fields);
}

void RequestSetting::Read(const JsonMember& member, bool is_openai, RequestFields& fields) const {
  Json value;
  try {
    // A schema's bounds are doubles, and it has no use for NaN.
    value = ParseJson(member.value.text(), {.non_finite = !holds_schema, .exact_integers = !holds_schema});
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", member.key, error.what()));
  }
  if (is_openai && from_openai != nullptr) value = from_openai(std::move(value));
  if (value.is_null()) return;
  if (const Json earlier = field.save(fields); !earlier.is_null() && !openai_key.empty() && earlier != value) {
    throw InputError(fmt::format("{} and {} differ; remove one", key, openai_key));
  }
  Set(std::move(value), member.key, fields);
}

std::span<const RequestSetting> RequestSettings() { return kSettings; }

const RequestSetting* FindSetting(std::string_view key) {
  const auto* setting = std::ranges::find(kSettings, key, &RequestSetting::key);
  return setting == kSettings.end() ? nullptr : setting;
}

const RequestSetting& SettingNamed(std::string_view key) {
  const RequestSetting* setting = FindSetting(key);
  Require(setting != nullptr, "the setting is in the table");
  return *setting;
}

void TakeSettings(JsonObject& object, RequestFields& fields, bool is_openai) {
  std::optional<InputError> first_fault;
  std::erase_if(object.members(), [&](const JsonMember& member) {
    const auto* setting = std::ranges::find_if(kSettings, [&](const RequestSetting& any) {
      return member.key == any.key || (is_openai && !member.key.empty() && member.key == any.openai_key);
    });
    try {
      if (setting != kSettings.end()) {
        setting->Read(member, is_openai, fields);
      } else if (const std::optional<std::string> fault = FaultAsOtherKey(member.key);
                 fault && !member.value.is_null()) {
        throw InputError(*fault);
      }
    } catch (const InputError& error) {
      if (!first_fault) first_fault = error;
    }
    return setting != kSettings.end();
  });
  if (first_fault) throw InputError(*first_fault);
}

JsonObject SettingsJson(const RequestFields& fields) {
  JsonObject object;
  for (const RequestSetting& setting : kSettings) {
    if (const Json value = setting.field.save(fields); !value.is_null()) object.Add(std::string(setting.key), value);
  }
  return object;
}

std::string RequestHash(const Request& request, std::string_view model_fingerprint) {
  // Stops compiling when either gains a member, which then needs an outcome unless the prompt decides it.
  [[maybe_unused]] const auto& [prompt, max_tokens, min_tokens, sampling, biases, seed, stop, stop_tokens, ignore_eos,
                                logprobs, continues_text, continues_message, is_past_thinking, keeps_special, tiles,
                                constraint, may_think_first, thinking_budget, has_own_budget, answer_tokens, tool_use,
                                continuation] = request;
  [[maybe_unused]] const auto& [temperature, top_k, top_p, min_p, repetition, presence, frequency] = sampling;
  std::string outcomes;
  for (const RequestSetting& setting : kSettings) {
    const Json outcome = setting.outcome != nullptr ? setting.outcome(request) : Json();
    if (!outcome.is_null()) outcomes += fmt::format("\n{} {}", setting.key, DumpJson(outcome));
  }
  return HexDigest(HashFunction::kSha256, {model_fingerprint, outcomes});
}

}  // namespace rote
