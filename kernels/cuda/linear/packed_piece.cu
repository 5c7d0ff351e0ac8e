#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels/cuda/linear/packed_piece.cuh"
#include "kernels/quant/floats.h"

namespace rote::cuda {
namespace {

constexpr int kRowLanes = 4;
constexpr int kPieceGroups = kPieceColumns / kGroupElements;

// The same word of each of a row's lanes, so that the host packs them side by side.
using LaneWords = uint32_t __attribute__((vector_size(4 * kRowLanes)));

// Of 16 codes. Decoding takes bytes 0 and 2 of a quad as its first pair, except from a table.
LaneWords Interleave(const uint8_t* codes, bool is_table) {
  using Bytes = uint8_t __attribute__((vector_size(16)));
  Bytes first;
  std::memcpy(&first, codes, sizeof(first));
  const auto second =
      reinterpret_cast<Bytes>(__builtin_shuffle(reinterpret_cast<LaneWords>(first), LaneWords{2, 3, 2, 3}));
  return reinterpret_cast<LaneWords>(
      is_table ? __builtin_shuffle(first, second, Bytes{0, 1, 16, 17, 2, 3, 18, 19, 4, 5, 20, 21, 6, 7, 22, 23})
               : __builtin_shuffle(first, second, Bytes{0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23}));
}

// To the nearest bf16, as a float. NaN stays NaN.
float RoundToBF16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return value != value ? NAN : std::bit_cast<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}

template <int kIndex>
void PackCodes(const QuantisedGroup* groups, int row_in_band, std::byte* piece) {
  constexpr PackedLayout kLayout = kPackedLayouts[kIndex];
  std::array<LaneWords, kPieceSteps> quads;
  for (int step = 0; step < kPieceSteps; ++step) {
    quads[step] = Interleave(&groups[step / 2].codes[step % 2 * 16], kLayout.levels == Levels::kTable);
  }
  const auto of_lanes = PackQuads<kLayout.code_bits>(quads);
  constexpr int kFirstBytes = 4 * std::min(kLayout.code_bits, 4);
  constexpr int kOtherBytes = 4 * kLayout.code_bits - kFirstBytes;
  for (int t = 0; t < kRowLanes; ++t) {
    std::array<uint32_t, kLayout.code_bits> words;
    for (int i = 0; i < kLayout.code_bits; ++i) words[i] = of_lanes[i][t];
    const int lane = row_in_band * kRowLanes + t;
    std::memcpy(piece + lane * kFirstBytes, words.data(), kFirstBytes);
    if constexpr (kOtherBytes > 0)
      std::memcpy(piece + kWarpSize * kFirstBytes + lane * kOtherBytes, &words[4], kOtherBytes);
  }
}

template <int kIndex>
void PackNumbers(const QuantisedGroup* groups, int row_in_band, std::byte* piece) {
  constexpr PackedLayout kLayout = kPackedLayouts[kIndex];
  constexpr int kSpans = kPieceColumns / kLayout.span;
  // In a bf16, an E4M3's bits make 2^-120 of it.
  constexpr float kRaise =
      kLayout.levels == Levels::kE4M3 ? 0x1p120F / kPackedUnit : 0x1p101F * (0x1p32F / kPackedUnit);
  std::array<float, kLayout.has_offsets ? 2 * kSpans : kSpans> numbers;
  for (int span = 0; span < kSpans; ++span) {
    const QuantisedGroup& group = groups[span * kLayout.span / kGroupElements];
    const int half = span * kLayout.span / 16 % 2;
    numbers[span] = RoundToBF16(group.scales[half] * kRaise);
    if constexpr (kLayout.has_offsets) {
      // The offset makes up for the scale's rounding at the middle code.
      const float lost = (group.scales[half] - numbers[span] / kRaise) * kLayout.centre();
      numbers[kSpans + span] = RoundToBF16((group.offset(half) + lost) / kPackedUnit);
    }
  }
  // Decoding would make a number of a NaN code.
  const auto has_nan = [](const QuantisedGroup& group) { return std::ranges::count_if(group.codes, IsE4M3Nan) > 0; };
  if (kLayout.levels == Levels::kE4M3 && std::any_of(groups, groups + kPieceGroups, has_nan)) numbers[0] = NAN;
  auto* stored = reinterpret_cast<uint16_t*>(piece + kWarpSize * 4 * kLayout.code_bits) + row_in_band * numbers.size();
  for (const float number : numbers) *stored++ = std::bit_cast<uint32_t>(number) >> 16;
}

template <int kIndex = 0>
void PackRowAs(int layout, const HostMatrix& matrix, int row, int row_in_band, std::byte* piece, int stride) {
  if constexpr (kIndex + 1 < kPackedLayoutCount) {
    if (layout != kIndex) return PackRowAs<kIndex + 1>(layout, matrix, row, row_in_band, piece, stride);
  }
  std::array<QuantisedGroup, kMaxBlockGroups> unpacked;
  for (int column = 0; column < matrix.cols; column += kMaxBlockGroups * kGroupElements) {
    const int count = Unpack(matrix, row, column, unpacked);
    std::fill(unpacked.begin() + count, unpacked.end(), QuantisedGroup{});
    for (int first = 0; first < count; first += kPieceGroups, piece += stride) {
      PackCodes<kIndex>(&unpacked[first], row_in_band, piece);
      PackNumbers<kIndex>(&unpacked[first], row_in_band, piece);
    }
  }
}

}  // namespace

void PackRow(const HostMatrix& matrix, int row, int row_in_band, std::byte* pieces, int stride) {
  PackRowAs(LayoutOf(matrix), matrix, row, row_in_band, pieces, stride);
}

}  // namespace rote::cuda
