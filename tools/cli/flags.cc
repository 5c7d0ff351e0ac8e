#include "tools/cli/flags.h"

#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/constraint/constraint.h"
#include "engine/rows/encoding.h"
#include "model/support/ascii.h"
#include "tools/cli/log.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

using enum SettingFlag::Type;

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
                                  given.setting->flag.name, AbridgeJson(given.text)));
  };
  if (equals == 0 || equals == std::string::npos) throw malformed();
  try {
    object[given.text.substr(0, equals)] = ParseJson(given.text.substr(equals + 1), {.exact_integers = true});
  } catch (const InputError&) {
    throw malformed();
  }
}

Json ReadJsonFile(const GivenFlag& given) {
  try {
    constexpr size_t kMaxItems = 1 << 19;  // More than the largest schema can have.
    return ParseJson(ReadTextInput(given.text), {.max_items = kMaxItems});
  } catch (const InputError& error) {
    const bool is_inline = given.text.starts_with('{');
    throw InputError(fmt::format("{} {}: {}", given.setting->flag.name, AbridgeJson(given.text),
                                 is_inline ? "expected a file's name; save the JSON in a file" : error.what()));
  }
}

void AddValue(const GivenFlag& given, Json& value) {
  switch (given.setting->flag.type) {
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
}

// So that a fault shows before the model loads, and not in every row.
void CheckConstraint(const RequestFields& defaults) {
  if (defaults.schema && defaults.choices) throw InputError("--schema and --choice exclude each other; remove one");
  if (defaults.regex && (defaults.schema || defaults.choices)) {
    throw InputError("--regex excludes --schema and --choice; remove one");
  }
  const Json* source = defaults.constraint();
  if (source == nullptr) return;
  if (defaults.stop) throw InputError("--stop could cut a constrained answer short; remove it");
  CheckBesideConstraint(defaults);
  const Constraint compiled(*source);
}

}  // namespace

RequestFields RequestDefaults(std::span<const GivenFlag> flags) {
  std::map<const RequestSetting*, Json> values;
  for (const GivenFlag& given : flags) {
    const SettingFlag& flag = given.setting->flag;
    if (flag.type != kJsonFile) CheckUtf8(given.text, flag.name);
    AddValue(given, values[given.setting]);
    given.setting->Check(values[given.setting], flag.name);
  }
  RequestFields defaults;
  for (auto& [setting, value] : values) setting->Set(std::move(value), setting->flag.name, defaults);
  CheckConstraint(defaults);
  return defaults;
}

void DrawSeed(RequestFields& defaults) {
  if (!defaults.seed || !defaults.seed->is_random) return;
  defaults.seed = Seed{RandomSeed()};
  Log(LogLevel::kInfo, fmt::format("seed {}", defaults.seed->value));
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
