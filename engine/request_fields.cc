#include "engine/request_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <ctime>
#include <limits>
#include <nlohmann/json.hpp>

#include "engine/text_input.h"
#include "kernels/error.h"
#include "kernels/sampling.h"

namespace rote {
namespace {

constexpr double kMaxInt = std::numeric_limits<int32_t>::max();
constexpr size_t kMaxListedImages = 1 << 16;

// False for NaN.
bool IsNumber(const Json& value, double min, double max) {
  return value.is_number() && value.get<double>() >= min && value.get<double>() <= max;
}

// Tables with gaps save their integers as 5.0.
bool IsInteger(const Json& value, double min, double max) {
  return IsNumber(value, min, max) && value.get<double>() == std::trunc(value.get<double>());
}

bool IsAnything(const Json& /*value*/) { return true; }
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
  const auto has = [&](const char* key) { return message.contains(key) && !message[key].is_null(); };
  return has("role") && message["role"].is_string() && (has("content") || has("tool_calls"));
}

bool IsResponseFormat(const Json& format) {
  if (!format.contains("type")) return false;
  if (format["type"] != "json_schema") {
    return format.size() == 1 && (format["type"] == "text" || format["type"] == "json_object");
  }
  const Json::json_pointer schema("/json_schema/schema");
  return format.size() == 2 && format.contains(schema) && format[schema].is_object();
}

struct Field {
  std::string_view key;
  std::string_view expected;
  bool (*accepts)(const Json& value);
};

constexpr auto kFields = std::to_array<Field>({
    {"id", "", IsAnything},
    {"metadata", "", IsAnything},
    {"prompt", "a string", IsString},
    {"messages", "a list of objects, each with a role and content",
     [](const Json& value) { return IsListOf(value, IsMessage) && !value.empty(); }},
    {"prompt_token_ids", "a list of token ids, which are integers from 0",
     [](const Json& value) { return IsListOf(value, IsTokenId); }},
    {"images", "a list of at most 65536 file paths or data: URLs",
     [](const Json& value) { return value.size() <= kMaxListedImages && IsListOf(value, IsString); }},
    {"max_tokens", "an integer from 1 to 2147483647", [](const Json& value) { return IsInteger(value, 1, kMaxInt); }},
    {"temperature", "0, or a number from 1e-6 to 1e6",
     [](const Json& value) { return IsNumber(value, 0, 0) || IsNumber(value, 1e-6, 1e6); }},
    {"top_k", "an integer from 1 to 2147483647, or 0 or -1 for all",
     [](const Json& value) { return IsInteger(value, -1, kMaxInt); }},
    {"top_p", "a number above 0 and at most 1", [](const Json& value) { return IsNumber(value, 1e-30, 1); }},
    {"min_p", "a number from 0 to 1", [](const Json& value) { return IsNumber(value, 0, 1); }},
    {"repetition_penalty", "a number from 1e-6 to 1e6", [](const Json& value) { return IsNumber(value, 1e-6, 1e6); }},
    {"presence_penalty", "a number from -1e6 to 1e6", IsPenalty},
    {"frequency_penalty", "a number from -1e6 to 1e6", IsPenalty},
    {"seed", "an integer from 0 to 2^53 - 1, or \"random\"",
     [](const Json& value) { return value == "random" || IsInteger(value, 0, kSeedLimit - 1); }},
    {"stop", "strings that are not empty", [](const Json& value) { return IsText(value) || IsListOf(value, IsText); }},
    {"ignore_eos", "true or false", IsBool},
    {"logprobs", "an integer from 0 to 20", [](const Json& value) { return IsInteger(value, 0, kMaxTopLogprobs); }},
    {"system", "a string", IsString},
    {"raw", "true or false", IsBool},
    {"allow_special", "true or false", IsBool},
    {"template_args", "an object", IsObject},
    {"date", "YYYY-MM-DD or \"today\"",
     [](const Json& value) { return value.is_string() && ParseDate(value.get_ref<const std::string&>()); }},
    {"schema", "a JSON Schema, which is an object", IsObject},
    {"choices", "a list of one or more strings that are not empty",
     [](const Json& value) { return IsListOf(value, IsText) && !value.empty(); }},
    {"response_format", R"({"type": "text"}, the type json_object, or the type json_schema with json_schema.schema)",
     IsResponseFormat},
});

constexpr std::array kConstraintKeys = {"schema", "choices", "response_format"};

struct LackingSetting {
  std::string_view key;
  std::string_view advice = "remove it";
};

// What a caller would expect to change the answer.
constexpr auto kLackingSettings = std::to_array<LackingSetting>({
    {"add_generation_prompt", "put it in template_args"},
    {"audio"},
    {"best_of"},
    {"chat_template_kwargs", "use template_args"},
    {"choice", "use choices, which is a list"},
    {"echo"},
    {"enable_thinking", "put it in template_args"},
    {"function_call"},
    {"functions"},
    {"guided_choice", "use choices"},
    {"guided_grammar"},
    {"guided_json", "use schema"},
    {"guided_regex"},
    {"image", "use images, which is a list"},
    {"json_schema", "use schema"},
    {"logit_bias"},
    {"max_completion_tokens", "use max_tokens"},
    {"max_new_tokens", "use max_tokens"},
    {"modalities"},
    {"n"},
    {"parallel_tool_calls"},
    {"prediction"},
    {"quantize"},
    {"reasoning_effort"},
    {"structured_outputs", "use schema or choices"},
    {"suffix"},
    {"tool_choice"},
    {"tools", "put it in template_args"},
    {"top_logprobs", "use logprobs"},
    {"verbosity"},
    {"web_search_options"},
});

const Field* FindField(std::string_view key) {
  const auto* field = std::ranges::find(kFields, key, &Field::key);
  return field == kFields.end() ? nullptr : field;
}

std::string WithoutCaseOrSeparators(std::string_view key) {
  std::string letters;
  for (const unsigned char c : key) {
    if (c != '_' && c != '-' && c != ' ') letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

// One letter added, dropped or changed, or two neighbours swapped.
bool IsOneEditApart(std::string_view a, std::string_view b) {
  const auto [a_differs, b_differs] = std::ranges::mismatch(a, b);
  a = {a_differs, a.end()};
  b = {b_differs, b.end()};
  if (a.empty() || b.empty()) return a.size() + b.size() == 1;
  if (a.substr(1) == b || a == b.substr(1) || a.substr(1) == b.substr(1)) return true;
  return a.size() > 1 && b.size() > 1 && a[0] == b[1] && a[1] == b[0] && a.substr(2) == b.substr(2);
}

void RefuseIfMeantAsSetting(const std::string& key) {
  const auto* lacking = std::ranges::find(kLackingSettings, key, &LackingSetting::key);
  if (lacking != kLackingSettings.end()) {
    throw InputError(fmt::format("rote does not support the setting {}; {}", key, lacking->advice));
  }
  // Short names are one edit from ordinary words: "step", "data", "row", "topic".
  constexpr size_t kShortestWithTypos = 6;
  const std::string given = WithoutCaseOrSeparators(key);
  for (const Field& field : kFields) {
    const std::string known = WithoutCaseOrSeparators(field.key);
    if (given == known || (known.size() >= kShortestWithTypos && IsOneEditApart(given, known))) {
      throw InputError(fmt::format("unknown key {}; did you mean {}?", AbridgeJson(key), field.key));
    }
  }
}

// Parsed JSON is UTF-8 already, but flags and typed lines need not be.
void CheckStrings(const Json& value, std::string_view name) {
  if (value.is_string()) CheckUtf8(value.get_ref<const std::string&>(), name);
  if (!value.is_structured()) return;
  for (const Json& element : value) CheckStrings(element, name);
}

}  // namespace

void CheckField(std::string_view key, const Json& value, std::string_view name) {
  const Field* field = FindField(key);
  Require(field != nullptr, "the field is a known one");
  CheckStrings(value, name);
  if (field->accepts(value)) return;
  throw InputError(fmt::format("{} is {}; expected {}", name, AbridgeJson(value), field->expected));
}

Json CheckedFields(const Json& request, const Json& defaults) {
  if (!request.is_object()) {
    throw InputError(fmt::format("the request is {}; expected an object", AbridgeJson(request)));
  }
  Json fields = defaults;
  MakeRoom(fields, request.size());
  const auto own_constraints = std::ranges::count_if(
      kConstraintKeys, [&](const char* key) { return request.contains(key) && !request[key].is_null(); });
  if (own_constraints > 1) throw InputError("a request takes only one of schema, choices and response_format");
  if (own_constraints == 1) {
    for (const char* key : kConstraintKeys) fields.erase(key);
  }
  for (const auto& [key, value] : request.items()) {
    if (value.is_null()) continue;
    if (FindField(key) == nullptr) {
      RefuseIfMeantAsSetting(key);
      continue;
    }
    if (key == "metadata") continue;  // It may be large, and decides nothing.
    CheckField(key, value, key);
    fields[key] = value;
  }
  if (fields.count("prompt") + fields.count("messages") + fields.count("prompt_token_ids") != 1) {
    throw InputError("a request needs exactly one of prompt, messages and prompt_token_ids");
  }
  if (fields.contains("messages") && fields["messages"][0]["role"] == "system") {
    if (request.contains("system") && !request["system"].is_null()) {
      throw InputError("the request has both system and a system message; remove one");
    }
    fields.erase("system");
  }
  if (ConstraintOf(fields) != nullptr && !fields.value("stop", Json()).empty()) {
    throw InputError("stop could cut a constrained answer short; remove it, or the schema or choices");
  }
  return fields;
}

const Json* ConstraintOf(const Json& fields) {
  static const Json kAnyObject = {{"type", "object"}};
  if (fields.contains("schema")) return &fields["schema"];
  if (fields.contains("choices")) return &fields["choices"];
  if (!fields.contains("response_format")) return nullptr;
  const Json& format = fields["response_format"];
  if (format["type"] == "text") return nullptr;
  return format["type"] == "json_object" ? &kAnyObject : &format["json_schema"]["schema"];
}

Json Take(Json& object, const char* key) {
  Json value = object.contains(key) ? std::move(object[key]) : Json();
  object.erase(key);
  return value;
}

std::vector<std::string> OtherKeys(const Json& request) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : request.items()) {
    if (FindField(key) == nullptr) keys.push_back(key);
  }
  return keys;
}

std::optional<std::chrono::year_month_day> ParseDate(std::string_view text) {
  std::tm parts = {};
  if (text == "today") {
    const std::time_t now = std::time(nullptr);
    localtime_r(&now, &parts);
  } else {
    const std::string terminated(text);
    const char* end = strptime(terminated.c_str(), "%Y-%m-%d", &parts);
    if (text.size() != std::string_view("YYYY-MM-DD").size() || end != terminated.c_str() + text.size()) return {};
  }
  const auto date = std::chrono::year(parts.tm_year + 1900) / (parts.tm_mon + 1) / parts.tm_mday;
  return date.ok() ? std::optional(date) : std::nullopt;
}

}  // namespace rote
