#ifndef ROTE_ENGINE_EXECUTE_STEP_INPUTS_H_
#define ROTE_ENGINE_EXECUTE_STEP_INPUTS_H_

#include <functional>
#include <vector>

#include "engine/request/request.h"
#include "engine/schedule/step_plan.h"
#include "model/decoder.h"
#include "model/vision/vision_encoder.h"

namespace rote {

using TileFinder = std::function<const PromptTiles*(SequenceId sequence)>;

// Turns step plans into what the layer loop reads.
class StepInputs {
 public:
  // The most that a step will have.
  StepInputs(Backend& backend, const ModelSpec& spec, int rows, int sequences, int sequence_length);

  void Describe(const StepPlan& plan, const TileFinder& tiles_of);
  [[nodiscard]] int rows() const { return static_cast<int>(rows_.size()); }
  [[nodiscard]] std::span<const int32_t> picked_rows() const { return picked_rows_; }
  [[nodiscard]] std::span<const FeatureRows> feature_rows() const { return feature_rows_; }
  // Whether each row is a generated token, and some need logits.
  [[nodiscard]] bool only_decodes() const { return prompt_chunks_.empty() && !picked_rows_.empty(); }
  // For such a step. Its addresses then depend only on `rows` and on whether it has bundles, so that a graph can replay
  // it.
  void PadTo(int rows);

  // Fills in all but `sampled`, `host_picked_rows`, `logits`, `final_states` and `add_features`. It is valid until the
  // next Describe.
  DecoderStep Upload(const StepPlan& plan);

 private:
  void DescribeImageRows(const StepPiece& piece, const PromptTiles& tiles);
  void PlaceOnGrids(const StepPiece& piece, std::span<const ImageSpan> spans);

  Backend* backend_;
  bool has_grids_;
  int most_rows_;
  std::vector<TokenRow> rows_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> picked_rows_;
  std::vector<RowRange> prompt_chunks_;
  std::vector<Bundle> bundles_;
  std::vector<StateRun> state_runs_;
  std::vector<FeatureRows> feature_rows_;
  std::vector<GridPosition> grid_positions_;
  std::vector<const int32_t*> page_tables_;  // By cache group, in the back end's memory.
  std::vector<std::byte> packed_;
  Buffer inputs_;  // Ends with the first group's page tables.
  std::vector<Buffer> later_page_tables_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_STEP_INPUTS_H_
