#include "engine/server/call_defaults.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/request/thinking_settings.h"

namespace rote {
namespace {

void Clear(auto&... fields) { (fields.reset(), ...); }

bool SetsVariable(const RequestFields& fields, const char* variable) {
  return fields.template_args && fields.template_args->contains(variable);
}

void ClearVariable(RequestFields& fields, const char* variable) {
  if (!SetsVariable(fields, variable)) return;
  Json variables = *fields.template_args;
  variables.erase(variable);
  fields.template_args = std::make_shared<const Json>(std::move(variables));
}

void ClearThinkingSwitch(RequestFields& flags) {
  Clear(flags.think);
  for (const char* variable : kThinkingSwitches) ClearVariable(flags, variable);
}

void ClearEffort(RequestFields& flags) {
  Clear(flags.reasoning_effort);
  ClearVariable(flags, "reasoning_effort");
}

void FitThinking(RequestFields& flags, const RequestFields& request) {
  const bool sets_effort = request.reasoning_effort || SetsVariable(request, "reasoning_effort");
  const bool sets_switch = request.think || std::ranges::any_of(kThinkingSwitches, [&](const char* any) {
                             return SetsVariable(request, any);
                           });
  if (sets_switch || request.reasoning_effort || request.thinking_budget) ClearThinkingSwitch(flags);
  if (sets_effort) ClearEffort(flags);
  // A call that is required comes at once.
  if (request.requires_call() && MayThinkFirst(flags)) {
    ClearThinkingSwitch(flags);
    Clear(flags.reasoning_effort, flags.thinking_budget);
  }
}

}  // namespace

RequestFields FitDefaults(RequestFields flags, Endpoint endpoint, RequestFields& request) {
  if (endpoint == Endpoint::kCompletions) {
    Clear(flags.system, flags.template_args, flags.tools, flags.tool_choice, flags.think, flags.reasoning_effort,
          flags.thinking_budget);
  }
  if (request.constraint() != nullptr) Clear(flags.stop, flags.min_tokens, flags.tools, flags.tool_choice);
  if (request.max_tokens && flags.min_tokens > request.max_tokens) flags.min_tokens = request.max_tokens;
  FitThinking(flags, request);
  if (request.template_args && flags.template_args) {
    Json variables = *flags.template_args;
    variables.update(*request.template_args);
    request.template_args = std::make_shared<const Json>(std::move(variables));
  }
  return flags;
}

}  // namespace rote
