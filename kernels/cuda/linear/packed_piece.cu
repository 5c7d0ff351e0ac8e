#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cuda/linear/packed_piece.cuh"
#include "kernels/quant/floats.h"

namespace rote::cuda {
namespace {

constexpr int kRowLanes = 4;
constexpr int kPieceGroups = kPieceColumns / kGroupElements;

uint32_t SpreadBytes(uint16_t pair) { return (pair | pair << 8) & 0x00ff00ff; }

template <int kIndex>
void PackCodes(std::span<const QuantisedGroup> groups, int row_in_band, std::byte* piece) {
  constexpr PackedLayout kLayout = kPackedLayouts[kIndex];
  std::array<std::array<uint32_t, kPieceSteps>, kRowLanes> quads = {};
  for (size_t step = 0; step < 2 * groups.size(); ++step) {
    std::array<uint16_t, 8> pairs;
    std::memcpy(pairs.data(), &groups[step / 2].codes[step % 2 * 16], sizeof(pairs));
    for (int t = 0; t < kRowLanes; ++t) {
      // Decoding takes bytes 0 and 2 as its first pair, except from a table.
      quads[t][step] = kLayout.levels == Levels::kTable ? pairs[t] | uint32_t{pairs[t + 4]} << 16
                                                        : SpreadBytes(pairs[t]) | SpreadBytes(pairs[t + 4]) << 8;
    }
  }
  constexpr int kFirstBytes = 4 * std::min(kLayout.code_bits, 4);
  constexpr int kOtherBytes = 4 * kLayout.code_bits - kFirstBytes;
  for (int t = 0; t < kRowLanes; ++t) {
    const auto words = PackQuads<kLayout.code_bits>(quads[t]);
    const int lane = row_in_band * kRowLanes + t;
    std::memcpy(piece + lane * kFirstBytes, words.data(), kFirstBytes);
    if constexpr (kOtherBytes > 0)
      std::memcpy(piece + kWarpSize * kFirstBytes + lane * kOtherBytes, &words[4], kOtherBytes);
  }
}

template <int kIndex>
void PackNumbers(std::span<const QuantisedGroup> groups, int row_in_band, std::byte* piece) {
  constexpr PackedLayout kLayout = kPackedLayouts[kIndex];
  constexpr int kSpans = kPieceColumns / kLayout.span;
  // In a bf16, an E4M3's bits make 2^-120 of it.
  constexpr float kRaise =
      kLayout.levels == Levels::kE4M3 ? 0x1p120F / kPackedUnit : 0x1p101F * (0x1p32F / kPackedUnit);
  auto* numbers = reinterpret_cast<__nv_bfloat16*>(piece + kWarpSize * 4 * kLayout.code_bits +
                                                   row_in_band * kLayout.number_bytes(kPieceColumns));
  for (size_t first = 0; first < groups.size() * kGroupElements; first += kLayout.span) {
    const QuantisedGroup& group = groups[first / kGroupElements];
    const int half = first / 16 % 2;
    const size_t span = first / kLayout.span;
    numbers[span] = __float2bfloat16_rn(group.scales[half] * kRaise);
    // The offset makes up for the scale's rounding at the middle code.
    const float lost = (group.scales[half] - __bfloat162float(numbers[span]) / kRaise) * kLayout.centre();
    if (kLayout.has_offsets) numbers[kSpans + span] = __float2bfloat16_rn((group.offset(half) + lost) / kPackedUnit);
  }
  // Decoding would make a number of a NaN code.
  const auto has_nan = [](const QuantisedGroup& group) { return std::ranges::count_if(group.codes, IsE4M3Nan) > 0; };
  if (kLayout.levels == Levels::kE4M3 && std::ranges::any_of(groups, has_nan)) numbers[0] = __float2bfloat16_rn(NAN);
}

template <int kIndex = 0>
void PackRowAs(int layout, const HostMatrix& matrix, int row, int row_in_band, std::byte* piece, int stride) {
  if constexpr (kIndex + 1 < kPackedLayoutCount) {
    if (layout != kIndex) return PackRowAs<kIndex + 1>(layout, matrix, row, row_in_band, piece, stride);
  }
  std::array<QuantisedGroup, kMaxBlockGroups> unpacked;
  for (int column = 0; column < matrix.cols; column += kMaxBlockGroups * kGroupElements) {
    const int count = Unpack(matrix, row, column, unpacked);
    for (int first = 0; first < count; first += kPieceGroups, piece += stride) {
      const auto groups = std::span(unpacked).subspan(first, std::min(kPieceGroups, count - first));
      PackCodes<kIndex>(groups, row_in_band, piece);
      PackNumbers<kIndex>(groups, row_in_band, piece);
    }
  }
}

}  // namespace

void PackRow(const HostMatrix& matrix, int row, int row_in_band, std::byte* pieces, int stride) {
  PackRowAs(LayoutOf(matrix), matrix, row, row_in_band, pieces, stride);
}

}  // namespace rote::cuda
