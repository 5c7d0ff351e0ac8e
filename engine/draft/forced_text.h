#ifndef ROTE_ENGINE_DRAFT_FORCED_TEXT_H_
#define ROTE_ENGINE_DRAFT_FORCED_TEXT_H_

#include "engine/draft/drafter.h"

namespace rote {

// Guesses the usual tokens of the text that a constraint forces, such as a schema's keys.
class ForcedText final : public Drafter {
 public:
  explicit ForcedText(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  void Extend(std::span<Draft> drafts) override;

 private:
  const Tokenizer* tokenizer_;
  Odds inner_odds_{0.9};
  Odds last_odds_{0.7};  // The model's token may go on past the text.
};

}  // namespace rote

#endif  // ROTE_ENGINE_DRAFT_FORCED_TEXT_H_
