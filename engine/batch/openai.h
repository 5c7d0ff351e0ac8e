#ifndef ROTE_ENGINE_BATCH_OPENAI_H_
#define ROTE_ENGINE_BATCH_OPENAI_H_

#include <span>
#include <string_view>

#include "engine/request.h"
#include "model/formats/json.h"
#include "model/tokenizer/tokenizer.h"

// OpenAI's Batch format: rows of `custom_id`, `url` and `body`, and the bodies of their answers.
namespace rote {

enum class Endpoint : uint8_t { kChat, kCompletions };

bool IsOpenAiRow(const Json& row);

// Both throw InputError.
Endpoint EndpointOf(const Json& row);
// The row as one of rote's own, with `n` but without `model`. It may take settings out of `defaults`.
Json FromOpenAiRow(const Json& row, Endpoint endpoint, Json& defaults);

// A chat completion or a completion, with one choice for each result. Its `model` is null.
Json OpenAiBody(Endpoint endpoint, std::string_view id, const Request& request, std::span<const Result> results,
                const Tokenizer& tokenizer);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_OPENAI_H_
