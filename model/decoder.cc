#include "model/decoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/error.h"

namespace rote {
namespace {

// Rows [first, end) of a RoPE table: [rows, head_dim / 2, 2].
std::vector<float> CosSin(const RopeSpec& rope, int head_dim, int first, int end) {
  std::vector<float> cos_sin;
  for (int row = first; row < end; ++row) {
    const bool is_short = row < rope.short_length;
    const int position = is_short ? row : row - rope.short_length;
    for (const float frequency : is_short ? rope.short_frequencies : rope.frequencies) {
      // Rounded to float32, as in training.
      const float angle = static_cast<float>(position) * frequency;
      cos_sin.insert(cos_sin.end(), {std::cos(angle) * rope.magnitude, std::sin(angle) * rope.magnitude});
    }
    while (cos_sin.size() % head_dim != 0) cos_sin.insert(cos_sin.end(), {1, 0});  // Pairs that are not rotated.
  }
  return cos_sin;
}

}  // namespace

size_t KvBytesPerToken(const ModelSpec& spec, DType activations) {
  return 2 * SizeOf(activations) * spec.heads.kv_width() * spec.layers;
}

Decoder::Decoder(const ModelSpec& spec, DecoderWeights weights, Backend& backend, DType activations, int max_rows,
                 int max_positions)
    : spec_(&spec),
      weights_(std::move(weights)),
      backend_(&backend),
      activations_(activations),
      rope_rows_(max_positions + RopeOffset(max_positions, spec.ropes.front().short_length)) {
  BufferPool& pool = backend.pool();
  const size_t rows = RoundUp(max_rows, kRowTile);
  rope_tables_.resize(spec.ropes.size());
  for (Buffer& table : rope_tables_) table = pool.Acquire(sizeof(float) * rope_rows_ * spec.heads.head_dim);
  residual_ = pool.Acquire(sizeof(float) * rows * spec.hidden);
  queries_ = pool.Acquire(SizeOf(activations) * rows * spec.heads.query_width());
  attended_ = pool.Acquire(SizeOf(activations) * rows * spec.heads.query_width());
  gated_ = pool.Acquire(SizeOf(activations) * rows * spec.ffn);
}

void Decoder::AllocateKv(int pages) {
  const size_t bytes = KvBytesPerToken(*spec_, activations_) * pages * kPageTokens;
  kv_pages_ = backend_->pool().Acquire(bytes);
  const size_t layer_bytes = bytes / spec_->layers;
  for (int layer = 0; layer < spec_->layers; ++layer) {
    std::byte* keys = kv_pages_.data<std::byte>() + layer * layer_bytes;
    layer_kv_.push_back({.keys = keys, .values = keys + layer_bytes / 2, .shape = spec_->heads});
  }
}

void Decoder::PreparePositions(int count) {
  Require(count <= rope_rows_, "a sequence stays within the length that the engine was sized for");
  if (count <= prepared_positions_) return;
  constexpr int kPositionsAtOnce = 256;
  const int end = std::min(RoundUp(count, kPositionsAtOnce), rope_rows_);
  const int head_dim = spec_->heads.head_dim;
  for (size_t index = 0; index < rope_tables_.size(); ++index) {
    Upload<float>(*backend_, rope_tables_[index].data<float>() + int64_t{prepared_positions_} * head_dim,
                  CosSin(spec_->ropes[index], head_dim, prepared_positions_, end));
  }
  prepared_positions_ = end;
}

// After the last attention only picked rows matter. If that leaves much less work, this moves them to the front and
// drops the others. Rows keep their order, so generated ones stay first.
bool Decoder::KeepPickedRows(std::span<const int32_t> picked, Residual& residual, Matrix& attended) {
  constexpr int kRowsWorthOneMove = 16;
  const int count = static_cast<int>(picked.size());
  int in_place = 0;
  while (in_place < count && picked[in_place] == in_place) ++in_place;
  if (count == 0 || (count - in_place) * kRowsWorthOneMove >= attended.rows - count) return false;

  Require(residual.addend == nullptr, "a norm has taken in the last sum");
  for (Matrix* matrix : {&residual.stream, &attended}) {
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

void Decoder::Forward(const DecoderStep& step) {
  const int rows = step.view.row_count();
  Residual residual{.stream = {residual_.data(), DType::kF32, rows, spec_->hidden},
                    .generated_rows = step.view.generated_rows};
  const Matrix queries{queries_.data(), activations_, rows, spec_->heads.query_width()};
  Matrix attended{attended_.data(), activations_, rows, spec_->heads.query_width()};
  const int32_t* picked_rows = step.picked_rows;

  backend_->Embed(*weights_.embedding, step.tokens, step.sampled, spec_->embedding_scale, residual);
  if (step.replace_embeddings) step.replace_embeddings(residual.stream);
  for (int index = 0; index < spec_->layers; ++index) {
    const LayerWeights& layer = weights_.layers[index];
    const PagedKv& kv = layer_kv_[index];
    const auto [window, rope] = spec_->layer_specs[index];
    const HeadTransform transform{rope ? rope_tables_[*rope].data<float>() : nullptr, layer.query_norm, layer.key_norm};
    const AttentionSettings attention{spec_->attention_scale, window, spec_->attention_soft_cap};
    backend_->NormQkvRopeStore(residual, layer.attention_norm, layer.qkv, transform, step.view, kv, queries);
    const bool is_last = index + 1 == spec_->layers;
    if (is_last && step.logits.rows == 0) return;
    backend_->PagedAttention(queries, kv, attention, step.view, attended);
    if (is_last && KeepPickedRows(step.host_picked_rows, residual, attended)) picked_rows = nullptr;
    const Matrix gated{gated_.data(), activations_, attended.rows, spec_->ffn};
    backend_->LinearAdd(attended, layer.attention_output, layer.attention_post_norm, residual);
    backend_->NormGatedLinear(residual, layer.mlp_norm, layer.gate_up, spec_->activation, gated);
    backend_->LinearAdd(gated, layer.down, layer.mlp_post_norm, residual);
  }
  backend_->NormProject(residual, picked_rows, weights_.final_norm, *weights_.head, spec_->logit_soft_cap, step.logits);
}

}  // namespace rote
