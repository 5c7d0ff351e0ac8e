#ifndef ROTE_ENGINE_EXECUTE_DRAFT_HEAD_H_
#define ROTE_ENGINE_EXECUTE_DRAFT_HEAD_H_

#include <span>
#include <vector>

#include "engine/execute/loaded_model.h"
#include "engine/execute/step_inputs.h"

namespace rote {

// Runs a model's own draft head. It keeps keys and values for a few sequences, in a slot for each.
class DraftHead {
 public:
  static constexpr int kMostRows = 256;

  // Consecutive rows of one slot. Each is a state and the token after it.
  struct Run {
    int slot = 0;
    int first_position = 0;  // In the slot.
    int first_state = 0;     // A row of the model's last step, or StateOf a row of the head's.
    std::vector<int32_t> tokens;
    int sampled = 0;  // How many of its last rows need logits.
  };

  // The model's steps have at most `step_rows`.
  DraftHead(LoadedModel& loaded, int step_rows, int sequences, int sequence_length);

  void AddLimits(bool general_attention, std::vector<WorkLimits>& stacks) const;

  [[nodiscard]] int slots() const { return slots_; }
  [[nodiscard]] int slot_tokens() const { return slot_pages_ * kPageTokens; }
  // For DecoderStep::final_states.
  [[nodiscard]] float* model_states() const { return states_.data<float>(); }
  [[nodiscard]] int StateOf(int own_row) const { return step_rows_ + own_row; }

  // Takes at most one run for each slot, and puts the logits in the memory that it is given.
  Matrix Forward(std::span<const Run> runs, void* logits);

 private:
  [[nodiscard]] StepPlan PlanOf(std::span<const Run> runs) const;
  void JoinStates(std::span<const Run> runs, Matrix embeddings);

  const LoadedModel* loaded_;
  const DraftHeadWeights* weights_;
  int step_rows_;
  int slots_;
  int slot_pages_;
  Decoder decoder_;
  StepInputs inputs_;
  Buffer states_;  // [step rows and then its own, hidden]
  Buffer halves_;  // [rows of embeddings and then of states, hidden]
  Buffer pairs_;   // [rows, 2, hidden]
  Buffer blends_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_DRAFT_HEAD_H_
