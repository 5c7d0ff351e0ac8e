#include "model/vision/tower_spec.h"

#include <fmt/core.h>

namespace rote {
namespace {

PerColour ReadPerColour(const Config& processor, std::string_view key, Bounds<double> bounds, PerColour values) {
  const std::vector<double> given = processor.Numbers(key, bounds);
  if (given.size() > 1 && given.size() != kColours) processor.Refuse(key, "expected one number or three");
  for (size_t colour = 0; colour < kColours && !given.empty(); ++colour) values[colour] = given[colour % given.size()];
  return values;
}

}  // namespace

void ReadTowerLayers(const Config& config, const char* layers_key, const char* heads_key, TowerSpec& spec) {
  spec.hidden = config.Int("hidden_size", {1, 1 << 14}, spec.hidden);
  spec.ffn = config.Int("intermediate_size", {1, 1 << 16}, spec.ffn);
  spec.layers = config.Int(layers_key, {1, 1 << 10}, spec.layers);
  const int heads = config.Int(heads_key, {1, 1 << 9}, spec.heads.heads);
  spec.heads = {.heads = heads, .kv_heads = heads, .head_dim = spec.hidden / heads};
  if (spec.hidden % (2 * heads) != 0 || spec.heads.head_dim > 1 << 10) {
    config.Refuse(heads_key, "it must divide hidden_size into heads of an even size up to 1024");
  }
  for (const char* key : {"num_channels", "in_channels"}) {
    if (config.IsActive(key, kColours)) config.Refuse(key, "rote reads images as RGB");
  }
  const std::string activation = config.String("hidden_act", "gelu_pytorch_tanh");
  if (activation != "gelu_pytorch_tanh" && activation != "gelu_new") {
    config.Refuse("hidden_act", "rote supports gelu_pytorch_tanh");
  }
}

void ReadLevels(const Config& processor, PerColour default_mean, PerColour default_deviation, TowerSpec& spec) {
  const double factor = processor.Bool("do_rescale", true) ? processor.Number("rescale_factor", {0, 1}, 1.0 / 255) : 1;
  const bool normalises = processor.Bool("do_normalize", true);
  const PerColour mean = ReadPerColour(processor, "image_mean", {-255, 255}, default_mean);
  const PerColour deviation = ReadPerColour(processor, "image_std", {1e-3, 255}, default_deviation);
  for (int colour = 0; colour < kColours; ++colour) {
    for (int level = 0; level < std::ssize(spec.levels[colour]); ++level) {
      const double value = level * factor;
      spec.levels[colour][level] = static_cast<float>(normalises ? (value - mean[colour]) / deviation[colour] : value);
    }
  }
}

NormWeights LoadLayerNorm(const TowerSpec& spec, const std::string& name, int width, WeightStore& store) {
  return {.scale = store.LoadVector({{name, width}}),
          .epsilon = spec.norm_epsilon,
          .shift = store.LoadVector({{name, width}}, ".bias")};
}

std::vector<LayerWeights> LoadTowerLayers(const TowerSpec& spec, const TowerLayerNames& names, WeightStore& store) {
  const int hidden = spec.hidden;
  std::vector<LayerWeights> layers;
  for (int index = 0; index < spec.layers; ++index) {
    const std::string prefix = fmt::format("{}{}.", names.prefix, index);
    std::vector<WeightStore::Part> qkv;
    qkv.reserve(names.qkv.size());
    for (const std::string& name : names.qkv) {
      qkv.push_back({prefix + name, names.qkv.size() == 1 ? 3 * hidden : hidden});
    }
    LayerWeights& layer = layers.emplace_back();
    layer.mixer_norm = LoadLayerNorm(spec, prefix + names.attention_norm, hidden, store);
    layer.qkv = store.LoadLinear(qkv, hidden, /*has_bias=*/true);
    layer.mixer_output = store.LoadLinear({{prefix + names.attention_output, hidden}}, hidden, /*has_bias=*/true);
    layer.mlp_norm = LoadLayerNorm(spec, prefix + names.mlp_norm, hidden, store);
    layer.mlp.gate_up = store.LoadLinear({{prefix + names.up, spec.ffn}}, hidden, /*has_bias=*/true);
    layer.mlp.down = store.LoadLinear({{prefix + names.down, hidden}}, spec.ffn, /*has_bias=*/true);
  }
  store.RefuseUnusedTensors(names.prefix);
  return layers;
}

}  // namespace rote
