#include "engine/execute/draft_head.h"

#include <algorithm>
#include <array>

namespace rote {
namespace {

constexpr int kMostSlots = 8;
constexpr int kMostSlotTokens = 4096;

}  // namespace

DraftHead::DraftHead(LoadedModel& loaded, int step_rows, int sequences, int sequence_length)
    : loaded_(&loaded),
      weights_(&loaded.draft_head_weights()),
      step_rows_(RoundUp(step_rows, kRowTile)),
      slots_(std::min(sequences, kMostSlots)),
      slot_pages_(CeilDiv(std::min(sequence_length, kMostSlotTokens) + kMostRows, kPageTokens)),
      decoder_(weights_->spec, weights_->decoder, loaded.backend(), loaded.activations(), kMostRows, slot_tokens()),
      inputs_(loaded.backend(), weights_->spec, kMostRows, slots_, slot_tokens()) {
  BufferPool& pool = loaded.backend().pool();
  const size_t row_bytes = sizeof(float) * weights_->spec.hidden;
  states_ = pool.Acquire(row_bytes * (step_rows_ + kMostRows));
  halves_ = pool.Acquire(row_bytes * 2 * kMostRows);
  pairs_ = pool.Acquire(row_bytes * 2 * kMostRows);
  blends_ = pool.Acquire(sizeof(RowBlend) * 3 * kMostRows);
  decoder_.AllocateCache(std::array{slots_ * slot_pages_}, /*states=*/0);
}

void DraftHead::AddLimits(bool general_attention, std::vector<WorkLimits>& stacks) const {
  WorkLimits limits =
      decoder_.Limits({.rows = kMostRows, .sampled_rows = kMostRows, .general_attention = general_attention}).front();
  limits.quantised = true;  // Its weights may be, whatever the model's are.
  limits.hidden *= 2;       // For the joiner.
  stacks.push_back(limits);
}

StepPlan DraftHead::PlanOf(std::span<const Run> runs) const {
  StepPlan plan;
  std::vector<int32_t>& pages = plan.pages.emplace_back();
  for (const Run& run : runs) {
    const int count = static_cast<int>(run.tokens.size());
    plan.pieces.push_back({.first_position = run.first_position,
                           .count = count,
                           .sampled = run.sampled,
                           .page_table = static_cast<int>(pages.size())});
    plan.tokens.insert(plan.tokens.end(), run.tokens.begin(), run.tokens.end());
    for (int page = 0; page * kPageTokens < run.first_position + count; ++page) {
      pages.push_back(run.slot * slot_pages_ + page);
    }
  }
  return plan;
}

// Blends of one row each gather the states, and then pair each with its embedding.
void DraftHead::JoinStates(std::span<const Run> runs, Matrix embeddings) {
  Backend& backend = loaded_->backend();
  const int rows = embeddings.rows;
  const int hidden = embeddings.cols;
  std::vector<RowBlend> blends;
  const auto pick = [&](int row) { blends.push_back({{{row, 1}, {row, 0}, {row, 0}, {row, 0}}}); };
  for (const Run& run : runs) {
    for (int i = 0; i < std::ssize(run.tokens); ++i) pick(run.first_state + i);
  }
  for (int half = 0; half < 2 * rows; ++half) pick(half % 2 * kMostRows + half / 2);
  Upload<RowBlend>(backend, blends_.data(), blends);

  const Matrix states{halves_.data<float>() + int64_t{kMostRows} * hidden, DType::kF32, rows, hidden};
  backend.Blend(states_.data<float>(), blends_.data<RowBlend>(), states);
  backend.Join(states, {weights_->state_norm, /*kept=*/0}, states);
  backend.Join(embeddings, {weights_->embedding_norm, /*kept=*/0}, {halves_.data(), DType::kF32, rows, hidden});
  backend.Blend(halves_.data<float>(), blends_.data<RowBlend>() + rows, {pairs_.data(), DType::kF32, 2 * rows, hidden});
  Residual pairs{.stream = {pairs_.data(), DType::kF32, rows, 2 * hidden}};
  backend.NormProject(pairs, nullptr, {}, *weights_->joiner, 0, embeddings);
}

Matrix DraftHead::Forward(std::span<const Run> runs, void* logits) {
  const StepPlan plan = PlanOf(runs);
  for (const StepPiece& piece : plan.pieces) decoder_.PreparePositions(piece.first_position + piece.count);
  const PromptTiles no_tiles;
  inputs_.Describe(plan, [&](SequenceId) { return &no_tiles; });
  DecoderStep step = inputs_.Upload(plan);
  const ModelSpec& spec = weights_->spec;
  step.logits = {logits, DType::kF32, static_cast<int>(inputs_.picked_rows().size()), spec.vocab};
  if (step.logits.rows > 0) step.final_states = model_states() + int64_t{step_rows_} * spec.hidden;
  step.add_features = [&](int /*depth*/, Residual& residual) { JoinStates(runs, residual.stream); };
  decoder_.Forward(step);
  return step.logits;
}

}  // namespace rote
