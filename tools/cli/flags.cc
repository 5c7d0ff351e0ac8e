#include "tools/cli/flags.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "engine/request_fields.h"
#include "engine/request_json.h"
#include "model/formats/ascii.h"
#include "tools/cli/log.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

using enum RequestFlag::Type;

constexpr auto kPromptFlags = std::to_array<RequestFlag>({
    {"--system", "system", kText, "TEXT", "The system message"},
    {"--image", "images", kTextList, "FILE", "A JPEG, PNG or WebP image, put before the prompt; repeatable"},
    {"--raw", "raw", kSwitch, "", "Continue the prompt as it is, with no chat template"},
    {"--allow-special", "allow_special", kSwitch, "", "Let control tokens in messages count as such, not as text"},
    {"--template-arg", "template_args", kAssignments, "KEY=JSON", "A variable for the chat template; repeatable"},
    {"--date", "date", kText, "YYYY-MM-DD|today", "The date that templates see (default: 2025-01-01; today in chat)"},
});

constexpr auto kGenerationFlags = std::to_array<RequestFlag>({
    {"--max-tokens", "max_tokens", kNumber, "N", "The longest answer (default: until the context is full)", "-n"},
    {"--temperature", "temperature", kNumber, "T", "0 is greedy; higher is more varied"},
    {"--top-k", "top_k", kNumber, "K", "Sample from the K likeliest tokens; 0 keeps all"},
    {"--top-p", "top_p", kNumber, "P", "Sample from the likeliest tokens that hold this share of the probability"},
    {"--min-p", "min_p", kNumber, "P", "Sample from tokens at least P times as likely as the likeliest"},
    {"--repetition-penalty", "repetition_penalty", kNumber, "R", "Above 1, discourages tokens of prompt and answer"},
    {"--presence-penalty", "presence_penalty", kNumber, "X", "Lowers the logit of each token in the answer by X"},
    {"--frequency-penalty", "frequency_penalty", kNumber, "X", "Lowers it by X for each time it has appeared"},
    {"--seed", "seed", kNumber, "N|random", "The same seed gives the same answer (default: 0; random in chat)"},
    {"--stop", "stop", kTextList, "TEXT", "End the answer before this text; repeatable"},
    {"--ignore-eos", "ignore_eos", kSwitch, "", "Go on past end-of-text tokens"},
    {"--logprobs", "logprobs", kNumber, "K", "Add log-probabilities to JSON results, with the K likeliest tokens'"},
    {"--schema", "schema", kJsonFile, "FILE", "Answer with JSON that is valid against this JSON Schema"},
    {"--choice", "choices", kTextList, "TEXT", "Answer with exactly one of these texts; repeatable"},
});

// What is no number stays text, which the field's own check then takes or refuses.
Json NumberOrText(const std::string& text) {
  if (const auto integer = ParseWhole<int64_t>(text)) return *integer;
  if (const auto number = ParseWhole<double>(text); number && std::isfinite(*number)) return *number;
  return text;
}

void Assign(const GivenFlag& given, Json& object) {
  const size_t equals = given.text.find('=');
  const auto malformed = [&] {
    return InputError(fmt::format(R"({} is {}; expected KEY=JSON, such as enable_thinking=false or 'name="Ada"')",
                                  given.flag->name, AbridgeJson(given.text)));
  };
  if (equals == 0 || equals == std::string::npos) throw malformed();
  try {
    object[given.text.substr(0, equals)] = ParseJson(given.text.substr(equals + 1));
  } catch (const InputError&) {
    throw malformed();
  }
}

Json ReadJsonFile(const GivenFlag& given) {
  try {
    constexpr size_t kMaxItems = 1 << 19;  // More than the largest schema can have.
    return ParseJson(ReadTextInput(given.text), kMaxItems);
  } catch (const InputError& error) {
    const bool is_inline = given.text.starts_with('{');
    throw InputError(fmt::format("{} {}: {}", given.flag->name, AbridgeJson(given.text),
                                 is_inline ? "expected a file's name; save the JSON in a file" : error.what()));
  }
}

// So that a fault shows before the model loads, and not in every row.
void CheckConstraint(const Json& defaults) {
  if (defaults.contains("schema") && defaults.contains("choices")) {
    throw InputError("--schema and --choice exclude each other; remove one");
  }
  if (const Json* source = ConstraintOf(defaults)) {
    if (defaults.contains("stop")) throw InputError("--stop could cut a constrained answer short; remove it");
    const Constraint compiled(*source);
  }
}

}  // namespace

std::span<const RequestFlag> PromptFlags() { return kPromptFlags; }
std::span<const RequestFlag> GenerationFlags() { return kGenerationFlags; }

Json RequestDefaults(std::span<const GivenFlag> flags) {
  Json defaults = Json::object();
  for (const GivenFlag& given : flags) {
    Json& value = defaults[std::string(given.flag->key)];
    switch (given.flag->type) {
      case kSwitch:
        value = true;
        break;
      case kNumber:
        value = NumberOrText(given.text);
        break;
      case kText:
        value = given.text;
        break;
      case kTextList:
        value.push_back(given.text);
        break;
      case kAssignments:
        Assign(given, value);
        break;
      case kJsonFile:
        value = ReadJsonFile(given);
        break;
    }
    CheckField(given.flag->key, value, given.flag->name);
  }
  CheckConstraint(defaults);
  return defaults;
}

void DrawSeed(Json& defaults) {
  if (defaults.value("seed", Json()) != "random") return;
  const uint64_t seed = RandomSeed();
  defaults["seed"] = seed;
  Log(LogLevel::kInfo, fmt::format("seed {}", seed));
}

int ParseInteger(std::string_view text, int min, int max, std::string_view flag) {
  const std::optional<int> number = ParseWhole<int>(text);
  if (number && *number >= min && *number <= max) return *number;
  throw InputError(fmt::format("{} is {}; expected an integer from {} to {}", flag, AbridgeJson(text), min, max));
}

DeviceChoice ParseDevice(std::string_view text) {
  constexpr std::string_view kNumbered = "cuda:";
  if (text == "auto") return {DeviceChoice::Kind::kAuto};
  if (text == "cpu") return {DeviceChoice::Kind::kCpu};
  if (text == "cuda") return {DeviceChoice::Kind::kCuda};
  if (text.starts_with(kNumbered)) {
    if (const auto index = ParseWhole<uint16_t>(text.substr(kNumbered.size()))) {
      return {DeviceChoice::Kind::kCuda, *index};
    }
  }
  throw InputError(fmt::format("--device is {}; expected auto, cpu, cuda or cuda:N", AbridgeJson(text)));
}

std::vector<int32_t> ParseTokenIds(std::string_view text, std::string_view source) {
  text = Trimmed(text);
  if (text.starts_with('[') && text.ends_with(']')) text = Trimmed(text.substr(1, text.size() - 2));
  const std::string name = fmt::format("a token id in {}", source);
  std::vector<int32_t> tokens;
  while (!text.empty()) {
    const std::string_view id = text.substr(0, text.find_first_of(", \t\r\n"));
    tokens.push_back(ParseInteger(id, 0, std::numeric_limits<int32_t>::max(), name));
    text = Trimmed(text.substr(id.size()));
    if (text.starts_with(',')) text = Trimmed(text.substr(1));
  }
  return tokens;
}

}  // namespace rote
