#ifndef ROTE_MODEL_VISION_TOWER_H_
#define ROTE_MODEL_VISION_TOWER_H_

#include <span>
#include <utility>
#include <vector>

#include "model/vision/connector.h"
#include "model/vision/patches.h"

namespace rote {

// Runs a vision transformer, in memory that it takes at the start. Only attention needs all of a tile's patches at
// once, so the ops take a slice of them at a time, and their workspaces stay small however large a tile is.
class Tower {
 public:
  // No tile will have more than `tile_tokens`.
  Tower(const VisionSpec& spec, const TowerWeights& weights, int text_hidden, Backend& backend, DType activations,
        int tile_tokens);

  // For Backend::Reserve.
  void AddLimits(WorkLimits base, std::vector<WorkLimits>& stacks) const;

  // How many of the first tiles it takes at once.
  [[nodiscard]] size_t CountFitting(std::span<const Image* const> tiles) const;
  void Forward(std::span<const Image* const> tiles);

  // A row for each token of those tiles. Depth 0 has the embeddings, and the others what follows that many layers.
  [[nodiscard]] float* Features(int depth, int token) const;

 private:
  void Describe(std::span<const Image* const> tiles);
  [[nodiscard]] StepView ViewOf(size_t slice) const;
  [[nodiscard]] Matrix Slice(const Buffer& buffer, DType dtype, size_t slice) const;
  [[nodiscard]] ConvShape StemShape(int squares) const;
  void Embed(std::span<const Image* const> tiles, size_t slice);
  void FinishLayer(int layer, size_t slice, Residual& residual);
  void Project(const Projection& projection, size_t slice, int depth);

  const VisionSpec* vision_;
  const TowerSpec* spec_;
  const TowerWeights* weights_;
  Backend* backend_;
  DType activations_;
  int text_hidden_;
  int slice_rows_;
  int most_rows_;

  // Of the last tiles, as the next often have the same sizes:
  std::vector<std::pair<int, int>> sizes_;
  std::vector<TokenRow> host_rows_;
  std::vector<std::vector<RowRange>> host_chunks_;  // By slice.
  Buffer rows_;
  Buffer chunks_;  // kMostTiles for each slice.
  Buffer blends_;
  Buffer cos_sin_;

  std::vector<std::byte> host_pixels_;
  Buffer page_numbers_;
  // Of one slice:
  Buffer pixels_;
  Buffer stem_workspace_;
  Buffer attended_;
  Buffer activated_;
  // Of all rows:
  Buffer residual_;
  Buffer queries_;
  Buffer keys_;  // One layer's pages, which every layer writes over.
  Buffer values_;
  std::vector<Buffer> features_;  // By depth.
};

}  // namespace rote

#endif  // ROTE_MODEL_VISION_TOWER_H_
