#ifndef ROTE_MODEL_DECODER_H_
#define ROTE_MODEL_DECODER_H_

#include <functional>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "model/rope_table.h"
#include "model/spec.h"
#include "model/weights/decoder_weights.h"

namespace rote {

// A step's inputs, in the back end's memory.
struct DecoderStep {
  StepView view;                          // Less its pages.
  std::span<const int32_t* const> pages;  // StepView::pages for each cache group.
  std::span<const StateRun> state_runs;
  const int32_t* tokens = nullptr;   // One per row, as Backend::Embed reads them.
  const int32_t* sampled = nullptr;  // The last step's tokens.
  const int32_t* picked_rows = nullptr;
  std::span<const int32_t> host_picked_rows;  // The same, rising. Empty in a step that a graph replays.
  Matrix logits;                              // One row per picked row; there may be none.
  float* final_states = nullptr;              // If not null, it gets every row after the final norm: [rows, hidden].
  // Of image tokens that lie on a grid. The i-th has row i - max_rows of the RoPE table.
  std::span<const GridPosition> grid_positions;
  // Writes image features over some rows of the embeddings, at depth 0, or adds those that follow that many layers.
  // Null if the step has none.
  std::function<void(int depth, Residual& residual)> add_features;
};

// What a token takes while every layer holds it.
size_t KvBytesPerToken(const ModelSpec& spec, DType activations);
// What a sequence of this length takes, once sliding layers have let go of all beyond their windows, with its
// recurrent state.
size_t KvBytesOfSequence(const ModelSpec& spec, DType activations, int length);

// A decoder-only transformer with its activations and KV pages: the one layer loop for every device and batch shape.
class Decoder {
 public:
  // `max_rows` bounds a step, and `max_positions` a sequence.
  Decoder(const ModelSpec& spec, const DecoderWeights& weights, Backend& backend, DType activations, int max_rows,
          int max_positions);

  // For Backend::Reserve: `step` with the sizes of each kind of layer.
  [[nodiscard]] std::vector<WorkLimits> Limits(WorkLimits step) const;

  // Takes a number of pages for each cache group, and slots for recurrent states.
  void AllocateCache(std::span<const int> pages, int states);

  // Extends the RoPE tables to `count` rows. They grow with use, because a whole long context takes a while to compute.
  void PreparePositions(int count);

  void Forward(const DecoderStep& step);

 private:
  // False if it stopped once the cache was written.
  bool Mix(size_t layer, const DecoderStep& step, bool only_stores, Residual& residual, Matrix mixed);
  void FeedForward(size_t layer, Residual& residual);
  void MakeLayerInputs(const DecoderStep& step, Residual& embeddings);
  void AddLayerInput(size_t layer, Residual& residual);
  [[nodiscard]] float* RopeRow(size_t table, int row) const;
  bool KeepPickedRows(std::span<const int32_t> picked, Residual& residual, Matrix& mixed);

  const ModelSpec* spec_;
  const DecoderWeights* weights_;
  Backend* backend_;
  DType activations_;
  int rope_rows_;
  int grid_rows_;  // Before a table's row 0.
  size_t last_storing_layer_ = 0;
  int prepared_positions_ = 0;
  std::vector<Buffer> rope_tables_;
  Buffer residual_;
  Buffer queries_;
  Buffer mixed_;
  Buffer gated_;
  Buffer branch_;                 // float32: an MLP's sum with experts, or the layer inputs' projection.
  Buffer layer_inputs_;           // [rows, layers, ModelSpec::layer_input_width], float32
  std::vector<Buffer> kv_pages_;  // By cache group.
  Buffer states_;                 // [slots, ModelSpec::state_floats]
  std::vector<PagedKv> layer_kv_;
  std::vector<float*> layer_states_;
};

}  // namespace rote

#endif  // ROTE_MODEL_DECODER_H_
