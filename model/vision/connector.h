#ifndef ROTE_MODEL_VISION_CONNECTOR_H_
#define ROTE_MODEL_VISION_CONNECTOR_H_

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "model/vision/image/image.h"
#include "model/vision/image/resize.h"
#include "model/vision/siglip.h"
#include "model/weights/weight_store.h"

namespace rote {

struct VisionSpec {
  SiglipSpec tower;
  std::string placeholder;  // What the chat template writes for an image.
  int32_t image_token = 0;  // Holds a place in the prompt for one feature row.
  int tokens_per_tile = 0;
  bool tokens_see_each_other = false;  // Within a tile, in the decoder.
};

struct TiledImage {
  std::vector<Image> tiles;  // Each of the tower's size.
  std::string text;          // Replaces the placeholder. It has a run of image tokens for each tile, in order.
};

// A tile has a feature row for each square of `side`² normalised patches: `weight` projects them, joined row by row. A
// second weight, if there is one, projects the result after a second norm.
struct Projection {
  int side = 1;
  const Weight* weight = nullptr;
  NormWeights second_norm;
  const Weight* second_weight = nullptr;
};

// The image processor's `resample`. `fallback` is in its numbering, which is Pillow's.
Resample ReadFilter(const Config& processor, int fallback);

// What a family puts around its vision tower: how an image becomes tiles and text, and how patches become features.
class Connector {
 public:
  // Reads the folder's configs, but no weights. Null for a model that takes no images. Throws ModelError.
  static std::unique_ptr<Connector> Load(const std::filesystem::path& folder);

  virtual ~Connector() = default;

  [[nodiscard]] virtual const VisionSpec& spec() const = 0;

  // May be called from several threads.
  [[nodiscard]] virtual TiledImage Tile(Image image) const = 0;

  virtual Projection LoadProjection(int text_hidden, WeightStore& store) const = 0;
};

}  // namespace rote

#endif  // ROTE_MODEL_VISION_CONNECTOR_H_
