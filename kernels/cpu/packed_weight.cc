#include "kernels/cpu/packed_weight.h"

#include <hwy/base.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/error.h"

namespace rote::cpu {
namespace {

constexpr int kMaxLanes = 16;
constexpr uint32_t kEachByte = 0x01010101;

// The stored rows that make a tile. They may come from several parts of one type.
struct TileSource {
  DType dtype;
  std::array<const std::byte*, kMaxLanes> rows;
  size_t packed_offset;
};

int LayoutOf(DType dtype) {
  const BlockFormat& format = FormatOf(dtype);
  const Extra without_minimum = format.elements > kGroupElements ? Extra::kSecondScale : Extra::kNone;
  const TileLayout wanted = {format.code_bits, format.has_minimum ? Extra::kMinimum : without_minimum};
  const auto* found = std::ranges::find(kTileLayouts, wanted);
  Require(found != kTileLayouts.end(), "each block format has a tile layout");
  return static_cast<int>(found - kTileLayouts.begin());
}

template <TileLayout kLayout>
void PackGroup(const QuantisedGroup& group, int lane, int lanes, std::byte* packed) {
  const auto quads = std::bit_cast<std::array<uint32_t, kGroupQuads>>(group.codes);
  std::array<uint32_t, kGroupQuads> words = {};
  HWY_UNROLL(8)
  for (int quad = 0; quad < kGroupQuads; ++quad) {
    // Within its own bits, flipping a code's sign bit adds the centre.
    const uint32_t codes = (quads[quad] & kEachByte * ((1U << kLayout.code_bits) - 1)) ^ kEachByte * kLayout.centre();
    if constexpr (kLayout.code_bits == 8) {
      words[quad] = codes;
    } else {
      words[quad / 2] |= (codes & kEachByte * 15) << quad % 2 * 4;
      words[kLayout.high_vector(quad)] |= (codes >> 4 & kEachByte * 15) << kLayout.high_shift(quad);
    }
  }
  for (int vector = 0; vector < kLayout.code_bits; ++vector) {
    std::memcpy(packed + sizeof(uint32_t) * (vector * lanes + lane), &words[vector], sizeof(uint32_t));
  }
  auto* halves = reinterpret_cast<hwy::float16_t*>(packed + sizeof(uint32_t) * kLayout.code_bits * lanes);
  halves[lane] = hwy::F16FromF32(group.scales[0]);
  if (kLayout.extra == Extra::kNone) return;
  halves[lanes + lane] = hwy::F16FromF32(kLayout.extra == Extra::kMinimum ? group.minimum : group.scales[1]);
}

template <int kIndex = 0>
void PackTile(const TileSource& source, int cols, int lanes, const PackedTile& tile) {
  if constexpr (kIndex + 1 < kTileLayouts.size()) {
    if (tile.layout != kIndex) return PackTile<kIndex + 1>(source, cols, lanes, tile);
  }
  const BlockFormat& format = FormatOf(source.dtype);
  constexpr TileLayout kLayout = kTileLayouts[kIndex];
  const int block_groups = format.elements / kGroupElements;
  std::array<QuantisedGroup, kMaxBlockGroups> groups;
  for (int64_t block = 0; block < cols / format.elements; ++block) {
    for (int lane = 0; lane < lanes; ++lane) {
      format.unpack(source.rows[std::min(lane, tile.outputs - 1)] + block * format.bytes, groups.data());
      for (int i = 0; i < block_groups; ++i) {
        PackGroup<kLayout>(groups[i], lane, lanes, tile.data + (block * block_groups + i) * kLayout.group_bytes(lanes));
      }
    }
  }
}

}  // namespace

PackedWeight Pack(ThreadPool& threads, BufferPool& pool, std::span<const HostMatrix> parts, int lanes) {
  Require(lanes <= kMaxLanes, "a tile's rows fit its source");
  const int cols = parts.front().cols;
  PackedWeight packed;
  std::vector<PackedTile>& tiles = packed.tiles;
  std::vector<TileSource> sources;
  size_t bytes = 0;
  int output = 0;
  for (const HostMatrix& part : parts) {
    for (int row = 0; IsQuantised(part.dtype) && row < part.rows; ++row) {
      const bool has_room = !tiles.empty() && tiles.back().outputs < lanes && sources.back().dtype == part.dtype;
      if (!has_room || tiles.back().first_output + tiles.back().outputs != output + row) {
        tiles.push_back({.layout = LayoutOf(part.dtype), .first_output = output + row});
        sources.push_back({.dtype = part.dtype, .packed_offset = bytes});
        bytes += static_cast<size_t>(cols / kGroupElements) * kTileLayouts[tiles.back().layout].group_bytes(lanes);
      }
      sources.back().rows[tiles.back().outputs++] = part.row(row);
    }
    output += part.rows;
  }
  if (tiles.empty()) return packed;

  packed.memory = pool.Acquire(bytes);
  // Every step streams all of it, and huge pages make that faster where the system grants them.
  madvise(packed.memory.data(), bytes, MADV_HUGEPAGE);
  threads.Run(static_cast<int>(tiles.size()), [&](int index, int /*thread*/) {
    tiles[index].data = packed.memory.data<std::byte>() + sources[index].packed_offset;
    PackTile(sources[index], cols, lanes, tiles[index]);
  });
  return packed;
}

}  // namespace rote::cpu
