#ifndef ROTE_MODEL_VISION_VISION_ENCODER_H_
#define ROTE_MODEL_VISION_VISION_ENCODER_H_

#include <memory>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "model/vision/connector.h"
#include "model/vision/siglip.h"

namespace rote {

// Some of a tile's feature rows, and where in a step they go.
struct FeatureRows {
  std::shared_ptr<const Image> tile;
  RowRange features;
  int step_row = 0;
};

// Turns tiles into rows of the decoder's residual stream, a few tiles at a time, in memory that it takes at the start.
class VisionEncoder {
 public:
  VisionEncoder(const Connector& connector, const Checkpoint& checkpoint, int text_hidden, Backend& backend,
                DType activations);

  // For Backend::Reserve.
  [[nodiscard]] WorkLimits Limits(bool general_attention) const;

  // The last few tiles' features are kept, so a tile that two steps share is computed once.
  void WriteFeatures(std::span<const FeatureRows> wanted, Matrix stream);

 private:
  void Encode(std::span<const FeatureRows> wanted);

  const VisionSpec* spec_;
  Backend* backend_;
  DType activations_;
  int text_hidden_;
  int max_tiles_;
  WeightStore weights_;  // Apart from the decoder's, which may be quantised.
  SiglipTower tower_;
  Projection projection_;
  Buffer picked_rows_;
  Buffer pooled_;                                      // Between two projections, float32.
  Buffer all_rows_;                                    // 0, 1, 2 and so on.
  Buffer features_;                                    // [tiles · tokens per tile, text hidden], float32
  std::vector<std::shared_ptr<const Image>> encoded_;  // The tiles that features_ holds.
};

}  // namespace rote

#endif  // ROTE_MODEL_VISION_VISION_ENCODER_H_
