#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "kernels/error.h"
#include "model/vision/connectors.h"
#include "model/vision/image/resize.h"
#include "model/vision/siglip.h"

namespace rote {
namespace {

constexpr int kMaxSide = 4096;
// For one image, whose grid grows with its size if it is not resized. Published settings give 16 tiles of 512 pixels.
constexpr int64_t kMaxTiles = 1024;
constexpr int64_t kMaxGridPixels = int64_t{1} << 27;
constexpr const char* kBoundary = "<fake_token_around_image>";

struct Size {
  int width;
  int height;

  [[nodiscard]] int long_side() const { return std::max(width, height); }

  // Keeps the shape. The short side is cut to a whole number, after transformers' own roundings, then rounded up.
  [[nodiscard]] Size WithLongSide(int side, int short_side_multiple) const {
    const double aspect = static_cast<double>(width) / height;
    const auto cut = static_cast<int>(width >= height ? side / aspect : side * aspect);
    const int short_side = std::max(RoundUp(cut, short_side_multiple), 1);
    return width >= height ? Size{side, short_side} : Size{short_side, side};
  }
};

// The image stretched to whole tiles.
Size GridOf(Size image, int side) {
  const Size stretched = image.WithLongSide(RoundUp(image.long_side(), side), side);
  const Size grid = {std::max(stretched.width, side), std::max(stretched.height, side)};
  const int64_t tiles = int64_t{grid.width / side} * (grid.height / side);
  if (const int64_t most = std::min(kMaxTiles, kMaxGridPixels / side / side); tiles > most) {
    throw InputError(
        fmt::format("the model's image settings make {0} tiles of {1}x{1} pixels from an image; the limit is {2}",
                    tiles, side, most),
        "invalid_image");
  }
  return grid;
}

Image Crop(const Image& image, int left, int top, int side) {
  Image tile{.width = side, .height = side};
  tile.rgb.reserve(size_t{kColours} * side * side);
  for (int64_t y = top; y < top + side; ++y) {
    const auto row = image.rgb.begin() + kColours * (y * image.width + left);
    tile.rgb.insert(tile.rgb.end(), row, row + int64_t{kColours} * side);
  }
  return tile;
}

class Idefics3Connector final : public Connector {
 public:
  Idefics3Connector(const Config& config, const Config& processor)
      : filter_(ReadFilter(processor, 1)), splits_(processor.Bool("do_image_splitting", true)) {
    TowerSpec& tower =
        spec_.tower = {.hidden = 1152, .ffn = 3072, .layers = 12, .heads = {.heads = 16}, .patch_side = 32};
    ReadSiglipSpec(config.Object("vision_config"), processor, spec_);
    tower.square_side = config.Int("scale_factor", {1, 128}, 2);
    if (tower.table_side % tower.square_side != 0) {
      config.Refuse("scale_factor", fmt::format("it must divide a tile's side of {} patches", tower.table_side));
    }
    spec_.placeholder = "<image>";
    spec_.image_token = config.Int("image_token_id", {0, std::numeric_limits<int>::max()}, 128257);
    spec_.most_tile_tokens = tower.table_side * tower.table_side / tower.square_patches();

    if (const Config tile = processor.Object("max_image_size");
        tile.Int("longest_edge", {1, kMaxSide}, 364) != spec_.tile_side) {
      tile.Refuse("longest_edge", fmt::format("rote needs tiles of the vision model's size, {}", spec_.tile_side));
    }
    if (processor.Bool("do_resize", true)) {
      long_side_ = processor.Has("size") ? processor.Object("size").Int("longest_edge", {1, 4 * kMaxSide}) : 1456;
    }
  }

  [[nodiscard]] const VisionSpec& spec() const override { return spec_; }

  [[nodiscard]] TiledImage Tile(Image image) const override {
    const int side = spec_.tile_side;
    if (long_side_ > 0) {
      Size size = Size{image.width, image.height}.WithLongSide(long_side_, 2);
      if (size.long_side() > kMaxSide) size = size.WithLongSide(kMaxSide, 1);
      image = Resize(image, size.width, size.height, filter_);
    }
    if (splits_) {
      const Size grid = GridOf({image.width, image.height}, side);
      image = Resize(image, grid.width, grid.height, filter_);
    }

    std::string tokens;
    for (int token = 0; token < spec_.most_tile_tokens; ++token) tokens += spec_.placeholder;
    TiledImage tiled;
    if (splits_ && std::max(image.width, image.height) > side) {
      for (int row = 0; row < image.height / side; ++row) {
        for (int col = 0; col < image.width / side; ++col) {
          tiled.tiles.push_back(Crop(image, col * side, row * side, side));
          tiled.text += fmt::format("{}<row_{}_col_{}>{}", kBoundary, row + 1, col + 1, tokens);
        }
        tiled.text += '\n';
      }
      tiled.text += '\n';
    }
    tiled.tiles.push_back(Resize(image, side, side, filter_));
    tiled.text += fmt::format("{0}<global-img>{1}{0}", kBoundary, tokens);
    return tiled;
  }

  // Joining a square of patches is the pixel shuffle.
  TowerWeights LoadWeights(int text_hidden, WeightStore& store) const override {
    TowerWeights weights = LoadSiglipWeights(spec_.tower, {"model.vision_model."}, store);
    const int joined = spec_.tower.hidden * spec_.tower.square_patches();
    weights.projections = {
        {.first = store.LoadLinear({{"model.connector.modality_projection.proj", text_hidden}}, joined)}};
    store.RefuseUnusedTensors("model.connector.");
    return weights;
  }

 private:
  VisionSpec spec_;
  Resample filter_;
  bool splits_;
  int long_side_ = 0;  // 0: images keep their size.
};

}  // namespace

std::unique_ptr<Connector> MakeIdefics3Connector(const Config& config, const Config& processor) {
  return std::make_unique<Idefics3Connector>(config, processor);
}

}  // namespace rote
