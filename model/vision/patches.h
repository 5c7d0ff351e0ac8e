#ifndef ROTE_MODEL_VISION_PATCHES_H_
#define ROTE_MODEL_VISION_PATCHES_H_

#include <span>
#include <vector>

#include "model/rope_table.h"
#include "model/vision/tower_spec.h"

// A tower's rows are patches: tile by tile, then square by square, and within a square row by row. So the patches of a
// token lie together, and to the stem each square is a small image of its own, whatever the tiles' shapes.
namespace rote {

// To the ops, each tile is a prompt whose rows all see each other.
struct PatchRows {
  PatchRows(const TowerSpec& spec, std::span<const Image* const> tiles);

  std::vector<TokenRow> rows;  // Row i has row i of the RoPE table.
  std::vector<GridPosition> positions;
  std::vector<RowBlend> blends;  // Of the table of position embeddings.
  std::vector<RowRange> tile_rows;
};

// Gives the stem's inputs for some of the tiles' squares: [squares, colours, height, width].
void CutSquares(const TowerSpec& spec, std::span<const Image* const> tiles, RowRange squares, DType dtype,
                std::vector<std::byte>& inputs);

}  // namespace rote

#endif  // ROTE_MODEL_VISION_PATCHES_H_
