#ifndef ROTE_ENGINE_REQUEST_REQUEST_H_
#define ROTE_ENGINE_REQUEST_REQUEST_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/request/tool_use.h"
#include "engine/schedule/image_span.h"
#include "kernels/error.h"
#include "kernels/sampling.h"
#include "model/vision/image/image.h"

namespace rote {

class Constraint;

// The tiles of a prompt's images. Entry i of each list is about tile i.
struct PromptTiles {
  std::vector<ImageSpan> spans;
  std::vector<std::shared_ptr<const Image>> pixels;
};

struct TokenBias {
  int32_t token = 0;
  float bias = 0;
};

// All that decides an answer, with every default resolved and every value checked.
struct Request {
  std::vector<int32_t> prompt;  // Not empty, within the vocabulary, and shorter than the context.
  int max_tokens = 0;           // At least 1, and no more than the context has room for.
  int min_tokens = 0;           // Nothing but the length ends a shorter answer.
  SamplingSettings sampling;
  std::vector<TokenBias> biases;  // In order of token, within the vocabulary, and none is 0.
  uint64_t seed = 0;
  std::vector<std::string> stop;     // None is empty, and there are none without a tokenizer.
  std::vector<int32_t> stop_tokens;  // They end it as the model's end tokens do. Sorted, and within the vocabulary.
  bool ignore_eos = false;
  int logprobs = -1;               // As SampleRow::top_logprobs.
  bool continues_text = false;     // The answer continues raw text, so a leading space is part of it.
  bool continues_message = false;  // It continues the assistant's last message, with the same effect.
  bool is_past_thinking = false;   // That message has text of its own, so no thinking can follow.
  bool keeps_special = false;      // Special tokens stay in the text, except the model's end tokens.
  PromptTiles tiles;
  std::shared_ptr<Constraint> constraint;  // May be null. If not, there is a tokenizer, and no stop or minimum.
  bool may_think_first = false;            // Whether thinking may come before a constrained answer.
  std::optional<int> thinking_budget;      // After this many tokens of thinking it is closed.
  bool has_own_budget = false;             // It is not a command's default.
  std::optional<int> answer_tokens;        // If set, a second limit, on the tokens that are no thinking nor its marks.
  std::optional<ToolUse> tool_use;         // Never beside a constraint.
  // If not empty, nothing is generated and these tokens are scored. Then max_tokens is their count, and only logprobs
  // is set of all that shapes an answer.
  std::vector<int32_t> continuation;
};

enum class FinishReason : uint8_t { kStop, kLength, kToolCalls };

inline const char* NameOf(FinishReason reason) {
  return reason == FinishReason::kStop ? "stop" : reason == FinishReason::kLength ? "length" : "tool_calls";
}

struct ToolCall {
  std::string name;
  std::string arguments;  // A JSON object.
};

struct TokenLogprobs {
  TokenLogprob chosen;
  std::vector<TokenLogprob> top;
};

struct ChoiceScore {
  std::string text;
  float logprob = 0;
  float probability = 0;  // Among the choices.
};

struct Result {
  std::optional<std::string> text;       // Absent without a tokenizer.
  std::optional<std::string> reasoning;  // Absent unless the model thought before its answer.
  std::vector<int32_t> tokens;           // Without the end-of-text token.
  std::vector<TokenLogprobs> logprobs;
  std::optional<TokenLogprobs> end_token;  // The one that ended it, if log-probabilities are wanted.
  std::vector<ChoiceScore> choice_scores;
  std::vector<ToolCall> tool_calls;
  bool reached_budget = false;  // Its thinking was closed for it.
  FinishReason finish_reason = FinishReason::kStop;
  std::optional<Error> error;  // If set, the fields above hold what came before it.
};

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_REQUEST_H_
