#ifndef ROTE_ENGINE_REQUEST_TOOL_SETTINGS_H_
#define ROTE_ENGINE_REQUEST_TOOL_SETTINGS_H_

#include "engine/request/fields.h"
#include "model/model.h"

// What a request's tools mean for a model. Faults throw InputError.
namespace rote {

// For fields that offer tools.
const CallSyntax& CheckTools(const RequestFields& fields, const CallSyntax* syntax);

// For a request that has its prompt. A call that is required starts there.
void ResolveTools(const RequestFields& fields, const CallSyntax& syntax, const Model& model, Request& request);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_TOOL_SETTINGS_H_
