#include "model/vision/vision_encoder.h"

#include <algorithm>

namespace rote {
namespace {

// Enough patches to fill the device.
int TilesAtOnce(const SiglipSpec& tower, const Backend& backend) {
  constexpr int kMostTiles = 8;
  return std::clamp((backend.Info().queues_work ? 8192 : 1024) / tower.patches(), 1, kMostTiles);
}

}  // namespace

VisionEncoder::VisionEncoder(const Connector& connector, const Checkpoint& checkpoint, int text_hidden,
                             Backend& backend, DType activations)
    : spec_(&connector.spec()),
      backend_(&backend),
      activations_(activations),
      text_hidden_(text_hidden),
      max_tiles_(TilesAtOnce(spec_->tower, backend)),
      weights_(checkpoint, &backend, activations),
      tower_(spec_->tower, LoadSiglipWeights(spec_->tower, weights_), backend, activations, max_tiles_),
      projection_(connector.LoadProjection(text_hidden, weights_)) {
  std::vector<int32_t> picked_rows;
  for (int tile = 0; tile < max_tiles_; ++tile) {
    for (const int32_t patch : projection_.patch_order) picked_rows.push_back(tile * spec_->tower.patches() + patch);
  }
  picked_rows_ = Uploaded(backend, picked_rows);
  features_ =
      backend.pool().Acquire(sizeof(float) * RoundUp(max_tiles_ * spec_->tokens_per_tile, kRowTile) * text_hidden);
}

WorkLimits VisionEncoder::Limits(bool general_attention) const {
  const SiglipSpec& tower = spec_->tower;
  return {.activations = activations_,
          .rows = max_tiles_ * tower.patches(),
          .sampled_rows = max_tiles_ * spec_->tokens_per_tile,
          .joined_rows = projection_.weight->inputs / tower.hidden,
          .hidden = tower.hidden,
          .ffn = tower.ffn,
          .vocab = text_hidden_,
          .heads = tower.heads,
          .general_attention = general_attention};
}

void VisionEncoder::WriteFeatures(std::span<const FeatureRows> wanted, Matrix stream) {
  const Matrix features{.data = features_.data(), .cols = text_hidden_};
  for (; !wanted.empty(); wanted = wanted.subspan(1)) {
    const FeatureRows& rows = wanted.front();
    if (std::ranges::count(encoded_, rows.tile) == 0) Encode(wanted);
    const int64_t slot = std::ranges::find(encoded_, rows.tile) - encoded_.begin();
    backend_->Copy(stream.row<float>(rows.step_row),
                   features.row<float>(slot * spec_->tokens_per_tile + rows.features.first),
                   sizeof(float) * rows.features.count * text_hidden_);
  }
}

// As many of the first tiles as fit.
void VisionEncoder::Encode(std::span<const FeatureRows> wanted) {
  encoded_.clear();
  std::vector<const Image*> tiles;
  for (const FeatureRows& rows : wanted.first(std::min<size_t>(wanted.size(), max_tiles_))) {
    tiles.push_back(encoded_.emplace_back(rows.tile).get());
  }
  Residual patches = tower_.Forward(tiles);
  const int feature_rows = static_cast<int>(tiles.size()) * spec_->tokens_per_tile;
  backend_->NormProject(patches, picked_rows_.data<int32_t>(), tower_.final_norm(), *projection_.weight, 0,
                        {features_.data(), DType::kF32, feature_rows, text_hidden_});
}

}  // namespace rote
