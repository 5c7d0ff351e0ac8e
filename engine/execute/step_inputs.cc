#include "engine/execute/step_inputs.h"

#include <algorithm>

#include "engine/execute/packer.h"

namespace rote {

StepInputs::StepInputs(Backend& backend, const ModelSpec& spec, int rows, int sequences, int sequence_length)
    : backend_(&backend), has_grids_(!spec.ropes.front().axes.empty()), most_rows_(rows) {
  BufferPool& pool = backend.pool();
  const size_t table_bytes = sizeof(int32_t) * sequences * CeilDiv(sequence_length, kPageTokens);
  inputs_ = pool.Acquire(rows * (sizeof(TokenRow) + sizeof(Bundle) + sizeof(StateRun) + 2 * sizeof(int32_t)) +
                         sequences * sizeof(RowRange) + table_bytes);
  later_page_tables_.resize(spec.cache_groups.size() - 1);
  for (Buffer& tables : later_page_tables_) tables = pool.Acquire(table_bytes);
}

void StepInputs::Describe(const StepPlan& plan, const TileFinder& tiles_of) {
  rows_.clear();
  picked_rows_.clear();
  prompt_chunks_.clear();
  state_runs_.clear();
  feature_rows_.clear();
  grid_positions_.clear();
  tokens_ = plan.tokens;
  for (const StepPiece& piece : plan.pieces) {
    const bool is_prompt = piece.role == Role::kPrompt;
    const RowRange range = {.first = rows(), .count = piece.count};
    if (is_prompt) prompt_chunks_.push_back(range);
    if (piece.state.to != StateSlots::kNone) state_runs_.push_back({range, piece.state, piece.drafted});
    const int end = piece.first_position + piece.count;
    for (int position = piece.first_position; position < end; ++position) {
      if (position >= end - piece.sampled) picked_rows_.push_back(static_cast<int32_t>(rows_.size()));
      // A prompt may share pages that another prompt fills in this step.
      rows_.push_back({.position = position,
                       .last_key = position,
                       .page_table = piece.page_table,
                       .settled_keys = is_prompt ? 0 : piece.first_position,
                       .rope_offset = piece.variant});
    }
    if (is_prompt) DescribeImageRows(piece, *tiles_of(piece.sequence));
    if (has_grids_) PlaceOnGrids(piece, tiles_of(piece.sequence)->spans);
  }
  bundles_ = plan.bundles;
  for (int32_t index = 0; const Bundle& bundle : bundles_) {
    for (TokenRow& row : std::span(rows_).subspan(bundle.rows.first, bundle.rows.count)) row.bundle = index;
    ++index;
  }
}

// The piece's rows are the last so far.
void StepInputs::DescribeImageRows(const StepPiece& piece, const PromptTiles& tiles) {
  const int piece_end = piece.first_position + piece.count;
  const int row_of_position_0 = static_cast<int>(rows_.size()) - piece_end;
  for (size_t tile = 0; tile < tiles.spans.size(); ++tile) {
    const ImageSpan& span = tiles.spans[tile];
    if (!span.Overlaps(piece.first_position, piece_end)) continue;
    const int first = std::max(span.first, piece.first_position);
    const int count = std::min(span.end(), piece_end) - first;
    const int first_row = row_of_position_0 + first;
    Require(!span.sees_itself || count == span.count, "tokens that see each other are in one step");
    feature_rows_.push_back(
        {.tile = tiles.pixels[tile], .features = {first - span.first, count}, .step_row = first_row});
    for (int row = first_row; row < first_row + count; ++row) {
      tokens_[row] = 0;  // The image token need not be in the embedding table.
      if (span.sees_itself) rows_[row].last_key = span.end() - 1;
    }
  }
}

// Likewise. After an image, a token's position for RoPE is less than its place in the cache.
void StepInputs::PlaceOnGrids(const StepPiece& piece, std::span<const ImageSpan> spans) {
  int saved = 0;
  for (TokenRow& row : std::span(rows_).last(piece.count)) {
    for (; !spans.empty() && spans.front().end() <= row.position; spans = spans.subspan(1)) {
      saved += spans.front().saved_positions();
    }
    row.rope_offset = -saved;
    if (spans.empty() || row.position < spans.front().first) continue;
    const ImageSpan& span = spans.front();
    const int start = span.first - saved;
    const int token = row.position - span.first;
    row.rope_offset = static_cast<int>(grid_positions_.size()) - most_rows_ - row.position;
    grid_positions_.push_back({start, start + token / span.columns, start + token % span.columns});
  }
}

void StepInputs::PadTo(int rows) {
  rows_.resize(rows);
  tokens_.resize(rows);
  picked_rows_.resize(rows);
  if (!bundles_.empty()) bundles_.resize(rows / 2);
  if (!state_runs_.empty()) state_runs_.resize(rows);
}

DecoderStep StepInputs::Upload(const StepPlan& plan) {
  Packer packer(packed_, inputs_);
  DecoderStep step;
  step.view.generated_rows = prompt_chunks_.empty() ? rows() : prompt_chunks_.front().first;
  step.view.host_rows = rows_;
  step.view.host_prompt_chunks = prompt_chunks_;
  step.view.rows = packer.Add<TokenRow>(rows_);
  step.view.prompt_chunks = packer.Add<RowRange>(prompt_chunks_);
  step.view.bundles = {packer.Add<Bundle>(bundles_), bundles_.size()};
  step.state_runs = {packer.Add<StateRun>(state_runs_), state_runs_.size()};
  step.tokens = packer.Add<int32_t>(tokens_);
  step.picked_rows = packer.Add<int32_t>(picked_rows_);
  page_tables_ = {packer.Add<int32_t>(plan.pages.front())};
  packer.UploadTo(*backend_);
  for (const Buffer& tables : later_page_tables_) {
    Packer later(packed_, tables);
    page_tables_.push_back(later.Add<int32_t>(plan.pages[page_tables_.size()]));
    later.UploadTo(*backend_);
  }
  step.pages = page_tables_;
  step.grid_positions = grid_positions_;
  return step;
}

}  // namespace rote
