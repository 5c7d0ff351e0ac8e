#ifndef ROTE_ENGINE_REQUEST_RESULT_JSON_H_
#define ROTE_ENGINE_REQUEST_RESULT_JSON_H_

#include <span>
#include <string>
#include <string_view>

#include "engine/request/request.h"
#include "model/support/json.h"
#include "model/tokenizer/tokenizer.h"

namespace rote {

// A result object, less the `id` and `metadata` of a row. A failed one has `error`, and what came before it.
// `tokenizer` may be null.
Json ResultJson(const Request& request, const Result& result, const Tokenizer* tokenizer,
                std::string_view request_hash);

Json ChoiceScoresJson(std::span<const ChoiceScore> scores);
Json ToolCallsJson(std::span<const ToolCall> calls);

// A token that is no whole characters is spelled by its bytes, as in "bytes:\xe2\x80", to keep it apart from others.
std::string TokenText(int32_t token, const Tokenizer& tokenizer);

// {"error": {"code", "message"}}
Json ErrorJson(const Error& error);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_RESULT_JSON_H_
