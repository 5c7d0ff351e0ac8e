#ifndef ROTE_KERNELS_QUANT_LAYOUT_H_
#define ROTE_KERNELS_QUANT_LAYOUT_H_

#include <array>
#include <cstdint>

#include "kernels/tensor.h"

namespace rote {

inline constexpr int kGroupElements = 32;
inline constexpr int kPieceColumns = 128;  // A GPU pads packed rows to a multiple of this.
inline constexpr int kTileRows = 16;       // That a GPU multiplies at once, in one layout.
inline constexpr int kMostSegments = 4;    // Runs of rows with one layout, in a packed weight on a GPU.

// What a code stands for before it is scaled: itself, an entry of a table of 16, or an 8-bit float.
enum class Levels : uint8_t { kIntegers, kTable, kE4M3 };

// How much a back end keeps of a quantised matrix: the codes, and for every `span` of them a 16-bit scale and perhaps a
// 16-bit offset. Each back end arranges those for its own instructions.
struct PackedLayout {
  int code_bits;
  int span;
  bool has_offsets = false;
  Levels levels = Levels::kIntegers;

  // The integer code that stands for 0 where there are no offsets.
  [[nodiscard]] ROTE_HOST_DEVICE constexpr int centre() const { return 1 << (code_bits - 1); }
  [[nodiscard]] ROTE_HOST_DEVICE constexpr int number_bytes(int columns) const {
    return CeilDiv(columns, span) * (has_offsets ? 4 : 2);
  }
  [[nodiscard]] ROTE_HOST_DEVICE constexpr int bytes(int columns) const {
    return columns / 8 * code_bits + number_bytes(columns);
  }

  // Codes are stored as bit planes whose widths are powers of two: the low bits, and the one or two above them.
  [[nodiscard]] ROTE_HOST_DEVICE constexpr int low_bits() const { return code_bits == 8 ? 8 : code_bits >= 4 ? 4 : 2; }
  [[nodiscard]] ROTE_HOST_DEVICE constexpr int high_bits() const { return code_bits - low_bits(); }

  bool operator==(const PackedLayout&) const = default;
};

// Those that the kernels are compiled for.
inline constexpr auto kPackedLayouts = std::to_array<PackedLayout>({
    {4, 32, true},
    {6, 16},
    {8, 32},
    {4, 32},
    {4, 128, true},
    {5, 32},
    {5, 32, true},
    {4, 32, false, Levels::kTable},
    {3, 16},
    {2, 16, true},
    {4, 16, false, Levels::kTable},
    {8, 128, false, Levels::kE4M3},
});

inline constexpr uint32_t kEachByte = 0x01010101;
inline constexpr int kGroupQuads = kGroupElements / 4;

// A quad is four codes, a byte each. Eight quads fill one word for each of their bits: the low planes of quads 0, 1, …
// lie side by side in the bytes of the first words, and the high planes likewise in the rest.
template <int kCodeBits, typename Word>
constexpr std::array<Word, kCodeBits> PackQuads(const std::array<Word, kGroupQuads>& quads) {
  constexpr int kLow = PackedLayout{kCodeBits}.low_bits();
  constexpr int kHigh = kCodeBits - kLow;
  std::array<Word, kCodeBits> words = {};
  for (int quad = 0; quad < kGroupQuads; ++quad) {
    words[quad * kLow / 8] |= (quads[quad] & kEachByte * ((1U << kLow) - 1)) << quad * kLow % 8;
    if constexpr (kHigh > 0) {
      words[kLow + quad * kHigh / 8] |= (quads[quad] >> kLow & kEachByte * ((1U << kHigh) - 1)) << quad * kHigh % 8;
    }
  }
  return words;
}

}  // namespace rote

#endif  // ROTE_KERNELS_QUANT_LAYOUT_H_
