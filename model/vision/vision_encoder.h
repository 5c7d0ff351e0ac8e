#ifndef ROTE_MODEL_VISION_VISION_ENCODER_H_
#define ROTE_MODEL_VISION_VISION_ENCODER_H_

#include <memory>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "model/vision/connector.h"
#include "model/vision/tower.h"

namespace rote {

// Some of a tile's feature rows, and where in a step they go.
struct FeatureRows {
  std::shared_ptr<const Image> tile;
  RowRange features;
  int step_row = 0;
};

// Brings tiles' features into the decoder's residual stream, a few tiles at a time.
class VisionEncoder {
 public:
  // No tile will have more than `tile_tokens`, and no step more than `step_rows`.
  VisionEncoder(const VisionSpec& spec, const TowerWeights& weights, int text_hidden, Backend& backend,
                DType activations, int tile_tokens, int step_rows);

  [[nodiscard]] const Tower& tower() const { return tower_; }

  // As DecoderStep::add_features, for each depth in turn. The last few tiles' features are kept, so a tile that two
  // steps or neighbouring rows share is computed once.
  void AddFeatures(std::span<const FeatureRows> wanted, int depth, Residual& residual);

 private:
  void WriteFeatures(std::span<const FeatureRows> wanted, Matrix stream);
  void Encode(std::span<const FeatureRows> wanted);

  const VisionSpec* spec_;
  Backend* backend_;
  Tower tower_;
  std::vector<std::shared_ptr<const Image>> encoded_;  // The tiles whose features the tower holds.
  std::vector<Buffer> deep_features_;                  // From depth 1: [step rows, text hidden], float32
};

}  // namespace rote

#endif  // ROTE_MODEL_VISION_VISION_ENCODER_H_
