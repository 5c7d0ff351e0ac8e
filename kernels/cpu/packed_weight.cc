#include "kernels/cpu/packed_weight.h"

#include <hwy/base.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "kernels/error.h"

namespace rote::cpu {
namespace {

constexpr int kMaxLanes = 16;

// The stored rows that make a tile. They may come from several parts.
struct TileSource {
  std::array<std::pair<const HostMatrix*, int>, kMaxLanes> rows;
  size_t packed_offset;
};

template <PackedLayout kLayout>
void PackGroup(const QuantisedGroup& group, int lane, int lanes, std::byte* packed) {
  const auto words = PackQuads<kLayout.code_bits>(std::bit_cast<std::array<uint32_t, kGroupQuads>>(group.codes));
  for (int vector = 0; vector < kLayout.code_bits; ++vector) {
    std::memcpy(packed + sizeof(uint32_t) * (vector * lanes + lane), &words[vector], sizeof(uint32_t));
  }
  constexpr int kSpans = kGroupElements / kLayout.span;
  auto* halves = reinterpret_cast<hwy::float16_t*>(packed + sizeof(uint32_t) * kLayout.code_bits * lanes);
  for (int span = 0; span < kSpans; ++span) {
    halves[span * lanes + lane] = hwy::F16FromF32(group.scales[span]);
    if (kLayout.has_offsets) halves[(kSpans + span) * lanes + lane] = hwy::F16FromF32(group.offset(span));
  }
}

template <PackedLayout kLayout>
void PackTile(const TileSource& source, int cols, int lanes, const PackedTile& tile) {
  const int64_t group_bytes = int64_t{lanes} * kLayout.bytes(kGroupElements);
  std::array<QuantisedGroup, kMaxBlockGroups> groups;
  for (int first = 0; first < cols / kGroupElements; first += kMaxBlockGroups) {
    for (int lane = 0; lane < lanes; ++lane) {
      const auto [part, row] = source.rows[std::min(lane, tile.outputs - 1)];
      const int count = Unpack(*part, row, first * kGroupElements, groups);
      for (int i = 0; i < count; ++i) PackGroup<kLayout>(groups[i], lane, lanes, tile.data + (first + i) * group_bytes);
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
    for (int row = 0; IsPacked(part.dtype) && row < part.rows; ++row) {
      const PackedTile fresh = {.layout = LayoutOf(part, kGroupElements),
                                .levels = FormatOf(part.dtype).levels,
                                .first_output = output + row};
      const auto continues = [&](const PackedTile& tile) {
        return tile.outputs < lanes && tile.layout == fresh.layout && tile.levels == fresh.levels &&
               tile.first_output + tile.outputs == fresh.first_output;
      };
      if (tiles.empty() || !continues(tiles.back())) {
        tiles.push_back(fresh);
        sources.push_back({.packed_offset = bytes});
        bytes += static_cast<size_t>(lanes) * kPackedLayouts[fresh.layout].bytes(cols);
      }
      sources.back().rows[tiles.back().outputs++] = {&part, row};
    }
    output += part.rows;
  }
  if (tiles.empty()) return packed;

  packed.memory = pool.Acquire(bytes);
  // Every step streams all of it, and huge pages make that faster where the system grants them.
  madvise(packed.memory.data(), bytes, MADV_HUGEPAGE);
  threads.Run(static_cast<int>(tiles.size()), [&](int index, int /*thread*/) {
    tiles[index].data = packed.memory.data<std::byte>() + sources[index].packed_offset;
    WithLayout(tiles[index].layout,
               [&](auto layout) { PackTile<decltype(layout)::value>(sources[index], cols, lanes, tiles[index]); });
  });
  return packed;
}

}  // namespace rote::cpu
