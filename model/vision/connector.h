#ifndef ROTE_MODEL_VISION_CONNECTOR_H_
#define ROTE_MODEL_VISION_CONNECTOR_H_

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "model/vision/image/image.h"
#include "model/vision/image/resize.h"
#include "model/vision/tower_spec.h"
#include "model/weights/weight_store.h"

namespace rote {

struct VisionSpec {
  TowerSpec tower;
  std::string placeholder;  // What the chat template writes for an image.
  int32_t image_token = 0;  // Holds a place in the prompt for one feature row.
  int most_tile_tokens = 0;
  int tile_side = 0;  // In pixels, if all tiles are squares of one size. If not, their tokens have GridPositions.
  // After the i-th of these layers, the tower gives features that are added after the decoder's layer i.
  std::vector<int> deep_layers = {};
  bool tokens_see_each_other = false;  // Within a tile, in the decoder.
};

struct TiledImage {
  std::vector<Image> tiles;
  std::string text;  // Replaces the placeholder. It has a run of image tokens for each tile, in order.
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

  virtual TowerWeights LoadWeights(int text_hidden, WeightStore& store) const = 0;
};

}  // namespace rote

#endif  // ROTE_MODEL_VISION_CONNECTOR_H_
