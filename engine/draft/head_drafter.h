#ifndef ROTE_ENGINE_DRAFT_HEAD_DRAFTER_H_
#define ROTE_ENGINE_DRAFT_HEAD_DRAFTER_H_

#include <optional>
#include <vector>

#include "engine/draft/drafter.h"
#include "engine/execute/executor.h"

namespace rote {

// Guesses with the model's own draft head. That reads the model's states, so its context is the tokens that it was
// shown: it lacks a cached prefix, and starts anew when its slot is full.
class HeadDrafter final : public ModelDrafter {
 public:
  HeadDrafter(Executor& executor, int vocab);

  [[nodiscard]] int most_sequences() const override { return static_cast<int>(slots_.size()); }
  void See(const StepPiece& piece, int first_row, std::span<const int32_t> tokens) override;
  // Call it after every step that it saw, as the next one overwrites the states.
  void Extend(std::span<Draft> drafts) override;
  void Forget(SequenceId sequence) override;

 private:
  struct Slot {
    std::optional<SequenceId> sequence;
    int length = 0;
    int next_position = 0;  // The sequence's, after the last state that it took.
  };

  Executor* executor_;
  int vocab_;
  std::vector<Slot> slots_;
  std::vector<DraftHead::Run> seen_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_DRAFT_HEAD_DRAFTER_H_
