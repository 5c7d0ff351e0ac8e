#include "model/vision/vision_encoder.h"

#include <algorithm>
#include <numeric>

namespace rote {
namespace {

// Enough patches to fill the device.
int TilesAtOnce(const SiglipSpec& tower, const Backend& backend) {
  constexpr int kMostTiles = 8;
  return std::clamp((backend.Info().queues_work ? 8192 : 1024) / tower.patches(), 1, kMostTiles);
}

// The rows of the tiles' patches, one square after another.
std::vector<int32_t> PatchesBySquare(int patches_per_side, int side, int tiles) {
  std::vector<int32_t> rows;
  for (int top = 0; top < tiles * patches_per_side; top += side) {
    for (int left = 0; left < patches_per_side; left += side) {
      for (int patch = 0; patch < side * side; ++patch) {
        rows.push_back((top + patch / side) * patches_per_side + left + patch % side);
      }
    }
  }
  return rows;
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
  picked_rows_ = Uploaded(backend, PatchesBySquare(spec_->tower.patches_per_side(), projection_.side, max_tiles_));
  const size_t feature_rows = RoundUp(max_tiles_ * spec_->tokens_per_tile, kRowTile);
  features_ = backend.pool().Acquire(sizeof(float) * feature_rows * text_hidden);
  if (projection_.second_weight == nullptr) return;
  std::vector<int32_t> all_rows(feature_rows);
  std::iota(all_rows.begin(), all_rows.end(), 0);
  all_rows_ = Uploaded(backend, all_rows);
  pooled_ = backend.pool().Acquire(sizeof(float) * feature_rows * projection_.weight->outputs);
}

WorkLimits VisionEncoder::Limits(bool general_attention) const {
  const SiglipSpec& tower = spec_->tower;
  return {.activations = activations_,
          .rows = max_tiles_ * tower.patches(),
          .sampled_rows = max_tiles_ * spec_->tokens_per_tile,
          .joined_rows = projection_.side * projection_.side,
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
  const Matrix features{features_.data(), DType::kF32, feature_rows, text_hidden_};
  const bool projects_twice = projection_.second_weight != nullptr;
  Residual pooled{.stream = {pooled_.data(), DType::kF32, feature_rows, projection_.weight->outputs}};
  backend_->NormProject(patches, picked_rows_.data<int32_t>(), tower_.final_norm(), *projection_.weight, 0,
                        projects_twice ? pooled.stream : features);
  if (!projects_twice) return;
  backend_->NormProject(pooled, all_rows_.data<int32_t>(), projection_.second_norm, *projection_.second_weight, 0,
                        features);
}

}  // namespace rote
