#include "engine/execute/executor.h"

#include <algorithm>
#include <bit>
#include <vector>

namespace rote {

Executor::Executor(LoadedModel& loaded, const SchedulerLimits& steps, int sequence_length, int tile_tokens,
                   const CacheNeeds& cache, bool general_attention, bool wants_draft_head)
    : loaded_(&loaded),
      limits_(steps),
      queues_work_(loaded.backend().Info().queues_work),
      decoder_(loaded.model().spec, loaded.decoder_weights(), loaded.backend(), loaded.activations(),
               steps.prompt_rows + steps.generated_rows, sequence_length),
      inputs_(loaded.backend(), loaded.model().spec, steps.prompt_rows + steps.generated_rows, steps.sequences,
              sequence_length),
      logits_(loaded.backend().pool().Acquire(sizeof(float) * RoundUp(steps.sampled_rows, kRowTile) *
                                              loaded.model().spec.vocab)),
      sampler_(loaded, steps.sampled_rows, steps.sequences) {
  std::vector<WorkLimits> stacks = decoder_.Limits({.rows = steps.prompt_rows + steps.generated_rows,
                                                    .generated_rows = steps.generated_rows,
                                                    .sampled_rows = steps.sampled_rows,
                                                    .quantised = IsQuantised(loaded.model().weights.dtype),
                                                    .general_attention = general_attention});
  if (const Model& model = loaded.model(); tile_tokens > 0) {
    const auto is_quantised = [](const auto& entry) { return IsQuantised(entry.first); };
    vision_.emplace(model.images.connector->spec(), loaded.tower_weights(), model.spec.hidden, loaded.backend(),
                    loaded.activations(), tile_tokens, steps.prompt_rows + steps.generated_rows);
    vision_->tower().AddLimits({.quantised = std::ranges::any_of(model.vision_weights.bytes_by_type, is_quantised),
                                .general_attention = general_attention},
                               stacks);
  }
  constexpr size_t kRoomPerHeadByte = 8;  // The cache comes first.
  if (const std::optional<WeightSummary>& head = loaded.model().draft_head;
      wants_draft_head && head && loaded.backend().Info().free_bytes > kRoomPerHeadByte * head->bytes()) {
    draft_head_ =
        std::make_unique<DraftHead>(loaded, steps.prompt_rows + steps.generated_rows, steps.sequences, sequence_length);
    draft_head_->AddLimits(general_attention, stacks);
  }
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

Matrix Executor::Forward(const StepPlan& plan, const TileFinder& tiles_of, bool feeds_draft_head) {
  for (const StepPiece& piece : plan.pieces) {
    decoder_.PreparePositions(piece.first_position + piece.count + piece.variant);
  }
  inputs_.Describe(plan, tiles_of);
  const int sampled_rows = static_cast<int>(inputs_.picked_rows().size());
  const bool is_graph = queues_work_ && inputs_.only_decodes();
  if (is_graph) inputs_.PadTo(GraphRows(inputs_.rows()));

  DecoderStep step = inputs_.Upload(plan);
  if (const std::span features = inputs_.feature_rows(); vision_ && !features.empty()) {
    step.add_features = [this, features](int depth, Residual& residual) {
      vision_->AddFeatures(features, depth, residual);
    };
  }
  step.sampled = sampler_.device_tokens();
  step.logits = {logits_.data(), DType::kF32, static_cast<int>(inputs_.picked_rows().size()),
                 loaded_->model().spec.vocab};
  if (feeds_draft_head && draft_head_ != nullptr) step.final_states = draft_head_->model_states();
  if (is_graph) {
    const int key = 4 * inputs_.rows() + (plan.bundles.empty() ? 0 : 2) + (step.final_states == nullptr ? 0 : 1);
    loaded_->backend().Replay(key, [&] { decoder_.Forward(step); });
  } else {
    step.host_picked_rows = inputs_.picked_rows();
    decoder_.Forward(step);
  }
  // The CPU reads some weights from their files at every step.
  if (!queues_work_) {
    for (const Checkpoint* checkpoint : loaded_->model().Checkpoints()) checkpoint->RefuseIfChanged();
  }
  step.logits.rows = sampled_rows;
  return step.logits;
}

}  // namespace rote
