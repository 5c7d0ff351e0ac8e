#ifndef ROTE_ENGINE_SERVER_API_CALL_H_
#define ROTE_ENGINE_SERVER_API_CALL_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request/openai.h"
#include "engine/request/resolver.h"

namespace rote {

// What the body of one HTTP request asks for. Choice c is sample c % samples of prompt c / samples.
struct ApiCall {
  struct Prompt {
    Request request;
    std::string echo;  // The text that its choices start with.
  };

  // What the engine computes: a choice, or without a sample the log-probabilities of a prompt that is echoed.
  struct Sequence {
    size_t prompt = 0;
    std::optional<int> sample;
  };

  Endpoint endpoint = Endpoint::kChat;
  JsonText model;
  bool streams = false;
  bool streams_usage = false;
  bool echoes = false;
  int samples = 1;
  std::vector<Prompt> prompts;
  std::vector<Sequence> sequences;

  [[nodiscard]] Request RequestOf(const Sequence& sequence) const;
};

// Reads bodies for one model, which has a tokenizer.
class ApiCallReader {
 public:
  ApiCallReader(const Model& model, int context, RequestFields defaults)
      : model_(&model), defaults_(std::move(defaults)), resolver_(model, context, {.reads_files = false}) {}

  // `hold` is told of the memory that the call will take, and may throw. Throws InputError. Thread-safe.
  ApiCall Read(Endpoint endpoint, std::string_view text, const std::function<void(size_t bytes)>& hold);

 private:
  ApiCall::Prompt Resolve(const ApiCall& call, RequestFields fields);

  const Model* model_;
  RequestFields defaults_;
  RequestResolver resolver_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_API_CALL_H_
