#include "model/decoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/error.h"

namespace rote {

size_t KvBytesPerToken(const ModelSpec& spec, DType activations) {
  return 2 * SizeOf(activations) * spec.heads.kv_width() * spec.layers;
}

Decoder::Decoder(const ModelSpec& spec, DecoderWeights weights, Backend& backend, DType activations, int max_rows,
                 int max_positions)
    : spec_(&spec),
      weights_(std::move(weights)),
      backend_(&backend),
      activations_(activations),
      max_positions_(max_positions) {
  BufferPool& pool = backend.pool();
  const size_t rows = RoundUp(max_rows, kRowTile);
  rope_table_ = pool.Acquire(sizeof(float) * max_positions * spec.heads.head_dim);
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
  Require(count <= max_positions_, "a sequence stays within the length that the engine was sized for");
  if (count <= prepared_positions_) return;
  constexpr int kPositionsAtOnce = 256;
  const int end = std::min(RoundUp(count, kPositionsAtOnce), max_positions_);
  std::vector<float> cos_sin;  // [positions, head_dim / 2, 2]
  for (int position = prepared_positions_; position < end; ++position) {
    for (const float frequency : spec_->rope.frequencies) {
      // Rounded to float32, as in training.
      const float angle = static_cast<float>(position) * frequency;
      cos_sin.push_back(std::cos(angle));
      cos_sin.push_back(std::sin(angle));
    }
  }
  Upload<float>(*backend_, rope_table_.data<float>() + int64_t{prepared_positions_} * spec_->heads.head_dim, cos_sin);
  prepared_positions_ = end;
}

void Decoder::Forward(const DecoderStep& step) {
  const int rows = step.view.row_count();
  Residual residual{.stream = {residual_.data(), DType::kF32, rows, spec_->hidden},
                    .generated_rows = step.view.generated_rows};
  const Matrix queries{queries_.data(), activations_, rows, spec_->heads.query_width()};
  const Matrix attended{attended_.data(), activations_, rows, spec_->heads.query_width()};
  const Matrix gated{gated_.data(), activations_, rows, spec_->ffn};
  const HeadTransform rope{rope_table_.data<float>()};

  backend_->Embed(*weights_.embedding, step.tokens, step.sampled, 1, residual);
  if (step.replace_embeddings) step.replace_embeddings(residual.stream);
  for (int index = 0; index < spec_->layers; ++index) {
    const LayerWeights& layer = weights_.layers[index];
    const PagedKv& kv = layer_kv_[index];
    backend_->NormQkvRopeStore(residual, layer.attention_norm, layer.qkv, rope, step.view, kv, queries);
    backend_->PagedAttention(queries, kv, {.scale = spec_->attention_scale}, step.view, attended);
    backend_->LinearAdd(attended, layer.attention_output, {}, residual);
    backend_->NormGatedLinear(residual, layer.mlp_norm, layer.gate_up, Activation::kSilu, gated);
    backend_->LinearAdd(gated, layer.down, {}, residual);
  }
  if (step.logits.rows > 0) {
    backend_->NormProject(residual, step.picked_rows, weights_.final_norm, *weights_.head, 0, step.logits);
  }
}

}  // namespace rote
