#include "engine/execute/executor.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace rote {

Executor::Executor(LoadedModel& loaded, const SchedulerLimits& steps, int sequence_length, const CacheNeeds& cache,
                   bool general_attention)
    : loaded_(&loaded),
      limits_(steps),
      queues_work_(loaded.backend().Info().queues_work),
      decoder_(loaded.model().spec, loaded.decoder_weights(), loaded.backend(), loaded.activations(),
               steps.prompt_rows + steps.generated_rows, sequence_length),
      inputs_(loaded, steps.prompt_rows + steps.generated_rows, steps.sequences, sequence_length),
      logits_(loaded.backend().pool().Acquire(sizeof(float) * RoundUp(steps.sampled_rows, kRowTile) *
                                              loaded.model().spec.vocab)),
      sampler_(loaded, steps.sampled_rows, steps.sequences) {
  std::vector<WorkLimits> stacks = decoder_.Limits({.rows = steps.prompt_rows + steps.generated_rows,
                                                    .generated_rows = steps.generated_rows,
                                                    .sampled_rows = steps.sampled_rows,
                                                    .quantised = IsQuantised(loaded.model().weights.dtype),
                                                    .general_attention = general_attention});
  if (loaded.vision() != nullptr) stacks.push_back(loaded.vision()->Limits(general_attention));
  loaded.backend().Reserve(stacks);
  cache_ = SizeCache(loaded, cache);
  decoder_.AllocateCache(cache_.pages, cache_.states);
}

// Decode steps are padded to a few sizes, so that few graphs serve every batch. A full batch is not padded.
int Executor::GraphRows(int rows) const {
  const int padded =
      rows <= 16 ? static_cast<int>(std::bit_ceil(static_cast<unsigned>(rows))) : RoundUp(rows, rows <= 256 ? 16 : 64);
  return std::min(padded, rows <= limits_.sequences ? limits_.sequences : limits_.generated_rows);
}

Matrix Executor::Forward(const StepPlan& plan, const TileFinder& tiles_of) {
  for (const StepPiece& piece : plan.pieces) {
    decoder_.PreparePositions(piece.first_position + piece.count + piece.variant);
  }
  inputs_.Describe(plan, tiles_of);
  const int sampled_rows = static_cast<int>(inputs_.picked_rows().size());
  const bool is_graph = queues_work_ && inputs_.only_decodes();
  if (is_graph) inputs_.PadTo(GraphRows(inputs_.rows()));

  DecoderStep step = inputs_.Upload(plan);
  step.sampled = sampler_.device_tokens();
  step.logits = {logits_.data(), DType::kF32, static_cast<int>(inputs_.picked_rows().size()),
                 loaded_->model().spec.vocab};
  if (is_graph) {
    loaded_->backend().Replay(inputs_.rows(), [&] { decoder_.Forward(step); });
  } else {
    step.host_picked_rows = inputs_.picked_rows();
    decoder_.Forward(step);
  }
  // The CPU reads some weights from their files at every step.
  if (!queues_work_) loaded_->model().checkpoint->RefuseIfChanged();
  step.logits.rows = sampled_rows;
  return step.logits;
}

}  // namespace rote
