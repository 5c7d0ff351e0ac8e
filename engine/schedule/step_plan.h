#ifndef ROTE_ENGINE_SCHEDULE_STEP_PLAN_H_
#define ROTE_ENGINE_SCHEDULE_STEP_PLAN_H_

#include <cstdint>
#include <vector>

#include "kernels/step.h"

namespace rote {

using SequenceId = int64_t;

// Decides a token's arithmetic, so it stays the same when a token is computed again.
enum class Role : uint8_t { kGenerated, kPrompt };

// Consecutive tokens of one sequence.
struct StepPiece {
  SequenceId sequence = 0;
  Role role = Role::kPrompt;
  int first_position = 0;
  int count = 0;
  int sampled = 0;        // How many of its last tokens need logits.
  int drafted = 0;        // How many of those are drafts, which the sequence does not have yet.
  int page_table = 0;     // Where the sequence's page numbers start in each of StepPlan::pages.
  int variant = 0;        // As in Course.
  StateSlots state = {};  // If the model has recurrent layers.
};

struct StepPlan {
  std::vector<StepPiece> pieces;  // Generated ones first; at most one per sequence.
  std::vector<int32_t> tokens;    // The pieces' tokens. A negative entry e is the last step's sample number ~e.
  std::vector<std::vector<int32_t>> pages;  // By paged group.
  std::vector<Bundle> bundles;              // A row is an entry of `tokens`.

  [[nodiscard]] bool empty() const { return pieces.empty(); }
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_STEP_PLAN_H_
