#ifndef ROTE_ENGINE_REQUEST_TOOL_RESULTS_H_
#define ROTE_ENGINE_REQUEST_TOOL_RESULTS_H_

#include "engine/request/fields.h"

namespace rote {

// Clients pair a result with its call by tool_call_id, and most templates by position alone. So this puts the results
// that follow a message in the order of its calls. If their ids name calls, it throws InputError unless each
// call of that message has one result. Other results stay as they are.
void OrderToolResults(Json& messages);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_TOOL_RESULTS_H_
