#ifndef ROTE_ENGINE_REQUEST_COMPLETION_LOGPROBS_H_
#define ROTE_ENGINE_REQUEST_COMPLETION_LOGPROBS_H_

#include <nlohmann/json.hpp>
#include <span>
#include <string_view>

#include "engine/request/request.h"
#include "model/support/json.h"
#include "model/tokenizer/tokenizer.h"

namespace rote {

// The `logprobs` of a choice of /v1/completions: four lists, with an entry for each token.
class CompletionLogprobs {
 public:
  explicit CompletionLogprobs(const Tokenizer& tokenizer);

  // A prompt that is echoed as `text`. Its first token has no score.
  void AddPrompt(std::string_view text, int32_t first, std::span<const TokenLogprobs> rest);
  void AddAnswer(std::span<const TokenLogprobs> tokens);
  // What was added since the last time.
  Json Take();

 private:
  void Add(const TokenLogprobs& scored, std::string_view text);
  void Add(int32_t token, Json logprob, Json top, std::string_view text);

  const Tokenizer* tokenizer_;
  TextDecoder answer_;
  int64_t characters_ = 0;
  Json lists_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_COMPLETION_LOGPROBS_H_
