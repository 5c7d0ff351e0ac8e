#ifndef ROTE_ENGINE_SCORER_H_
#define ROTE_ENGINE_SCORER_H_

#include <functional>
#include <span>
#include <vector>

#include "engine/engine.h"
#include "engine/execute/executor.h"

namespace rote {

// Feeds given tokens to a model and reports what it thought of each.
class Scorer {
 public:
  // Gets consecutive rows of [tokens, vocab]; row i is the distribution after token i.
  using LogitsListener = std::function<void(std::span<const float> rows)>;

  Scorer(const Model& model, Backend& backend, const EngineOptions& options, int longest_text);

  // Entry i is about tokens[i + 1], and has the likeliest token as its only `top`. The first `prompt_length` tokens,
  // which hold all tiles, take the prompt path; the rest take the decode path, one per step. `on_logits` may be null.
  // As in generation, LongRoPE's table follows from the length of the prompt, and then from that at each step.
  std::vector<TokenLogprobs> Score(std::span<const int32_t> tokens, int prompt_length, const PromptTiles& tiles,
                                   const LogitsListener& on_logits);

 private:
  int vocab_;
  int short_length_;
  int chunk_;
  Executor executor_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCORER_H_
