#ifndef ROTE_ENGINE_REQUEST_THINKING_SETTINGS_H_
#define ROTE_ENGINE_REQUEST_THINKING_SETTINGS_H_

#include <array>

#include "engine/request/fields.h"
#include "model/model.h"

// What a request's settings mean for a model's thinking. Faults throw InputError.
namespace rote {

// The variables by which templates turn thinking on and off.
inline constexpr std::array kThinkingSwitches = {"enable_thinking", "thinking"};

// The fields' template_args, with the variables that their other settings stand for.
Json TemplateArguments(const RequestFields& fields, const ChatTemplate& chat_template);

// Refuses the settings that this model cannot honour.
void CheckThinking(const RequestFields& fields, const Model& model);

// Whether thinking may come before a constrained answer.
bool MayThinkFirst(const RequestFields& fields);

// Whether the message that the fields continue has text after which no thinking can open.
bool IsPastThinking(const RequestFields& fields, const Model& model);

// Makes a prompt end where the answer starts, if its template could not, so that a text is scored as that.
void SkipThinking(const RequestFields& fields, const Model& model, Request& request);

// For a request that has its prompt and its max_tokens. Where that is a command's default, thinking gets room beside
// it.
void ResolveBudget(const RequestFields& fields, const Model& model, int context, Request& request);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_THINKING_SETTINGS_H_
