#ifndef ROTE_ENGINE_REQUEST_OPENAI_H_
#define ROTE_ENGINE_REQUEST_OPENAI_H_

#include <span>
#include <string>
#include <string_view>

#include "engine/request/fields.h"
#include "engine/request/request.h"
#include "model/support/json_text.h"
#include "model/tokenizer/tokenizer.h"

// The bodies of OpenAI's requests and answers.
namespace rote {

// Stored request hashes depend on the values.
enum class Endpoint : uint8_t { kChat, kCompletions };

// A body's choices are all in memory at once.
inline constexpr int kMaxChoices = 128;

// Both throw InputError.
Endpoint EndpointOf(const JsonText& url);
// Adds what a body asks for to `fields`, and leaves in it the keys that only describe the request, such as `model`.
void TakeOpenAiSettings(JsonObject& body, Endpoint endpoint, RequestFields& fields);

// The `id` of an answer.
std::string OpenAiId(Endpoint endpoint, std::string_view digest);

// A chat completion or a completion, with one choice for each result. Its `id` and `model` are null.
Json OpenAiBody(Endpoint endpoint, const Request& request, std::span<const Result> results, const Tokenizer& tokenizer);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_OPENAI_H_
