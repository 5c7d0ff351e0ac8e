#ifndef ROTE_MODEL_VISION_TOWER_SPEC_H_
#define ROTE_MODEL_VISION_TOWER_SPEC_H_

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "model/support/config.h"
#include "model/vision/image/image.h"
#include "model/weights/layer_weights.h"

namespace rote {

inline constexpr int kColours = 3;

// A vision transformer. It cuts a tile into squares of patches, and each square becomes one of the decoder's tokens.
struct TowerSpec {
  int hidden = 0;
  int ffn = 0;
  int layers = 0;
  HeadShape heads;
  int patch_side = 0;   // In pixels.
  int square_side = 1;  // In patches.
  int table_side = 0;   // Of the table of position embeddings, which is stretched over a tile's patches.
  float norm_epsilon = 1e-6F;
  std::optional<RopeSpec> rope = {};                      // Over a patch's row and column.
  std::array<std::array<float, 256>, kColours> levels{};  // The input that stands for each 8-bit level of each colour.

  [[nodiscard]] int square_patches() const { return square_side * square_side; }
  [[nodiscard]] int square_pixels() const { return square_side * patch_side; }  // Along one side.
  [[nodiscard]] int ColumnsOf(const Image& tile) const { return tile.width / square_pixels(); }
  [[nodiscard]] int TokensOf(const Image& tile) const { return tile.height / square_pixels() * ColumnsOf(tile); }
};

// Reads the sizes, whose absent keys mean what `spec` has.
void ReadTowerLayers(const Config& config, const char* layers_key, const char* heads_key, TowerSpec& spec);

// From the image processor's settings.
using PerColour = std::array<double, kColours>;
void ReadLevels(const Config& processor, PerColour default_mean, PerColour default_deviation, TowerSpec& spec);

// Makes a feature row of a square's patches, joined. With an activation it is an MLP, and else one weight, or two with
// a norm between.
struct Projection {
  NormWeights norm;
  Linear first;
  std::optional<Activation> activation = {};
  NormWeights second_norm = {};
  Linear second = {};
};

// Views of what a WeightStore owns.
struct TowerWeights {
  Linear stem;
  const float* positions = nullptr;  // [table_side, table_side, hidden]
  std::vector<LayerWeights> layers;
  NormWeights final_norm;  // Of each patch.
  // One for each of VisionSpec::deep_layers, and then that of the final norm's output.
  std::vector<Projection> projections;
};

// Less ".weight" or ".bias". Those after the first follow it, a layer's index and a dot.
struct TowerLayerNames {
  std::string prefix;
  std::string attention_norm;
  std::vector<std::string> qkv;  // One or three.
  std::string attention_output;
  std::string mlp_norm;
  std::string up;
  std::string down;
};

NormWeights LoadLayerNorm(const TowerSpec& spec, const std::string& name, int width, WeightStore& store);
std::vector<LayerWeights> LoadTowerLayers(const TowerSpec& spec, const TowerLayerNames& names, WeightStore& store);

}  // namespace rote

#endif  // ROTE_MODEL_VISION_TOWER_SPEC_H_
