#include "engine/answer/scoring.h"

#include <fmt/core.h>

#include <utility>

namespace rote {

Scoring::Scoring(Text text, int vocab, int top, LogitsListener on_logits)
    : text_(std::move(text)),
      vocab_(vocab),
      top_(top),
      on_logits_(std::move(on_logits)),
      asked_(text_.first_scored),
      taken_(text_.first_scored) {
  Require(text_.first_scored <= text_.prompt_length, "scoring starts in the prompt");
}

Turn Scoring::Start() {
  return {.kind = Turn::Kind::kFeed,
          .tokens = {text_.tokens.begin(), text_.tokens.begin() + text_.prompt_length},
          .first_scored = text_.first_scored - 1};
}

// The row after the text has nothing to score, but is checked like the others.
void Scoring::Ask(SampleBatch& batch) {
  const bool has_logit = asked_ < std::ssize(text_.tokens) && text_.tokens[asked_] < vocab_;
  batch.Add({.top_logprobs = top_, .forced_token = has_logit ? text_.tokens[asked_] : -1});
  ++asked_;
}

Turn Scoring::Take(const Sampled& sampled) {
  const int index = taken_++;
  if (sampled.token == kNonFiniteLogits) {
    result_.error = ModelError(fmt::format("the model's logits are not finite at position {}", index - 1));
  }
  if (result_.error || index == std::ssize(text_.tokens)) return Turn::End();
  const int32_t token = text_.tokens[index];
  result_.tokens.push_back(token);
  result_.logprobs.push_back({.chosen = {.token = token, .logprob = sampled.logprobs->chosen},
                              .top = {sampled.logprobs->top, sampled.logprobs->top + top_}});
  if (index < text_.prompt_length) return {};
  return {.kind = Turn::Kind::kFeed, .kept = index, .tokens = {token}, .first_scored = index};
}

}  // namespace rote
