#ifndef ROTE_ENGINE_ANSWER_SCORING_H_
#define ROTE_ENGINE_ANSWER_SCORING_H_

#include <functional>
#include <span>
#include <vector>

#include "engine/answer/responder.h"

namespace rote {

// Feeds given tokens to a model and reports what it thought of each. The result has the scored tokens, and for each the
// `top` likeliest in its place. One beyond the vocabulary, as an image's may be, gets the likeliest token's score.
class Scoring final : public Responder {
 public:
  using LogitsListener = std::function<void(std::span<const float> logits)>;

  struct Text {
    std::vector<int32_t> tokens;
    int first_scored = 1;  // The first token that is scored; at least 1.
    // The tokens after this many take the decode path, one in a step. As in generation, LongRoPE's table follows from
    // this length, and then from that at each step.
    int prompt_length = 0;
  };

  // `on_logits` may be null. It gets those before each scored token, and those after the last.
  Scoring(Text text, int vocab, int top, LogitsListener on_logits = nullptr);

  Turn Start() override;
  void Ask(SampleBatch& batch) override;
  Turn Take(const Sampled& sampled) override;
  Result TakeResult() override { return std::move(result_); }

  [[nodiscard]] bool sees_logits() const override { return on_logits_ != nullptr; }
  void See(std::span<const float> logits) override { on_logits_(logits); }

 private:
  Text text_;
  int vocab_;
  int top_;
  LogitsListener on_logits_;
  int asked_;  // Each is the token that the next row is about.
  int taken_;
  Result result_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_SCORING_H_
