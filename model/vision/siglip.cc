#include "model/vision/siglip.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/error.h"

namespace rote {
namespace {

std::vector<double> ReadPerColour(const Config& processor, std::string_view key, Bounds<double> bounds) {
  std::vector<double> values = processor.Numbers(key, bounds);
  if (values.size() <= 1) values.assign(kColours, values.empty() ? 0.5 : double{values[0]});
  if (values.size() != kColours) processor.Refuse(key, "expected one number or three");
  return values;
}

void ReadLevels(const Config& processor, SiglipSpec& spec) {
  const double factor = processor.Bool("do_rescale", true) ? processor.Number("rescale_factor", {0, 1}, 1.0 / 255) : 1;
  const bool normalises = processor.Bool("do_normalize", true);
  const std::vector<double> mean = ReadPerColour(processor, "image_mean", {-255, 255});
  const std::vector<double> deviation = ReadPerColour(processor, "image_std", {1e-3, 255});
  for (int colour = 0; colour < kColours; ++colour) {
    for (int level = 0; level < std::ssize(spec.levels[colour]); ++level) {
      const double value = level * factor;
      spec.levels[colour][level] = static_cast<float>(normalises ? (value - mean[colour]) / deviation[colour] : value);
    }
  }
}

// From [height, width, colours] levels to [colours, height, width] inputs, of which `Bits` has the size.
template <typename Bits>
void ToPlanes(const SiglipSpec& spec, const Image& tile, DType dtype, std::byte* planes) {
  for (int colour = 0; colour < kColours; ++colour) {
    std::array<Bits, 256> inputs{};
    Convert(spec.levels[colour].data(), DType::kF32, inputs.data(), dtype, inputs.size());
    for (size_t at = colour; at < tile.rgb.size(); at += kColours, planes += sizeof(Bits)) {
      std::memcpy(planes, &inputs[tile.rgb[at]], sizeof(Bits));
    }
  }
}

}  // namespace

SiglipSpec ReadSiglipSpec(const Config& vision_config, const Config& processor, SiglipSpec spec) {
  const Config& config = vision_config;
  spec.hidden = config.Int("hidden_size", {1, 1 << 14}, spec.hidden);
  spec.ffn = config.Int("intermediate_size", {1, 1 << 16}, spec.ffn);
  spec.layers = config.Int("num_hidden_layers", {1, 1 << 10}, spec.layers);
  const int heads = config.Int("num_attention_heads", {1, 1 << 9}, spec.heads.heads);
  spec.heads = {.heads = heads, .kv_heads = heads, .head_dim = spec.hidden / heads};
  if (spec.hidden % (2 * heads) != 0 || spec.heads.head_dim > 1 << 10) {
    config.Refuse("num_attention_heads", "it must divide hidden_size into heads of an even size up to 1024");
  }
  spec.tile_side = config.Int("image_size", {8, 1 << 12}, spec.tile_side);
  spec.patch_side = config.Int("patch_size", {CeilDiv(spec.tile_side, 128), spec.tile_side}, spec.patch_side);
  spec.norm_epsilon = static_cast<float>(config.Number("layer_norm_eps", {0, 1}, spec.norm_epsilon));
  if (config.IsActive("num_channels", kColours)) config.Refuse("num_channels", "rote reads images as RGB");
  const std::string activation = config.String("hidden_act", "gelu_pytorch_tanh");
  if (activation != "gelu_pytorch_tanh" && activation != "gelu_new") {
    config.Refuse("hidden_act", "rote supports gelu_pytorch_tanh");
  }
  ReadLevels(processor, spec);
  return spec;
}

SiglipWeights LoadSiglipWeights(const SiglipSpec& spec, WeightStore& store) {
  const int hidden = spec.hidden;
  const auto load_norm = [&](const std::string& name) -> NormWeights {
    return {.scale = store.LoadVector({{name, hidden}}),
            .epsilon = spec.norm_epsilon,
            .shift = store.LoadVector({{name, hidden}}, ".bias")};
  };
  const std::string tower = store.FindPrefix(spec.prefixes, "post_layernorm.weight");
  SiglipWeights weights;
  weights.stem = store.LoadFilters({tower + "embeddings.patch_embedding", hidden}, kColours, spec.patch_side);
  weights.positions = store.LoadLinear({{tower + "embeddings.position_embedding", spec.patches()}}, hidden).weight;
  for (int index = 0; index < spec.layers; ++index) {
    const std::string prefix = fmt::format("{}encoder.layers.{}.", tower, index);
    const auto attention = [&](const char* name) { return WeightStore::Part{prefix + "self_attn." + name, hidden}; };
    LayerWeights& layer = weights.layers.emplace_back();
    layer.mixer_norm = load_norm(prefix + "layer_norm1");
    layer.qkv =
        store.LoadLinear({attention("q_proj"), attention("k_proj"), attention("v_proj")}, hidden, /*has_bias=*/true);
    layer.mixer_output = store.LoadLinear({attention("out_proj")}, hidden, /*has_bias=*/true);
    layer.mlp_norm = load_norm(prefix + "layer_norm2");
    layer.mlp.gate_up = store.LoadLinear({{prefix + "mlp.fc1", spec.ffn}}, hidden, /*has_bias=*/true);
    layer.mlp.down = store.LoadLinear({{prefix + "mlp.fc2", hidden}}, spec.ffn, /*has_bias=*/true);
  }
  weights.final_norm = load_norm(tower + "post_layernorm");
  store.RefuseUnusedTensors(tower + "encoder.");
  return weights;
}

SiglipTower::SiglipTower(const SiglipSpec& spec, SiglipWeights weights, Backend& backend, DType activations,
                         int max_tiles)
    : spec_(&spec),
      weights_(std::move(weights)),
      backend_(&backend),
      activations_(activations),
      host_pixels_(SizeOf(activations) * kColours * spec.tile_side * spec.tile_side) {
  BufferPool& pool = backend.pool();
  const size_t rows = RoundUp(max_tiles * RoundUp(spec.patches(), kPageTokens), kRowTile);
  pixels_ = pool.Acquire(host_pixels_.size() * max_tiles);
  size_t workspace_bytes = 1;
  for (int tiles = 1; tiles <= max_tiles; ++tiles) {
    workspace_bytes = std::max(workspace_bytes, backend.Conv2dWorkspaceBytes(StemShape(tiles), activations));
  }
  stem_workspace_ = pool.Acquire(workspace_bytes);
  residual_ = pool.Acquire(sizeof(float) * rows * spec.hidden);
  activated_ = pool.Acquire(SizeOf(activations) * rows * spec.ffn);
  for (Buffer* buffer : {&queries_, &attended_, &keys_, &values_}) {
    *buffer = pool.Acquire(SizeOf(activations) * rows * spec.hidden);
  }
  DescribeRows(max_tiles);
}

// Fewer tiles use the start of each array.
void SiglipTower::DescribeRows(int max_tiles) {
  const int patches = spec_->patches();
  const int pages_per_tile = CeilDiv(patches, kPageTokens);
  std::vector<int32_t> positions;
  for (int tile = 0; tile < max_tiles; ++tile) {
    host_chunks_.push_back({.first = tile * patches, .count = patches});
    for (int patch = 0; patch < patches; ++patch) {
      host_rows_.push_back({.position = patch, .last_key = patches - 1, .page_table = tile * pages_per_tile});
      positions.push_back(patch);
    }
  }
  std::vector<int32_t> page_numbers(static_cast<size_t>(max_tiles) * pages_per_tile);
  std::iota(page_numbers.begin(), page_numbers.end(), 0);
  rows_ = Uploaded(*backend_, host_rows_);
  chunks_ = Uploaded(*backend_, host_chunks_);
  page_numbers_ = Uploaded(*backend_, page_numbers);
  positions_ = Uploaded(*backend_, positions);
}

ConvShape SiglipTower::StemShape(int tiles) const {
  const ConvAxis axis{.input = spec_->tile_side, .kernel = spec_->patch_side, .stride = spec_->patch_side};
  return {.images = tiles, .channels = kColours, .filters = spec_->hidden, .y = axis, .x = axis};
}

void SiglipTower::UploadPixels(std::span<const Image* const> tiles) {
  const auto to_planes = activations_ == DType::kF32 ? ToPlanes<uint32_t> : ToPlanes<uint16_t>;
  auto* to = pixels_.data<std::byte>();
  for (const Image* tile : tiles) {
    Require(tile->width == spec_->tile_side && tile->height == spec_->tile_side, "a tile has the tower's size");
    to_planes(*spec_, *tile, activations_, host_pixels_.data());
    backend_->Upload(to, host_pixels_);
    to += host_pixels_.size();
  }
}

Residual SiglipTower::Forward(std::span<const Image* const> tiles) {
  Require(tiles.size() <= host_chunks_.size(), "the tiles are within the tower's limit");
  const int count = static_cast<int>(tiles.size());
  const int rows = count * spec_->patches();
  const StepView step{.rows = rows_.data<TokenRow>(),
                      .pages = page_numbers_.data<int32_t>(),
                      .prompt_chunks = chunks_.data<RowRange>(),
                      .host_rows = std::span(host_rows_).first(rows),
                      .host_prompt_chunks = std::span(host_chunks_).first(count)};
  const PagedKv kv{.keys = keys_.data(), .values = values_.data(), .shape = spec_->heads};
  const AttentionSettings attention{.scale = static_cast<float>(1 / std::sqrt(spec_->heads.head_dim))};
  Residual residual{.stream = {residual_.data(), DType::kF32, rows, spec_->hidden}};
  const Matrix queries{queries_.data(), activations_, rows, spec_->hidden};
  const Matrix attended{attended_.data(), activations_, rows, spec_->hidden};
  const Matrix activated{activated_.data(), activations_, rows, spec_->ffn};

  UploadPixels(tiles);
  backend_->Embed(*weights_.positions, positions_.data<int32_t>(), nullptr, 1, residual);
  backend_->Conv2d({.shape = StemShape(count),
                    .dtype = activations_,
                    .input = pixels_.data(),
                    .filters = weights_.stem,
                    .output = residual.stream.data,
                    .adds_to_rows = true,
                    .workspace = stem_workspace_.data()});
  for (const LayerWeights& layer : weights_.layers) {
    backend_->NormQkvRopeStore(residual, layer.mixer_norm, layer.qkv, {}, step, kv, queries);
    backend_->PagedAttention(queries, kv, attention, step, attended);
    backend_->LinearAdd(attended, layer.mixer_output, {}, residual);
    backend_->NormGatedLinear(residual, layer.mlp_norm, layer.mlp.gate_up, Activation::kGeluTanh, activated);
    backend_->LinearAdd(activated, layer.mlp.down, {}, residual);
  }
  return residual;
}

}  // namespace rote
