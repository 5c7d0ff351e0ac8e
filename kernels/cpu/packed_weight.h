#ifndef ROTE_KERNELS_CPU_PACKED_WEIGHT_H_
#define ROTE_KERNELS_CPU_PACKED_WEIGHT_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/buffer_pool.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/quant/quantised.h"
#include "kernels/tensor.h"

// Quantised weights as the CPU multiplies them. A tile has one weight row in each 32-bit lane of a vector, so that no
// sum crosses lanes. For each group of 32 columns in turn it holds `code_bits` vectors of codes, then one or two half
// vectors of f16: the scales, and the layout's extra.
//
// A lane's four bytes are a quad of consecutive codes, raised to be unsigned. With 8 bits, vector q is quad q. With
// fewer, the low nibbles of quads 2 v and 2 v + 1 share vector v, and the higher bits of each quad in turn fill the
// bytes of the vectors after the fourth.
namespace rote::cpu {

inline constexpr int kGroupQuads = kGroupElements / 4;

enum class Extra : uint8_t { kNone, kMinimum, kSecondScale };

struct TileLayout {
  int code_bits;
  Extra extra;

  // What is added to codes to make them unsigned.
  [[nodiscard]] constexpr int centre() const { return extra == Extra::kMinimum ? 0 : 1 << (code_bits - 1); }
  [[nodiscard]] constexpr int group_bytes(int lanes) const {
    return lanes * (4 * code_bits + (extra == Extra::kNone ? 2 : 4));
  }
  // Where a quad's bits above the nibble are: in which vector, and how far up in each byte.
  [[nodiscard]] constexpr int high_vector(int quad) const { return 4 + quad * (code_bits - 4) / 8; }
  [[nodiscard]] constexpr int high_shift(int quad) const { return quad * (code_bits - 4) % 8; }

  bool operator==(const TileLayout&) const = default;
};

// Those that the kernel is compiled for.
inline constexpr std::array<TileLayout, 6> kTileLayouts = {{
    {8, Extra::kNone},
    {4, Extra::kNone},
    {5, Extra::kNone},
    {4, Extra::kMinimum},
    {5, Extra::kMinimum},
    {6, Extra::kSecondScale},
}};

struct PackedTile {
  std::byte* data;
  int layout;  // In kTileLayouts.
  int first_output;
  int outputs;  // Any further lanes repeat the last.
};

struct PackedWeight {
  Buffer memory;
  std::vector<PackedTile> tiles;
};

// Packs those of a weight's parts that are quantised, for vectors of `lanes` floats.
PackedWeight Pack(ThreadPool& threads, BufferPool& pool, std::span<const HostMatrix> parts, int lanes);

}  // namespace rote::cpu

#endif  // ROTE_KERNELS_CPU_PACKED_WEIGHT_H_
