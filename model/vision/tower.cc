#include "model/vision/tower.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace rote {
namespace {

constexpr int kMostTiles = 32;

}  // namespace

Tower::Tower(const VisionSpec& spec, const TowerWeights& weights, int text_hidden, Backend& backend, DType activations,
             int tile_tokens)
    : vision_(&spec),
      spec_(&spec.tower),
      weights_(&weights),
      backend_(&backend),
      activations_(activations),
      text_hidden_(text_hidden) {
  // Enough patches to fill the device, in whole squares and whole tiles of rows.
  const int square = spec_->square_patches();
  const int wanted_rows = backend.Info().queues_work ? 8192 : 1024;
  slice_rows_ = RoundUp(wanted_rows, std::lcm(square, kRowTile));
  most_rows_ = RoundUp(std::max(tile_tokens * square, wanted_rows), square);
  slice_rows_ = std::min(slice_rows_, most_rows_);

  BufferPool& pool = backend.pool();
  const size_t rows = RoundUp(most_rows_, kRowTile);
  const size_t slice_rows = RoundUp(slice_rows_, kRowTile);
  const size_t element = SizeOf(activations);
  std::vector<int32_t> page_numbers(rows / kPageTokens + kMostTiles);
  std::iota(page_numbers.begin(), page_numbers.end(), 0);
  page_numbers_ = pool.Acquire(sizeof(int32_t) * page_numbers.size());
  Upload<int32_t>(backend, page_numbers_.data(), page_numbers);
  rows_ = pool.Acquire(sizeof(TokenRow) * rows);
  chunks_ = pool.Acquire(sizeof(RowRange) * kMostTiles * CeilDiv(most_rows_, slice_rows_));
  blends_ = pool.Acquire(sizeof(RowBlend) * rows);
  if (spec_->rope) cos_sin_ = pool.Acquire(sizeof(float) * rows * spec_->heads.head_dim);

  pixels_ = pool.Acquire(element * slice_rows_ * kColours * spec_->patch_side * spec_->patch_side);
  stem_workspace_ = pool.Acquire(backend.Conv2dWorkspaceBytes(StemShape(slice_rows_ / square), activations));
  attended_ = pool.Acquire(element * slice_rows * spec_->hidden);
  // A projection's inner rows are here too, in float32 unless they are an MLP's.
  const size_t inner_bytes = sizeof(float) * RoundUp(slice_rows_ / square, kRowTile) * square * spec_->hidden;
  activated_ = pool.Acquire(std::max(element * slice_rows * spec_->ffn, inner_bytes));
  residual_ = pool.Acquire(sizeof(float) * rows * spec_->hidden);
  for (Buffer* buffer : {&queries_, &keys_, &values_}) {
    *buffer = pool.Acquire(element * page_numbers.size() * kPageTokens * spec_->hidden);
  }
  features_.resize(weights.projections.size());
  for (Buffer& features : features_) features = pool.Acquire(sizeof(float) * (rows / square + kRowTile) * text_hidden);
}

void Tower::AddLimits(WorkLimits base, std::vector<WorkLimits>& stacks) const {
  base.activations = activations_;
  WorkLimits& layers = stacks.emplace_back(base);
  layers.rows = slice_rows_;
  layers.hidden = spec_->hidden;
  layers.ffn = spec_->ffn;
  layers.heads = spec_->heads;
  WorkLimits& projections = stacks.emplace_back(base);
  const int joined = spec_->square_patches() * spec_->hidden;
  projections.rows = slice_rows_ / spec_->square_patches();
  projections.hidden = std::max(joined, text_hidden_);
  projections.ffn = joined;
}

size_t Tower::CountFitting(std::span<const Image* const> tiles) const {
  size_t count = 0;
  for (int rows = 0; count < std::min<size_t>(tiles.size(), kMostTiles); ++count) {
    rows += spec_->TokensOf(*tiles[count]) * spec_->square_patches();
    if (rows > (count == 0 ? most_rows_ : slice_rows_)) break;
  }
  return count;
}

float* Tower::Features(int depth, int token) const {
  return features_[depth].data<float>() + int64_t{token} * text_hidden_;
}

void Tower::Describe(std::span<const Image* const> tiles) {
  std::vector<std::pair<int, int>> sizes;
  for (const Image* tile : tiles) sizes.emplace_back(tile->width, tile->height);
  if (sizes == std::exchange(sizes_, sizes)) return;
  PatchRows patches(*spec_, tiles);
  host_rows_ = std::move(patches.rows);
  Upload<TokenRow>(*backend_, rows_.data(), host_rows_);
  Upload<RowBlend>(*backend_, blends_.data(), patches.blends);
  if (spec_->rope) Upload<float>(*backend_, cos_sin_.data(), CosSin(*spec_->rope, patches.positions));
  host_chunks_.clear();
  for (int first = 0; first < std::ssize(host_rows_); first += slice_rows_) {
    RowRange* on_device = chunks_.data<RowRange>() + kMostTiles * host_chunks_.size();
    std::vector<RowRange>& chunks = host_chunks_.emplace_back();
    for (const RowRange tile : patches.tile_rows) {
      const int start = std::max(tile.first - first, 0);
      const int end = std::min(tile.first + tile.count - first, slice_rows_);
      if (start < end) chunks.push_back({start, end - start});
    }
    Upload<RowRange>(*backend_, on_device, chunks);
  }
}

StepView Tower::ViewOf(size_t slice) const {
  const size_t first = slice * slice_rows_;
  return {.rows = rows_.data<TokenRow>() + first,
          .pages = page_numbers_.data<int32_t>(),
          .prompt_chunks = chunks_.data<RowRange>() + kMostTiles * slice,
          .host_rows = std::span(host_rows_).subspan(first, std::min<size_t>(slice_rows_, host_rows_.size() - first)),
          .host_prompt_chunks = host_chunks_[slice]};
}

Matrix Tower::Slice(const Buffer& buffer, DType dtype, size_t slice) const {
  return {buffer.data<std::byte>() + SizeOf(dtype) * slice * slice_rows_ * spec_->hidden, dtype,
          ViewOf(slice).row_count(), spec_->hidden};
}

ConvShape Tower::StemShape(int squares) const {
  const ConvAxis axis{.input = spec_->square_pixels(), .kernel = spec_->patch_side, .stride = spec_->patch_side};
  return {.images = squares, .channels = kColours, .filters = spec_->hidden, .y = axis, .x = axis};
}

void Tower::Embed(std::span<const Image* const> tiles, size_t slice) {
  const Matrix stream = Slice(residual_, DType::kF32, slice);
  const int first = static_cast<int>(slice) * slice_rows_;
  const RowRange squares = {first / spec_->square_patches(), stream.rows / spec_->square_patches()};
  CutSquares(*spec_, tiles, squares, activations_, host_pixels_);
  backend_->Upload(pixels_.data(), host_pixels_);
  backend_->Blend(weights_->positions, blends_.data<RowBlend>() + first, stream);
  backend_->Conv2d({.shape = StemShape(squares.count),
                    .dtype = activations_,
                    .input = pixels_.data(),
                    .filters = weights_->stem,
                    .output = stream.data,
                    .adds_to_rows = true,
                    .workspace = stem_workspace_.data()});
}

// All that follows its keys and values.
void Tower::FinishLayer(int layer, size_t slice, Residual& residual) {
  const LayerWeights& weights = weights_->layers[layer];
  const int rows = residual.stream.rows;
  const Matrix attended{attended_.data(), activations_, rows, spec_->hidden};
  const Matrix activated{activated_.data(), activations_, rows, spec_->ffn};
  backend_->PagedAttention(Slice(queries_, activations_, slice), {keys_.data(), values_.data(), spec_->heads},
                           {.scale = static_cast<float>(1 / std::sqrt(spec_->heads.head_dim))}, ViewOf(slice),
                           attended);
  backend_->LinearAdd(attended, weights.mixer_output, {}, residual);
  backend_->NormGatedLinear(residual, weights.mlp_norm, weights.mlp.gate_up, {Activation::kGeluTanh}, activated);
  backend_->LinearAdd(activated, weights.mlp.down, {}, residual);
}

void Tower::Project(const Projection& projection, size_t slice, int depth) {
  const int square = spec_->square_patches();
  const Matrix patches = Slice(residual_, DType::kF32, slice);
  const int tokens = patches.rows / square;
  Residual joined{.stream = {patches.data, DType::kF32, tokens, square * patches.cols}};
  Residual features{
      .stream = {Features(depth, static_cast<int>(slice) * slice_rows_ / square), DType::kF32, tokens, text_hidden_}};
  const Weight& first = *projection.first.weight;
  if (projection.activation) {
    const Matrix activated{activated_.data(), activations_, tokens, first.outputs};
    backend_->NormGatedLinear(joined, projection.norm, projection.first, {*projection.activation}, activated);
    return backend_->LinearAdd(activated, projection.second, {.kept = 0}, features);
  }
  if (projection.second.weight == nullptr) {
    return backend_->NormProject(joined, nullptr, projection.norm, first, 0, features.stream);
  }
  Residual inner{.stream = {activated_.data(), DType::kF32, tokens, first.outputs}};
  backend_->NormProject(joined, nullptr, projection.norm, first, 0, inner.stream);
  backend_->NormProject(inner, nullptr, projection.second_norm, *projection.second.weight, 0, features.stream);
}

void Tower::Forward(std::span<const Image* const> tiles) {
  Describe(tiles);
  std::vector<Residual> slices;
  for (size_t slice = 0; slice < host_chunks_.size(); ++slice) {
    Embed(tiles, slice);
    slices.push_back({.stream = Slice(residual_, DType::kF32, slice)});
  }
  const std::vector<int>& deep_layers = vision_->deep_layers;
  for (int layer = 0; layer < spec_->layers; ++layer) {
    const LayerWeights& weights = weights_->layers[layer];
    for (size_t slice = 0; slice < slices.size(); ++slice) {
      backend_->NormQkvRopeStore(slices[slice], weights.mixer_norm, weights.qkv, {cos_sin_.data<float>()},
                                 ViewOf(slice), {keys_.data(), values_.data(), spec_->heads},
                                 Slice(queries_, activations_, slice));
    }
    const int deep = static_cast<int>(std::ranges::find(deep_layers, layer) - deep_layers.begin());
    const bool is_deep = deep < std::ssize(deep_layers);
    const bool is_last = layer + 1 == spec_->layers;
    for (size_t slice = 0; slice < slices.size(); ++slice) {
      FinishLayer(layer, slice, slices[slice]);
      // The slices share the workspace that holds an addend.
      if (slices.size() > 1 || is_deep || is_last) backend_->Settle(slices[slice]);
      if (is_deep) Project(weights_->projections[deep], slice, 1 + deep);
      if (!is_last) continue;
      backend_->Join(slices[slice].stream, {weights_->final_norm, /*kept=*/0}, slices[slice].stream);
      Project(weights_->projections.back(), slice, 0);
    }
  }
}

}  // namespace rote
