#ifndef ROTE_ENGINE_REQUEST_OPENAI_H_
#define ROTE_ENGINE_REQUEST_OPENAI_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request/fields.h"
#include "engine/request/request.h"
#include "model/model.h"
#include "model/support/json_text.h"

// The bodies of OpenAI's requests and answers.
namespace rote {

// Stored request hashes depend on the values.
enum class Endpoint : uint8_t { kChat, kCompletions };

std::optional<Endpoint> FindEndpoint(std::string_view path);

// These throw InputError.
Endpoint EndpointOf(const JsonText& url);
// A completion's `prompt`: a text, token ids, or a list of either.
std::vector<Json> TakeCompletionPrompts(JsonObject& body);
// Adds the rest of what a body asks for to `fields`, and leaves in it the keys that only describe the request, such as
// `model`.
void TakeOpenAiSettings(JsonObject& body, Endpoint endpoint, RequestFields& fields);
void SetCompletionPrompt(Json prompt, RequestFields& fields);
// Refuses what OpenAI's answers have no place for.
void CheckOpenAiFields(const RequestFields& fields, const Model& model);

// The `id` of an answer.
std::string OpenAiId(Endpoint endpoint, std::string_view digest);

// A chat completion or a completion, with one choice for each result. Its `id` and `model` are null.
Json OpenAiBody(Endpoint endpoint, const Request& request, std::span<const Result> results, const Tokenizer& tokenizer);
// Its parts.
Json OpenAiEnvelope(Endpoint endpoint, Json choices, Json usage, uint64_t seed);
Json OpenAiChoice(Endpoint endpoint, const Request& request, const Result& result, const Tokenizer& tokenizer,
                  size_t index);
Json OpenAiUsage(size_t prompt_tokens, size_t completion_tokens);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_OPENAI_H_
