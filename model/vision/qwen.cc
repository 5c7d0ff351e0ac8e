#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "kernels/error.h"
#include "model/families/gguf_keys.h"
#include "model/vision/connectors.h"

// The images of Qwen3-VL and Qwen3.5. A picture is one tile of about its own size.
namespace rote {
namespace {

constexpr int kMostPixels = 1 << 26;
constexpr int kLongestShape = 200;  // As a ratio of the sides.

RopeSpec ReadPatchRope(const Config& config, int head_dim) {
  if (head_dim % 4 != 0) config.Refuse("num_heads", "it must divide hidden_size into heads of a multiple of 4");
  const Config settings = config.Object("rope_parameters");
  const std::string type = settings.String("rope_type", "axial");
  if (type != "axial" && type != "default") settings.Refuse("rope_type", "rote supports axial here");
  const double theta = settings.Number("rope_theta", {2, 1e15}, 1e4);
  RopeSpec rope = {.head_dim = head_dim};
  for (const uint8_t axis : {1, 2}) {
    for (int i = 0; i < head_dim / 4; ++i) {
      rope.frequencies.push_back(static_cast<float>(std::pow(theta, -4.0 * i / head_dim)));
      rope.axes.push_back(axis);
    }
  }
  return rope;
}

class QwenConnector final : public Connector {
 public:
  QwenConnector(const Config& whole, const Config& processor, bool is_gguf)
      : filter_(ReadFilter(processor, 3)), is_gguf_(is_gguf) {
    const Config config = whole.Object("vision_config");
    TowerSpec& tower = spec_.tower = {.hidden = 1152, .ffn = 4304, .layers = 27, .heads = {.heads = 16}};
    ReadTowerLayers(config, "depth", "num_heads", tower);
    tower.patch_side = config.Int("patch_size", {2, 64}, 16);
    tower.square_side = config.Int("spatial_merge_size", {1, 8}, 2);
    tower.table_side = static_cast<int>(std::sqrt(config.Int("num_position_embeddings", {1, 1 << 16}, 2304)));
    tower.rope = ReadPatchRope(config, tower.heads.head_dim);
    frames_ = config.Int("temporal_patch_size", {1, 8}, 2);

    const bool is_vl = whole.String("model_type") == "qwen3_vl";
    std::vector<int>& deep = spec_.deep_layers;
    constexpr const char* kDeepKey = "deepstack_visual_indexes";
    if (is_vl) deep = config.Has(kDeepKey) ? config.Ints(kDeepKey, {0, tower.layers - 1}) : std::vector{8, 16, 24};
    if (std::ranges::adjacent_find(deep, std::greater_equal()) != deep.end() ||
        (!deep.empty() && deep.back() >= tower.layers)) {
      config.Refuse(kDeepKey, "expected rising numbers of the tower's layers");
    }
    spec_.placeholder = kQwenImageToken;
    spec_.image_token = whole.Int("image_token_id", {0, std::numeric_limits<int>::max()}, is_vl ? 151655 : 248056);
    ReadProcessor(processor);
  }

  [[nodiscard]] const VisionSpec& spec() const override { return spec_; }

  [[nodiscard]] TiledImage Tile(Image image) const override {
    const auto [shorter, longer] = std::minmax(image.width, image.height);
    if (longer > int64_t{kLongestShape} * shorter) {
      throw InputError(fmt::format("an image of {}x{} pixels is too narrow; the model takes sides up to {} to 1",
                                   image.width, image.height, kLongestShape),
                       "invalid_image");
    }
    TiledImage tiled;
    tiled.tiles.push_back(Resize(image, FitSide(image, image.width), FitSide(image, image.height), filter_));
    for (int token = spec_.tower.TokensOf(tiled.tiles[0]); token > 0; --token) tiled.text += spec_.placeholder;
    return tiled;
  }

  TowerWeights LoadWeights(int text_hidden, WeightStore& store) const override {
    const TowerSpec& tower = spec_.tower;
    const std::string root = is_gguf_ ? "v." : store.FindPrefix({"model.visual.", "visual."}, "pos_embed.weight");
    const auto name = [&](const std::string& in_folder, const std::string& in_gguf) {
      return is_gguf_ ? in_gguf : root + in_folder;
    };
    const TowerLayerNames names =
        is_gguf_ ? TowerLayerNames{"v.blk.", "ln1", {"attn_qkv"}, "attn_out", "ln2", "ffn_up", "ffn_down"}
                 : TowerLayerNames{root + "blocks.", "norm1",          {"attn.qkv"},    "attn.proj",
                                   "norm2",          "mlp.linear_fc1", "mlp.linear_fc2"};
    TowerWeights weights = {
        .stem = LoadStem(name("patch_embed.proj", "v.patch_embd"), store),
        .positions = store.KeepFloats(store.ReadFloats(name("pos_embed", "v.position_embd") + ".weight",
                                                       {int64_t{tower.table_side} * tower.table_side, tower.hidden})),
        .layers = LoadTowerLayers(tower, names, store),
        .final_norm = LoadLayerNorm(tower, name("merger.norm", "v.post_ln"), tower.hidden, store)};
    const int joined = tower.square_patches() * tower.hidden;
    const auto add_merger = [&](NormWeights norm, const std::string& first, const std::string& second) {
      weights.projections.push_back({.norm = norm,
                                     .first = store.LoadLinear({{first, joined}}, joined, /*has_bias=*/true),
                                     .activation = Activation::kGeluErf,
                                     .second = store.LoadLinear({{second, text_hidden}}, joined, /*has_bias=*/true)});
    };
    for (size_t index = 0; index < spec_.deep_layers.size(); ++index) {
      const std::string merger = name(fmt::format("deepstack_merger_list.{}.", index),
                                      fmt::format("v.deepstack.{}.", spec_.deep_layers[index]));
      const std::string linear = merger + (is_gguf_ ? "fc" : "linear_fc");
      add_merger(LoadLayerNorm(tower, merger + "norm", joined, store), linear + "1", linear + "2");
    }
    add_merger({}, name("merger.linear_fc1", "mm.0"), name("merger.linear_fc2", "mm.2"));
    store.RefuseUnusedTensors(is_gguf_ ? "" : root);
    return weights;
  }

 private:
  void ReadProcessor(const Config& processor) {
    TowerSpec& tower = spec_.tower;
    ReadLevels(processor, {0.48145466, 0.4578275, 0.40821073}, {0.26862954, 0.26130258, 0.27577711}, tower);
    if (!processor.Bool("do_resize", true)) processor.Refuse("do_resize", "rote resizes images for the vision model");
    for (const auto& [key, size] : {std::pair("patch_size", tower.patch_side), {"merge_size", tower.square_side}}) {
      if (processor.IsActive(key, size)) processor.Refuse(key, fmt::format("the vision model's is {}", size));
    }
    // Despite their names, the edges are areas.
    const auto read_area = [&](const char* key, const char* size_key, int least, int fallback) {
      if (processor.Has(key)) return processor.Int(key, {least, kMostPixels});
      return processor.Object("size").Int(size_key, {least, kMostPixels},
                                          processor.Has("size") ? std::nullopt : std::optional(fallback));
    };
    least_pixels_ = read_area("min_pixels", "shortest_edge", 1, 56 * 56);
    most_pixels_ = read_area("max_pixels", "longest_edge", least_pixels_, 28 * 28 * 1280);

    // Rounding up adds at most a row and a column to a small picture, and a narrow one keeps one row.
    const double square = tower.square_pixels() * tower.square_pixels();
    const auto longest_side = [&](double pixels) { return std::sqrt(kLongestShape * pixels / square); };
    const double most = std::max({most_pixels_ / square, longest_side(most_pixels_),
                                  least_pixels_ / square + 2 * longest_side(least_pixels_) + 1});
    spec_.most_tile_tokens = static_cast<int>(std::ceil(most));
  }

  // To whole squares, halves to even. If the area is then out of bounds, the picture is scaled to the bound first.
  [[nodiscard]] int FitSide(const Image& image, int side) const {
    const double unit = spec_.tower.square_pixels();
    const auto rounded = [&](int any) { return std::nearbyint(any / unit) * unit; };
    const double area = static_cast<double>(image.width) * image.height;
    const double rounded_area = rounded(image.width) * rounded(image.height);
    if (rounded_area > most_pixels_) {
      return static_cast<int>(std::max(std::floor(side / std::sqrt(area / most_pixels_) / unit), 1.0) * unit);
    }
    if (rounded_area >= least_pixels_) return static_cast<int>(rounded(side));
    return static_cast<int>(std::ceil(side * std::sqrt(least_pixels_ / area) / unit) * unit);
  }

  // A still picture fills every frame, so the frames' filters add up.
  Linear LoadStem(const std::string& name, WeightStore& store) const {
    const int hidden = spec_.tower.hidden;
    const int side = spec_.tower.patch_side;
    std::vector<float> filters;
    if (is_gguf_) {
      filters = store.ReadFloats(name + ".weight", {hidden, kColours, side, side});
      std::ranges::transform(filters, store.ReadFloats(name + ".weight.1", {hidden, kColours, side, side}),
                             filters.begin(), std::plus());
    } else {
      const std::vector<float> stored = store.ReadFloats(name + ".weight", {hidden, kColours, frames_, side, side});
      const size_t plane = static_cast<size_t>(side) * side;
      filters.resize(stored.size() / frames_);
      for (size_t i = 0; i < stored.size(); ++i) filters[i / plane / frames_ * plane + i % plane] += stored[i];
    }
    return {store.KeepMatrix(std::move(filters), kColours * side * side), store.LoadVector({{name, hidden}}, ".bias")};
  }

  VisionSpec spec_;
  Resample filter_;
  bool is_gguf_;
  int frames_ = 0;
  int least_pixels_ = 0;
  int most_pixels_ = 0;
};

}  // namespace

std::unique_ptr<Connector> MakeQwenConnector(const Config& config, const Config& processor) {
  return std::make_unique<QwenConnector>(config, processor, /*is_gguf=*/false);
}

// The keys are respelt as the two configs. Where it has none, the values are those that Qwen publishes.
std::unique_ptr<Connector> MakeQwenConnector(const GgufFile& file, int32_t image_token) {
  constexpr std::string_view kTypeKey = "clip.projector_type";
  if (file.ValueOr<std::string_view>(kTypeKey, "") != "qwen3vl_merger") {
    file.Refuse(kTypeKey, "rote reads the image encoders of Qwen3-VL and Qwen3.5, whose type is qwen3vl_merger");
  }
  GgufKeys keys(file, "clip.vision");
  const double table_side = std::floor(keys.TakeSize("image_size") / keys.TakeSize("patch_size"));
  Json tower = {{"num_position_embeddings", static_cast<int64_t>(std::min(table_side * table_side, 1e9))},
                {"deepstack_visual_indexes", Json::array()}};
  keys.Respell({{"embedding_length", "hidden_size"},
                {"feed_forward_length", "intermediate_size"},
                {"block_count", "depth"},
                {"attention.head_count", "num_heads"},
                {"patch_size", "patch_size"},
                {"spatial_merge_size", "spatial_merge_size"}},
               tower);
  const Json is_deep = keys.Take("is_deepstack_layers");
  for (size_t layer = 0; is_deep.is_array() && layer < is_deep.size(); ++layer) {
    if (is_deep[layer] != 0) tower["deepstack_visual_indexes"].push_back(layer);
  }
  Json processor = {{"min_pixels", 1 << 16}, {"max_pixels", 1 << 24}, {"image_mean", 0.5}, {"image_std", 0.5}};
  keys.Respell({{"image_mean", "image_mean"},
                {"image_std", "image_std"},
                {"image_min_pixels", "min_pixels"},
                {"image_max_pixels", "max_pixels"}},
               processor);
  const std::string name = file.path().string() + ", read as a config";
  const Json config = {{"model_type", "qwen3_vl"}, {"image_token_id", image_token}, {"vision_config", tower}};
  return std::make_unique<QwenConnector>(Config(config, name), Config(processor, name), /*is_gguf=*/true);
}

}  // namespace rote
