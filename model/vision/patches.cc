#include "model/vision/patches.h"

#include <algorithm>
#include <cstring>

namespace rote {
namespace {

// The two entries of the table between which a patch lies, when the corners of both grids meet.
std::array<RowBlend::Term, 2> Neighbours(int patch, int patches, int entries) {
  const double place = static_cast<double>(patch) * (entries - 1) / std::max(patches - 1, 1);
  const int before = static_cast<int>(place);
  const auto past = static_cast<float>(place - before);
  return {{{before, 1 - past}, {std::min(before + 1, entries - 1), past}}};
}

// `Bits` has the inputs' size.
template <typename Bits>
void CutAs(const TowerSpec& spec, std::span<const Image* const> tiles, RowRange squares, DType dtype, std::byte* to) {
  std::array<std::array<Bits, 256>, kColours> inputs{};
  for (int colour = 0; colour < kColours; ++colour) {
    Convert(spec.levels[colour].data(), DType::kF32, inputs[colour].data(), dtype, inputs[colour].size());
  }
  const int64_t side = spec.square_pixels();
  auto tile = tiles.begin();
  for (int square = squares.first, left = squares.count; left > 0; ++square, --left) {
    for (; square >= spec.TokensOf(**tile); ++tile) square -= spec.TokensOf(**tile);
    const int columns = spec.ColumnsOf(**tile);
    const int64_t row_levels = int64_t{kColours} * (*tile)->width;
    const uint8_t* corner =
        &(*tile)->rgb[side * (square / columns * row_levels + int64_t{square % columns} * kColours)];
    for (int colour = 0; colour < kColours; ++colour) {
      for (int y = 0; y < side; ++y) {
        const uint8_t* levels = corner + y * row_levels + colour;
        for (int x = 0; x < side; ++x, levels += kColours, to += sizeof(Bits)) {
          std::memcpy(to, &inputs[colour][*levels], sizeof(Bits));
        }
      }
    }
  }
}

}  // namespace

PatchRows::PatchRows(const TowerSpec& spec, std::span<const Image* const> tiles) {
  const int side = spec.square_side;
  int first_page = 0;
  for (const Image* tile : tiles) {
    const int columns = spec.ColumnsOf(*tile);
    const int count = spec.TokensOf(*tile) * spec.square_patches();
    const int first = static_cast<int>(rows.size());
    tile_rows.push_back({first, count});
    for (int patch = 0; patch < count; ++patch) {
      const int square = patch / spec.square_patches();
      const int y = square / columns * side + patch / side % side;
      const int x = square % columns * side + patch % side;
      rows.push_back({.position = patch, .last_key = count - 1, .page_table = first_page, .rope_offset = first});
      positions.push_back({0, y, x});
      RowBlend::Term* term = blends.emplace_back().terms;
      for (const auto [row, of_row] : Neighbours(y, count / (columns * side), spec.table_side)) {
        for (const auto [column, of_column] : Neighbours(x, columns * side, spec.table_side)) {
          *term++ = {row * spec.table_side + column, of_row * of_column};
        }
      }
    }
    first_page += CeilDiv(count, kPageTokens);
  }
}

void CutSquares(const TowerSpec& spec, std::span<const Image* const> tiles, RowRange squares, DType dtype,
                std::vector<std::byte>& inputs) {
  inputs.resize(SizeOf(dtype) * squares.count * kColours * spec.square_pixels() * spec.square_pixels());
  (dtype == DType::kF32 ? CutAs<uint32_t> : CutAs<uint16_t>)(spec, tiles, squares, dtype, inputs.data());
}

}  // namespace rote
