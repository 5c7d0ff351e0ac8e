#ifndef ROTE_ENGINE_EXECUTE_EXECUTOR_H_
#define ROTE_ENGINE_EXECUTE_EXECUTOR_H_

#include <memory>
#include <optional>
#include <span>

#include "engine/execute/cache_size.h"
#include "engine/execute/draft_head.h"
#include "engine/execute/loaded_model.h"
#include "engine/execute/sampler.h"
#include "engine/execute/step_inputs.h"
#include "engine/schedule/scheduler.h"
#include "model/decoder.h"

namespace rote {

// Runs step plans on a loaded model, in memory that it takes at the start.
class Executor {
 public:
  // `steps.prompt_rows` must hold the longest span that sees itself. No tile will have more than `tile_tokens`, which
  // is 0 if there are to be none. Throws OutOfMemoryError.
  Executor(LoadedModel& loaded, const SchedulerLimits& steps, int sequence_length, int tile_tokens,
           const CacheNeeds& cache, bool general_attention, bool wants_draft_head = false);

  [[nodiscard]] const CacheSize& cache() const { return cache_; }
  // Whether Forward returns before its work is done.
  [[nodiscard]] bool queues_work() const { return queues_work_; }
  Sampler& sampler() { return sampler_; }

  // Null unless it was wanted, the model has one, and the device has room to spare.
  [[nodiscard]] const DraftHead* draft_head() const { return draft_head_.get(); }

  // Each gives a row of logits for each position that is sampled, in the back end's memory.
  Matrix Forward(const StepPlan& plan, const TileFinder& tiles_of, bool feeds_draft_head = false);
  Matrix ForwardDraftHead(std::span<const DraftHead::Run> runs) { return draft_head_->Forward(runs, logits_.data()); }

 private:
  [[nodiscard]] int GraphRows(int rows) const;

  LoadedModel* loaded_;
  SchedulerLimits limits_;
  bool queues_work_;
  Decoder decoder_;
  std::optional<VisionEncoder> vision_;
  std::unique_ptr<DraftHead> draft_head_;
  StepInputs inputs_;
  Buffer logits_;
  CacheSize cache_;
  Sampler sampler_;  // Last, as it waits for the step in flight when it ends.
};

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_EXECUTOR_H_
