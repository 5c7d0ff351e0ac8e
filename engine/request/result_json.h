#ifndef ROTE_ENGINE_REQUEST_RESULT_JSON_H_
#define ROTE_ENGINE_REQUEST_RESULT_JSON_H_

#include <string>
#include <string_view>

#include "engine/request/request.h"
#include "model/support/json.h"

namespace rote {

// A result object, less the `id` and `metadata` of a row. A failed one has `error`, and what came before it.
Json ResultJson(const Request& request, const Result& result, std::string_view request_hash);

// {"error": {"code", "message"}}
Json ErrorJson(const Error& error);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_RESULT_JSON_H_
