#include "engine/request/fields.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <random>

#include "engine/request/settings.h"
#include "model/support/ascii.h"

namespace rote {

const Json* RequestFields::constraint() const {
  static const Json kAnyObject = {{"type", "object"}};
  if (schema) return schema.get();
  if (choices) return choices.get();
  if (regex) return regex.get();
  if (!response_format || (*response_format)["type"] == "text") return nullptr;
  return (*response_format)["type"] == "json_object" ? &kAnyObject : &(*response_format)["json_schema"]["schema"];
}

bool RequestFields::offers_tools() const {
  return tools && !tools->empty() && (!tool_choice || *tool_choice != "none");
}

bool RequestFields::requires_call() const { return tool_choice && *tool_choice != "none" && *tool_choice != "auto"; }

RequestFields WithDefaults(RequestFields own, const RequestFields& defaults) {
  const auto count = [](const auto&... fields) { return (int{static_cast<bool>(fields)} + ...); };
  const int constraints = count(own.schema, own.choices, own.regex, own.response_format);
  if (constraints > 1) throw InputError("a request takes only one of schema, choices, regex and response_format");
  if (count(own.prompt, own.messages, own.prompt_token_ids) != 1) {
    throw InputError("a request needs exactly one of prompt, messages and prompt_token_ids");
  }
  const std::string first_role = own.messages ? AsciiLowerCase((*own.messages)[0]["role"].get<std::string>()) : "";
  if (first_role == "system" && own.system) {
    throw InputError("the request has both system and a system message; remove one");
  }

  if (own.continuation) {
    for (const RequestSetting& setting : RequestSettings()) {
      if (!setting.shapes_answer() || setting.field.save(own).is_null()) continue;
      throw InputError(
          fmt::format("a request with continuation generates nothing, so it cannot take {}; remove one", setting.key));
    }
  }

  own.has_usual_length = defaults.has_usual_length && !own.max_tokens;
  RequestFields inherited = defaults;
  if (constraints == 1) inherited.schema = inherited.choices = inherited.regex = inherited.response_format = nullptr;
  if (first_role == "system" || first_role == "developer") inherited.system.reset();
  for (const RequestSetting& setting : RequestSettings()) {
    if (!own.continuation || !setting.shapes_answer()) setting.field.inherit(inherited, own);
  }
  if (own.logprobs == -1) own.logprobs.reset();
  if (own.requires_call() && !own.offers_tools()) {
    throw InputError("tool_choice asks for a call, but there are no tools");
  }
  CheckBesideConstraint(own);
  return own;
}

void CheckBesideConstraint(const RequestFields& fields) {
  if (fields.constraint() == nullptr) return;
  const auto refuse_if = [](bool is_set, std::string_view fault) {
    if (is_set) throw InputError(fmt::format("{}; remove it, or the schema or choices", fault));
  };
  refuse_if(fields.stop && !fields.stop->empty(), "stop could cut a constrained answer short");
  refuse_if(fields.stop_token_ids && !fields.stop_token_ids->empty(),
            "stop_token_ids could cut a constrained answer short");
  refuse_if(fields.offers_tools(), "a constrained answer could call none of the tools");
  refuse_if(fields.min_tokens > 0, "min_tokens cannot make a constrained answer longer");
  refuse_if(fields.continue_final_message == true, "with continue_final_message a constraint would miss the start");
}

uint64_t RandomSeed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, kSeedLimit - 1)(device);
}

}  // namespace rote
