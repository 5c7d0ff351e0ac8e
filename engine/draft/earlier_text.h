#ifndef ROTE_ENGINE_DRAFT_EARLIER_TEXT_H_
#define ROTE_ENGINE_DRAFT_EARLIER_TEXT_H_

#include <array>

#include "engine/draft/drafter.h"

namespace rote {

// Guesses what followed the longest earlier match of the sequence's end, in the prompt or the answer.
class EarlierText final : public Drafter {
 public:
  void Extend(std::span<Draft> drafts) override;

 private:
  void ExtendOne(Draft& draft);
  Odds& OddsOf(int matched);

  std::array<Odds, 6> odds_ = {{{0.15}, {0.35}, {0.5}, {0.65}, {0.8}, {0.9}}};  // By the match's length.
};

}  // namespace rote

#endif  // ROTE_ENGINE_DRAFT_EARLIER_TEXT_H_
