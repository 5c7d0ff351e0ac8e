#include "model/vision/vision_encoder.h"

#include <algorithm>

#include "kernels/error.h"

namespace rote {

VisionEncoder::VisionEncoder(const VisionSpec& spec, const TowerWeights& weights, int text_hidden, Backend& backend,
                             DType activations, int tile_tokens, int step_rows)
    : spec_(&spec),
      backend_(&backend),
      tower_(spec, weights, text_hidden, backend, activations, tile_tokens),
      deep_features_(spec.deep_layers.size()) {
  for (Buffer& features : deep_features_) features = backend.pool().Acquire(sizeof(float) * step_rows * text_hidden);
}

void VisionEncoder::AddFeatures(std::span<const FeatureRows> wanted, int depth, Residual& residual) {
  if (depth > std::ssize(deep_features_)) return;
  backend_->Settle(residual);
  if (depth == 0) return WriteFeatures(wanted, residual.stream);
  for (const FeatureRows& rows : wanted) {
    const auto part_of = [&](void* all) {
      const int width = residual.stream.cols;
      return Matrix{static_cast<float*>(all) + int64_t{rows.step_row} * width, DType::kF32, rows.features.count, width};
    };
    backend_->Join(part_of(deep_features_[depth - 1].data()), {}, part_of(residual.stream.data));
  }
}

void VisionEncoder::WriteFeatures(std::span<const FeatureRows> wanted, Matrix stream) {
  for (; !wanted.empty(); wanted = wanted.subspan(1)) {
    const FeatureRows& rows = wanted.front();
    if (std::ranges::count(encoded_, rows.tile) == 0) Encode(wanted);
    int token = rows.features.first;
    for (auto tile = encoded_.begin(); *tile != rows.tile; ++tile) token += spec_->tower.TokensOf(**tile);
    for (int depth = 0; depth <= std::ssize(deep_features_); ++depth) {
      auto* to = static_cast<float*>(depth == 0 ? stream.data : deep_features_[depth - 1].data());
      backend_->Copy(to + int64_t{rows.step_row} * stream.cols, tower_.Features(depth, token),
                     sizeof(float) * rows.features.count * stream.cols);
    }
  }
}

// As many of the first tiles as fit.
void VisionEncoder::Encode(std::span<const FeatureRows> wanted) {
  encoded_.clear();
  std::vector<const Image*> tiles;
  for (const FeatureRows& rows : wanted) {
    if (std::ranges::count(encoded_, rows.tile) == 0) tiles.push_back(encoded_.emplace_back(rows.tile).get());
  }
  encoded_.resize(tower_.CountFitting(tiles));
  Require(!encoded_.empty(), "a tile is within the tower's limit");
  tower_.Forward(std::span(tiles).first(encoded_.size()));
}

}  // namespace rote
