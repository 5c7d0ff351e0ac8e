// The input's first line is "chat" or "completions", and the rest is a body. Its sequences get a made-up answer.

#include <nlohmann/json.hpp>

#include "engine/server/reply.h"
#include "tests/fuzz/fuzzer.h"

namespace rote::fuzz {
namespace {

constexpr int kContext = 512;

Ticket::News AnswerAll(const ApiCall& call, const Model& model) {
  Ticket::News news;
  for (const ApiCall::Sequence& sequence : call.sequences) {
    const Request request = call.RequestOf(sequence);
    Require(!request.prompt.empty() && request.max_tokens >= 1, "a request has a prompt and a length");
    Require(std::ssize(request.prompt) + request.max_tokens <= kContext, "a request fits the context");
    CheckVocabulary(request.prompt, model.spec, model.images.connector.get());
    Result result{.text = "a", .tokens = sequence.sample ? std::vector{7} : request.continuation};
    for (const int32_t token : request.logprobs < 0 ? std::vector<int32_t>() : result.tokens) {
      result.logprobs.push_back({.chosen = {token, -1}, .top = std::vector<TokenLogprob>(request.logprobs)});
    }
    news.emplace(news.size(), SequenceNews{.text = "a", .logprobs = result.logprobs, .result = result});
  }
  return news;
}

}  // namespace

void Fuzz(std::string_view input) {
  static const Model kModel = OpenModel({.folder = "tests/data/models/tiny-idefics3"});
  const Endpoint endpoint = Cut(input, '\n') == "chat" ? Endpoint::kChat : Endpoint::kCompletions;
  const ApiCall call =
      ApiCallReader(kModel, kContext, {.max_tokens = 8}).Read(endpoint, input, [](size_t /*bytes*/) {});

  Reply reply(call, *kModel.tokenizer, "model");
  reply.Add(AnswerAll(call, kModel));
  Require(reply.is_complete(), "every sequence has ended");
  const Json choices = call.streams ? Json(reply.TakeChunks()) : reply.TakeBody()["choices"];
  const size_t usage = call.streams && call.streams_usage ? 1 : 0;
  const size_t parts = call.streams && endpoint == Endpoint::kChat ? 2 : 1;  // The role has a chunk of its own.
  Require(Json::parse(DumpJson(choices)).size() == parts * call.prompts.size() * call.samples + usage,
          "each choice comes once");
}

}  // namespace rote::fuzz
