#include "engine/request/thinking_settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "model/support/ascii.h"

namespace rote {
namespace {

constexpr const char* kUsualSwitch = kThinkingSwitches[0];

// Whether the variable changes a prompt, or makes the template refuse it.
bool Heeds(const ChatTemplate& chat_template, const char* variable, const Json& value, const Json& other_value) {
  const auto render = [&](const Json& any) -> std::string {
    Json arguments = {{kUsualSwitch, true}};
    arguments[variable] = any;
    try {
      return chat_template.Render(Json::array({{{"role", "user"}, {"content", "?"}}}), arguments, {}).text;
    } catch (const InputError&) {
      return "";
    }
  };
  return render(value) != render(other_value);
}

void SetVariable(const char* variable, const Json& value, std::string_view setting, Json& arguments) {
  if (arguments.emplace(variable, Json(value)).first.value() == value) return;
  throw InputError(fmt::format("{} and the template argument {} differ; remove one", setting, variable));
}

bool ShapesThinking(const RequestFields& fields) { return fields.thinking_budget || fields.reasoning_effort; }

}  // namespace

Json TemplateArguments(const RequestFields& fields, const ChatTemplate& chat_template) {
  Json arguments = fields.template_args ? *fields.template_args : Json::object();
  if (fields.offers_tools()) SetVariable("tools", *fields.tools, "tools", arguments);
  if (fields.think) {
    const auto* variable = std::ranges::find_if(
        kThinkingSwitches, [&](const char* any) { return Heeds(chat_template, any, true, false); });
    if (variable == kThinkingSwitches.end()) {
      throw InputError("think is set, but the model's chat template has no switch for thinking; remove it");
    }
    SetVariable(*variable, fields.think->is_on, "think", arguments);
  }
  if (fields.reasoning_effort) {
    if (!Heeds(chat_template, "reasoning_effort", "low", "high")) {
      throw InputError("reasoning_effort is set, but the model's chat template has no levels of thinking; remove it");
    }
    SetVariable("reasoning_effort", *fields.reasoning_effort, "reasoning_effort", arguments);
  }
  if (ShapesThinking(fields)) arguments.emplace(kUsualSwitch, fields.reasoning_effort != "none");
  if (fields.constraint() != nullptr || fields.continuation || fields.requires_call()) {
    arguments.emplace(kUsualSwitch, false);
  }
  return arguments;
}

void CheckThinking(const RequestFields& fields, const Model& model) {
  if (fields.thinking_budget && !model.thinking) {
    throw InputError("thinking_budget is set, but the model has no marks for thinking that rote knows; remove it");
  }
  // Their template prints any word.
  if (const std::string level = fields.reasoning_effort.value_or("low");
      model.spec.thinking == ThinkingStyle::kChannels && level != "low" && level != "medium" && level != "high") {
    throw InputError(fmt::format("reasoning_effort is {}; this model knows low, medium and high", level));
  }
}

bool MayThinkFirst(const RequestFields& fields) {
  if (fields.think) return fields.think->is_on;
  const Json given = fields.template_args ? fields.template_args->value(kUsualSwitch, Json()) : Json();
  return given == true || (given.is_null() && ShapesThinking(fields));
}

// Thinking opens only at the start of a message.
bool IsPastThinking(const RequestFields& fields, const Model& model) {
  if (fields.continue_final_message != true || !fields.messages || !model.thinking) return false;
  const Json content = fields.messages->back().value("content", Json());
  std::string text = content.is_string() ? content.get<std::string>() : "";
  for (const Json& part : content) {
    if (part.contains("text") && part["text"].is_string()) text += part["text"].get<std::string>();
  }
  const std::string_view start = Trimmed(text);
  return !start.empty() && (!start.starts_with(model.tokenizer->TokenBytes(model.thinking->open)) ||
                            start.find(model.tokenizer->TokenBytes(model.thinking->close)) != std::string_view::npos);
}

void SkipThinking(const RequestFields& fields, const Model& model, Request& request) {
  if (!model.thinking || request.continues_text || request.continues_message) return;
  const ThinkingMarks& marks = *model.thinking;
  std::vector<int32_t>& prompt = request.prompt;
  if (marks.has_channels()) {
    // The prompt ends as the last message's header starts.
    const auto channel = std::ranges::find(marks.closing, marks.open);
    if (prompt.back() == *std::prev(channel)) prompt.insert(prompt.end(), channel, marks.closing.end());
    return;
  }
  const auto is_text = [&](int32_t token) { return !Trimmed(model.tokenizer->TokenBytes(token)).empty(); };
  const auto last = std::ranges::find_if(prompt.rbegin(), prompt.rend(), is_text);
  if (MayThinkFirst(fields) || last == prompt.rend() || *last != marks.open) return;
  prompt.push_back(marks.close);
  std::ranges::copy(EncodeAnswer(*model.tokenizer, "\n\n", /*continues_text=*/true), std::back_inserter(prompt));
}

void ResolveBudget(const RequestFields& fields, const Model& model, int context, Request& request) {
  constexpr int kUsualBudget = 4096;
  constexpr int kMarkTokens = 128;
  request.thinking_budget = fields.thinking_budget;
  request.has_own_budget = fields.thinking_budget.has_value();
  if (!fields.has_usual_length || !model.thinking || request.continues_text || request.is_past_thinking) return;
  const int room = context - static_cast<int>(request.prompt.size());
  const int budget = fields.thinking_budget.value_or(std::min(kUsualBudget, room / 2));
  request.thinking_budget = budget;
  request.answer_tokens = request.max_tokens;
  request.max_tokens = static_cast<int>(std::min<int64_t>(int64_t{request.max_tokens} + budget + kMarkTokens, room));
}

}  // namespace rote
