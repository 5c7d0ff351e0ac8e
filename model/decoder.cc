#include "model/decoder.h"

#include <algorithm>
#include <utility>

#include "kernels/error.h"

namespace rote {
namespace {

int QueryAndGateWidth(const AttentionSpec& attention) {
  return (attention.output_gate ? 2 : 1) * attention.heads.query_width();
}

}  // namespace

size_t KvBytesPerToken(const ModelSpec& spec, DType activations) {
  return KvBytesOfSequence(spec, activations, 1) - KvBytesOfSequence(spec, activations, 0);
}

size_t KvBytesOfSequence(const ModelSpec& spec, DType activations, int length) {
  size_t elements = 0;
  for (const auto [window, per_token] : spec.cache_groups) {
    elements += per_token * (window > 0 ? std::min(window, length) : length);
  }
  return SizeOf(activations) * elements + sizeof(float) * spec.state_floats;
}

Decoder::Decoder(const ModelSpec& spec, const DecoderWeights& weights, Backend& backend, DType activations,
                 int max_rows, int max_positions)
    : spec_(&spec),
      weights_(&weights),
      backend_(&backend),
      activations_(activations),
      rope_rows_(max_positions + RopeOffset(max_positions, spec.ropes.front().short_length)),
      grid_rows_(spec.ropes.front().axes.empty() ? 0 : max_rows) {
  BufferPool& pool = backend.pool();
  for (const RopeSpec& rope : spec.ropes) {
    rope_tables_.push_back(pool.Acquire(sizeof(float) * (grid_rows_ + rope_rows_) * rope.head_dim));
  }
  int query_width = 0;
  int mixed_width = 0;
  int mlp_width = spec.layer_input_width;
  const int inputs_width = static_cast<int>(spec.layers.size()) * spec.layer_input_width;
  int branch_width = inputs_width;
  for (const LayerSpec& layer : spec.layers) {
    if (!layer.attention.reads_layer) last_storing_layer_ = &layer - spec.layers.data();
    if (layer.experts_beside_mlp) branch_width = std::max(branch_width, spec.hidden);
    query_width = std::max(query_width, QueryAndGateWidth(layer.attention));
    mixed_width = std::max(mixed_width, layer.mixed_width());
    mlp_width = std::max(mlp_width, layer.mlp.width);
  }
  const size_t rows = RoundUp(max_rows, kRowTile);
  residual_ = pool.Acquire(sizeof(float) * rows * spec.hidden);
  queries_ = pool.Acquire(SizeOf(activations) * rows * query_width);
  mixed_ = pool.Acquire(SizeOf(activations) * rows * mixed_width);
  gated_ = pool.Acquire(SizeOf(activations) * rows * mlp_width);
  if (branch_width > 0) branch_ = pool.Acquire(sizeof(float) * rows * branch_width);
  if (inputs_width > 0) layer_inputs_ = pool.Acquire(sizeof(float) * rows * inputs_width);
}

float* Decoder::RopeRow(size_t table, int row) const {
  return rope_tables_[table].data<float>() + int64_t{grid_rows_ + row} * spec_->ropes[table].head_dim;
}

std::vector<WorkLimits> Decoder::Limits(WorkLimits step) const {
  step.activations = activations_;
  step.hidden = spec_->hidden;
  step.vocab = spec_->vocab;
  std::vector<WorkLimits> kinds;
  for (const LayerSpec& layer : spec_->layers) {
    step.heads = layer.attention.heads;
    step.gates_heads = layer.attention.output_gate;
    step.delta_net = layer.delta_net.value_or(DeltaShape{});
    step.ffn = std::max(layer.mlp.width, spec_->layer_input_width);
    step.experts = layer.experts.value_or(ExpertShape{});
    if (std::ranges::count(kinds, step) == 0) kinds.push_back(step);
  }
  return kinds;
}

void Decoder::AllocateCache(std::span<const int> pages, int states) {
  const size_t element_bytes = SizeOf(activations_) * kPageTokens;  // Of one element of each token in a page.
  std::vector<std::byte*> unused;
  for (size_t group = 0; group < pages.size(); ++group) {
    kv_pages_.push_back(
        backend_->pool().Acquire(element_bytes * spec_->cache_groups[group].elements_per_token * pages[group]));
    unused.push_back(kv_pages_.back().data<std::byte>());
  }
  if (states > 0) states_ = backend_->pool().Acquire(sizeof(float) * spec_->state_floats * states);
  auto* state = states_.data<float>();
  for (const LayerSpec& layer : spec_->layers) {
    layer_states_.push_back(state);
    if (layer.delta_net) {
      state += layer.delta_net->state_floats();
      layer_kv_.emplace_back();
      continue;
    }
    const AttentionSpec& attention = layer.attention;
    if (attention.reads_layer) {
      layer_kv_.push_back(layer_kv_[*attention.reads_layer]);
      continue;
    }
    const size_t key_bytes = element_bytes * attention.heads.kv_width() * pages[attention.cache_group];
    std::byte*& keys = unused[attention.cache_group];
    layer_kv_.push_back({.keys = keys, .values = keys + key_bytes, .shape = attention.heads});
    keys += 2 * key_bytes;
  }
}

void Decoder::PreparePositions(int count) {
  Require(count <= rope_rows_, "a sequence stays within the length that the engine was sized for");
  if (count <= prepared_positions_) return;
  constexpr int kPositionsAtOnce = 256;
  const int end = std::min(RoundUp(count, kPositionsAtOnce), rope_rows_);
  for (size_t index = 0; index < rope_tables_.size(); ++index) {
    Upload<float>(*backend_, RopeRow(index, prepared_positions_),
                  CosSin(spec_->ropes[index], prepared_positions_, end));
  }
  prepared_positions_ = end;
}

// After the last mixer only picked rows matter. If that leaves much less work, this moves them to the front and
// drops the others. Rows keep their order, so generated ones stay first.
bool Decoder::KeepPickedRows(std::span<const int32_t> picked, Residual& residual, Matrix& mixed) {
  constexpr int kRowsWorthOneMove = 16;
  const int count = static_cast<int>(picked.size());
  int in_place = 0;
  while (in_place < count && picked[in_place] == in_place) ++in_place;
  if (count == 0 || (count - in_place) * kRowsWorthOneMove >= mixed.rows - count) return false;

  Require(residual.addend == nullptr, "a norm has taken in the last sum");
  for (Matrix* matrix : {&residual.stream, &mixed}) {
    const size_t row_bytes = SizeOf(matrix->dtype) * matrix->cols;
    auto* rows = static_cast<std::byte*>(matrix->data);
    for (int row = in_place; row < count; ++row) {
      backend_->Copy(rows + row * row_bytes, rows + picked[row] * row_bytes, row_bytes);
    }
    matrix->rows = count;
  }
  residual.generated_rows =
      static_cast<int>(std::ranges::lower_bound(picked, residual.generated_rows) - picked.begin());
  return true;
}

bool Decoder::Mix(size_t layer, const DecoderStep& step, bool only_stores, Residual& residual, Matrix mixed) {
  const LayerWeights& weights = weights_->layers[layer];
  if (spec_->layers[layer].delta_net) {
    const LayerStates states = {layer_states_[layer], spec_->state_floats, step.state_runs,
                                step.view.host_prompt_chunks};
    backend_->NormDeltaNet(residual, weights.mixer_norm, weights.delta_net, states, mixed);
    return !only_stores;
  }
  const AttentionSpec& attention = spec_->layers[layer].attention;
  StepView view = step.view;
  view.pages = step.pages[attention.cache_group];
  const float* cos_sin = attention.rope ? RopeRow(*attention.rope, 0) : nullptr;
  const Matrix queries{queries_.data(), activations_, mixed.rows, QueryAndGateWidth(attention)};
  backend_->NormQkvRopeStore(residual, weights.mixer_norm, weights.qkv,
                             {cos_sin, weights.query_norm, weights.key_norm, weights.value_norm}, view,
                             layer_kv_[layer], queries);
  if (only_stores) return false;
  AttentionSettings scores = attention.scores;
  scores.sinks = weights.sinks;
  backend_->PagedAttention(queries, layer_kv_[layer], scores, view, mixed);
  return true;
}

void Decoder::FeedForward(size_t layer, Residual& residual) {
  const LayerSpec& spec = spec_->layers[layer];
  const LayerWeights& weights = weights_->layers[layer];
  if (spec.experts && !spec.experts_beside_mlp) {
    return backend_->NormExpertsAdd(residual, weights.mlp_norm, weights.experts, weights.mlp_joining, residual.stream);
  }
  const Matrix gated{gated_.data(), activations_, residual.stream.rows, spec.mlp.width};
  backend_->NormGatedLinear(residual, weights.mlp_norm, weights.mlp.gate_up, {spec.mlp.activation}, gated);
  if (!spec.experts) return backend_->LinearAdd(gated, weights.mlp.down, weights.mlp_joining, residual);

  Residual both = residual;
  both.stream.data = branch_.data();
  backend_->LinearAdd(gated, weights.mlp.down, {weights.beside.mlp_post_norm, /*kept=*/0}, both);
  backend_->NormExpertsAdd(residual, weights.beside.norm, weights.experts, {weights.beside.post_norm}, both.stream);
  backend_->Join(both.stream, weights.mlp_joining, residual.stream);
}

void Decoder::MakeLayerInputs(const DecoderStep& step, Residual& embeddings) {
  const LayerInputWeights& weights = weights_->layer_inputs;
  const int rows = embeddings.stream.rows;
  const int layers = static_cast<int>(spec_->layers.size());
  const int width = spec_->layer_input_width;
  Residual inputs{.stream = {layer_inputs_.data(), DType::kF32, rows, layers * width}};
  backend_->Embed(*weights.table, step.tokens, step.sampled, weights.table_scale, inputs);
  backend_->NormProject(embeddings, nullptr, {}, *weights.projection, 0,
                        {branch_.data(), DType::kF32, rows, layers * width});
  backend_->Join({branch_.data(), DType::kF32, rows * layers, width}, {weights.norm},
                 {layer_inputs_.data(), DType::kF32, rows * layers, width});
}

void Decoder::AddLayerInput(size_t layer, Residual& residual) {
  const LayerWeights& weights = weights_->layers[layer];
  const int width = spec_->layer_input_width;
  const Gating gating = {.activation = spec_->layers[layer].mlp.activation,
                         .ups = layer_inputs_.data<float>() + layer * width,
                         .up_stride = static_cast<int>(spec_->layers.size()) * width};
  const Matrix gated{gated_.data(), activations_, residual.stream.rows, width};
  backend_->NormGatedLinear(residual, {}, weights.input.gate_up, gating, gated);
  backend_->LinearAdd(gated, weights.input.down, weights.input_joining, residual);
}

void Decoder::Forward(const DecoderStep& step) {
  const int rows = step.view.row_count();
  Residual residual{.stream = {residual_.data(), DType::kF32, rows, spec_->hidden},
                    .generated_rows = step.view.generated_rows};
  const int32_t* picked_rows = step.picked_rows;
  const bool has_layer_inputs = spec_->layer_input_width > 0;

  if (!step.grid_positions.empty()) {
    Upload<float>(*backend_, RopeRow(0, -grid_rows_), CosSin(spec_->ropes.front(), step.grid_positions));
  }
  backend_->Embed(*weights_->embedding, step.tokens, step.sampled, spec_->embedding_scale, residual);
  if (has_layer_inputs) MakeLayerInputs(step, residual);
  for (size_t layer = 0; layer < spec_->layers.size(); ++layer) {
    if (step.add_features) step.add_features(static_cast<int>(layer), residual);
    Matrix mixed{mixed_.data(), activations_, rows, spec_->layers[layer].mixed_width()};
    const bool only_stores = layer == last_storing_layer_ && step.logits.rows == 0 && step.final_states == nullptr;
    if (!Mix(layer, step, only_stores, residual, mixed)) return;
    const bool may_move_rows = layer + 1 == spec_->layers.size() && !has_layer_inputs && step.final_states == nullptr;
    if (may_move_rows && KeepPickedRows(step.host_picked_rows, residual, mixed)) picked_rows = nullptr;
    const LayerWeights& weights = weights_->layers[layer];
    backend_->LinearAdd(mixed, weights.mixer_output, {weights.mixer_post_norm}, residual);
    FeedForward(layer, residual);
    if (has_layer_inputs) AddLayerInput(layer, residual);
  }
  if (step.final_states != nullptr) {
    backend_->Settle(residual);
    backend_->Join(residual.stream, {weights_->final_norm, /*kept=*/0},
                   {step.final_states, DType::kF32, rows, spec_->hidden});
    if (step.logits.rows == 0) return;
  }
  backend_->NormProject(residual, picked_rows, weights_->final_norm, *weights_->head, spec_->logit_soft_cap,
                        step.logits);
}

}  // namespace rote
