#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "model/vision/connectors.h"
#include "model/vision/siglip.h"

namespace rote {
namespace {

// Bounds the matrix that adds up a square of patches. Published models have 18432.
constexpr int kMaxPoolInputs = 1 << 15;

class Gemma3Connector final : public Connector {
 public:
  Gemma3Connector(const Config& config, const Config& processor) : filter_(ReadFilter(processor, 2)) {
    TowerSpec& tower =
        spec_.tower = {.hidden = 768, .ffn = 3072, .layers = 12, .heads = {.heads = 12}, .patch_side = 16};
    ReadSiglipSpec(config.Object("vision_config"), processor, spec_);
    spec_.placeholder = "<start_of_image>";
    spec_.image_token = config.Int(config.Has("image_token_id") ? "image_token_id" : "image_token_index",
                                   {0, std::numeric_limits<int>::max()}, 262144);
    spec_.most_tile_tokens = config.Int("mm_tokens_per_image", {1, 1 << 14}, 256);
    spec_.tokens_see_each_other = true;

    tower.square_side = tower.table_side / static_cast<int>(std::sqrt(spec_.most_tile_tokens));
    const int64_t pooled = tower.square_patches();
    if (pooled * spec_.most_tile_tokens != int64_t{tower.table_side} * tower.table_side ||
        pooled * tower.hidden > kMaxPoolInputs) {
      config.Refuse("mm_tokens_per_image",
                    fmt::format("it must cut the image's {0}x{0} patches into equal squares of at most {1} values",
                                tower.table_side, kMaxPoolInputs));
    }
    if (processor.Bool("do_pan_and_scan", false)) processor.Refuse("do_pan_and_scan", "rote does not crop images");
    if (!processor.Bool("do_resize", true)) processor.Refuse("do_resize", "rote resizes images for the vision model");
    for (const char* key : {"height", "width"}) {
      if (const Config size = processor.Object("size"); size.Int(key, {1, 1 << 12}, 224) != spec_.tile_side) {
        size.Refuse(key, fmt::format("rote needs the vision model's size, {}", spec_.tile_side));
      }
    }
  }

  [[nodiscard]] const VisionSpec& spec() const override { return spec_; }

  [[nodiscard]] TiledImage Tile(Image image) const override {
    TiledImage tiled{.text = "\n\n" + spec_.placeholder};
    for (int token = 0; token < spec_.most_tile_tokens; ++token) tiled.text += "<image_soft_token>";
    tiled.text += "<end_of_image>\n\n";
    tiled.tiles.push_back(Resize(image, spec_.tile_side, spec_.tile_side, filter_));
    return tiled;
  }

  // The average pool is a sum, as ones are exact in every type. The RMSNorm cancels the factor, given a larger epsilon.
  TowerWeights LoadWeights(int text_hidden, WeightStore& store) const override {
    TowerWeights weights = LoadSiglipWeights(
        spec_.tower,
        {"vision_tower.vision_model.", "vision_tower.", "model.vision_tower.vision_model.", "model.vision_tower."},
        store);
    const std::string norm = "mm_soft_emb_norm.weight";
    const std::string prefix = store.FindPrefix({"multi_modal_projector.", "model.multi_modal_projector."}, norm);
    const int hidden = spec_.tower.hidden;
    const int pooled = spec_.tower.square_patches();
    const WeightStore::Part second = {
        .name = prefix + "mm_input_projection_weight", .outputs = text_hidden, .suffix = "", .is_transposed = true};
    weights.projections = {{.first = {store.MakeSum(pooled, hidden)},
                            .second_norm = {.scale = store.LoadVector({{prefix, hidden}}, norm, /*added=*/1),
                                            .epsilon = spec_.tower.norm_epsilon * static_cast<float>(pooled * pooled)},
                            .second = store.LoadLinear({second}, hidden)}};
    store.RefuseUnusedTensors(prefix);
    return weights;
  }

 private:
  VisionSpec spec_;
  Resample filter_;
};

}  // namespace

std::unique_ptr<Connector> MakeGemma3Connector(const Config& config, const Config& processor) {
  return std::make_unique<Gemma3Connector>(config, processor);
}

}  // namespace rote
