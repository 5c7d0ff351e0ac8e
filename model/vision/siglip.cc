#include "model/vision/siglip.h"

namespace rote {

void ReadSiglipSpec(const Config& vision_config, const Config& processor, VisionSpec& vision) {
  TowerSpec& spec = vision.tower;
  ReadTowerLayers(vision_config, "num_hidden_layers", "num_attention_heads", spec);
  vision.tile_side = vision_config.Int("image_size", {8, 1 << 12}, 224);
  spec.patch_side =
      vision_config.Int("patch_size", {CeilDiv(vision.tile_side, 128), vision.tile_side}, spec.patch_side);
  spec.table_side = vision.tile_side / spec.patch_side;
  spec.norm_epsilon = static_cast<float>(vision_config.Number("layer_norm_eps", {0, 1}, spec.norm_epsilon));
  ReadLevels(processor, {0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}, spec);
}

TowerWeights LoadSiglipWeights(const TowerSpec& spec, const std::vector<std::string>& prefixes, WeightStore& store) {
  const std::string tower = store.FindPrefix(prefixes, "post_layernorm.weight");
  const std::string stem = tower + "embeddings.patch_embedding";
  const int side = spec.patch_side;
  const int positions = spec.table_side * spec.table_side;
  const TowerLayerNames names = {.prefix = tower + "encoder.layers.",
                                 .attention_norm = "layer_norm1",
                                 .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                                 .attention_output = "self_attn.out_proj",
                                 .mlp_norm = "layer_norm2",
                                 .up = "mlp.fc1",
                                 .down = "mlp.fc2"};
  return {.stem = {store.KeepMatrix(store.ReadFloats(stem + ".weight", {spec.hidden, kColours, side, side}),
                                    kColours * side * side),
                   store.LoadVector({{stem, spec.hidden}}, ".bias")},
          .positions = store.KeepFloats(
              store.ReadFloats(tower + "embeddings.position_embedding.weight", {positions, spec.hidden})),
          .layers = LoadTowerLayers(spec, names, store),
          .final_norm = LoadLayerNorm(spec, tower + "post_layernorm", spec.hidden, store)};
}

}  // namespace rote
