#ifndef ROTE_ENGINE_RESULT_JSON_H_
#define ROTE_ENGINE_RESULT_JSON_H_

#include <string>
#include <string_view>

#include "engine/request.h"
#include "model/formats/json.h"

namespace rote {

// SHA-256 over the model's Fingerprint and all that decides the result.
std::string RequestHash(const Request& request, std::string_view model_fingerprint);

// A result object, less the `id` and `metadata` of a row. A failed one has `error`, and what came before it.
Json ResultJson(const Request& request, const Result& result, std::string_view request_hash);

// {"error": {"code", "message"}}
Json ErrorJson(const Error& error);

// Prints with the fewest digits that read back as this float, where a plain conversion would print 17.
Json FloatJson(float value);

}  // namespace rote

#endif  // ROTE_ENGINE_RESULT_JSON_H_
