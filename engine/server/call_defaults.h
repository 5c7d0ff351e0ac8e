#ifndef ROTE_ENGINE_SERVER_CALL_DEFAULTS_H_
#define ROTE_ENGINE_SERVER_CALL_DEFAULTS_H_

#include "engine/request/fields.h"
#include "engine/request/openai.h"

namespace rote {

// A client can neither see nor remove the server's flags. So this leaves out those that would contradict its request,
// and adds to the request's template_args the variables that it does not set.
RequestFields FitDefaults(RequestFields flags, Endpoint endpoint, RequestFields& request);

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_CALL_DEFAULTS_H_
