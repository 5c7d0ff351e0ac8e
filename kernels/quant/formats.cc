// The decoders. A comment above each lists a block's fields in order.

#include <hwy/base.h>

#include "kernels/error.h"
#include "kernels/quant/floats.h"
#include "kernels/quant/iq3_grid.h"
#include "kernels/quant/quantised.h"
#include "kernels/unaligned.h"

namespace rote {
namespace {

template <size_t kCount>
using Bytes = std::array<uint8_t, kCount>;

constexpr LevelTable kNonLinearLevels = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
constexpr LevelTable kOddLevels = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};
constexpr LevelTable kDoubledE2M1 = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

float ReadHalf(const std::byte* at) { return hwy::F32FromF16(LoadUnaligned<hwy::float16_t>(at)); }

void SetNumbers(QuantisedGroup& group, float scale, int zero = 0, float minimum = 0) {
  group.scales = {scale, scale};
  group.minimums = {minimum, minimum};
  group.zero = zero;
}

// 16 bytes whose low halves are elements 0 to 15.
void ReadNibbles(const std::byte* at, QuantisedGroup& group) {
  const auto nibbles = LoadUnaligned<Bytes<16>>(at);
  for (int i = 0; i < 16; ++i) {
    group.codes[i] = nibbles[i] & 15;
    group.codes[i + 16] = nibbles[i] >> 4;
  }
}

// scale, 32 signed bytes
void UnpackEightBits(const std::byte* block, QuantisedGroup* group) {
  SetNumbers(*group, ReadHalf(block), 128);
  const auto bytes = LoadUnaligned<Bytes<32>>(block + 2);
  for (int i = 0; i < 32; ++i) group->codes[i] = bytes[i] ^ 0x80;
}

// scale, [offset], [32 fifth bits], nibbles
template <int kBits, bool kHasOffset>
void UnpackNibbles(const std::byte* block, QuantisedGroup* group) {
  SetNumbers(*group, ReadHalf(block), kHasOffset ? 0 : 1 << (kBits - 1), kHasOffset ? -ReadHalf(block + 2) : 0);
  block += kHasOffset ? 4 : 2;
  ReadNibbles(block + (kBits == 5 ? 4 : 0), *group);
  if constexpr (kBits == 5) {
    const auto fifth_bits = LoadUnaligned<uint32_t>(block);
    for (int i = 0; i < 32; ++i) group->codes[i] |= (fifth_bits >> i & 1) << 4;
  }
}

// 16 bytes with the multiples of a scale and of a minimum, 32 bytes of bit pairs for each four groups, the two units
void UnpackTwoBits(const std::byte* block, QuantisedGroup* groups) {
  const auto multiples = LoadUnaligned<Bytes<16>>(block);
  const std::array units = {ReadHalf(block + 80), ReadHalf(block + 82)};
  for (int g = 0; g < 8; ++g) {
    groups[g].zero = 0;
    for (int half = 0; half < 2; ++half) {
      groups[g].scales[half] = units[0] * static_cast<float>(multiples[2 * g + half] & 15);
      groups[g].minimums[half] = units[1] * static_cast<float>(multiples[2 * g + half] >> 4);
    }
    const auto pairs = LoadUnaligned<Bytes<32>>(block + 16 + g / 4 * 32);
    for (int i = 0; i < 32; ++i) groups[g].codes[i] = pairs[i] >> g % 4 * 2 & 3;
  }
}

// 32 bytes whose bit g is a third bit of group g, bit pairs as above, 16 six-bit multiples in 12 bytes, their unit
void UnpackThreeBits(const std::byte* block, QuantisedGroup* groups) {
  const auto third_bits = LoadUnaligned<Bytes<32>>(block);
  const auto packed = LoadUnaligned<Bytes<12>>(block + 96);
  const float unit = ReadHalf(block + 108);
  for (int g = 0; g < 8; ++g) {
    SetNumbers(groups[g], 0, 4);
    for (const int j : {2 * g, 2 * g + 1}) {
      const int multiple = (packed[j % 8] >> j / 8 * 4 & 15) | (packed[8 + j % 4] >> j / 4 * 2 & 3) << 4;
      groups[g].scales[j % 2] = unit * static_cast<float>(multiple - 32);
    }
    const auto pairs = LoadUnaligned<Bytes<32>>(block + 32 + g / 4 * 32);
    for (int i = 0; i < 32; ++i) groups[g].codes[i] = (pairs[i] >> g % 4 * 2 & 3) | (third_bits[i] >> g & 1) << 2;
  }
}

// The units of scales and of minima, 8 six-bit multiples of each in 12 bytes, [32 bytes whose bit g is a fifth bit of
// group g], then 32 bytes for each two groups
template <int kBits>
void UnpackSuperBlock(const std::byte* block, QuantisedGroup* groups) {
  const std::array units = {ReadHalf(block), ReadHalf(block + 2)};
  const auto packed = LoadUnaligned<Bytes<12>>(block + 4);
  const auto fifth_bits = kBits == 5 ? LoadUnaligned<Bytes<32>>(block + 16) : Bytes<32>{};
  const std::byte* all_nibbles = block + (kBits == 5 ? 48 : 16);
  for (int g = 0; g < 8; ++g) {
    const int scale = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | packed[g - 4] >> 6 << 4;
    const int minimum = g < 4 ? packed[g + 4] & 63 : packed[g + 4] >> 4 | packed[g] >> 6 << 4;
    SetNumbers(groups[g], units[0] * static_cast<float>(scale), 0, units[1] * static_cast<float>(minimum));
    const auto nibbles = LoadUnaligned<Bytes<32>>(all_nibbles + g / 2 * 32);
    for (int i = 0; i < 32; ++i) groups[g].codes[i] = (nibbles[i] >> g % 2 * 4 & 15) | (fifth_bits[i] >> g & 1) << 4;
  }
}

// 128 bytes of low nibbles, 64 of high bit pairs, 16 signed multiples of the unit, the unit
void UnpackSixBits(const std::byte* block, QuantisedGroup* groups) {
  const auto multiples = LoadUnaligned<std::array<int8_t, 16>>(block + 192);
  const float unit = ReadHalf(block + 208);
  for (int g = 0; g < 8; ++g) {
    SetNumbers(groups[g], 0, 32);
    groups[g].scales = {unit * static_cast<float>(multiples[2 * g]), unit * static_cast<float>(multiples[2 * g + 1])};
    const auto low = LoadUnaligned<Bytes<32>>(block + g / 4 * 64 + g % 2 * 32);
    const auto high = LoadUnaligned<Bytes<32>>(block + 128 + g / 4 * 32);
    for (int i = 0; i < 32; ++i) groups[g].codes[i] = (low[i] >> g % 4 / 2 * 4 & 15) | (high[i] >> g % 4 * 2 & 3) << 4;
  }
}

// The unit, 64 indices into the grid, their ninth bits, 256 signs, 8 nibbles n for the odd multiples 2n + 1
void UnpackGrid(const std::byte* block, QuantisedGroup* groups) {
  const float unit = ReadHalf(block);
  const auto bytes = LoadUnaligned<Bytes<108>>(block + 2);
  for (int g = 0; g < 8; ++g) {
    SetNumbers(groups[g], unit * static_cast<float>(1 + 2 * (bytes[104 + g / 2] >> g % 2 * 4 & 15)));
    for (int quad = 0; quad < kGroupQuads; ++quad) {
      const int entry = kIq3Grid[bytes[8 * g + quad] | (bytes[64 + g] >> quad & 1) << 8];
      const int signs = bytes[72 + 4 * g + quad / 2] >> quad % 2 * 4;
      for (int i = 0; i < 4; ++i) groups[g].codes[4 * quad + i] = (entry >> 4 * i & 7) | (signs >> i & 1) << 3;
    }
  }
}

// scale, nibbles
void UnpackNonLinear(const std::byte* block, QuantisedGroup* group) {
  SetNumbers(*group, ReadHalf(block));
  ReadNibbles(block + 2, *group);
}

// The unit, the high bit pairs and the low nibbles of 8 multiples, each group's nibbles
void UnpackNonLinearSuperBlock(const std::byte* block, QuantisedGroup* groups) {
  const float unit = ReadHalf(block);
  const auto high = LoadUnaligned<uint16_t>(block + 2);
  const auto low = LoadUnaligned<uint32_t>(block + 4);
  for (int g = 0; g < 8; ++g) {
    const int multiple = static_cast<int>(low >> 4 * g & 15) | (high >> 2 * g & 3) << 4;
    SetNumbers(groups[g], unit * static_cast<float>(multiple - 32));
    ReadNibbles(block + 8 + 16 * g, groups[g]);
  }
}

// exponent, nibbles
void UnpackMxfp4(const std::byte* block, QuantisedGroup* group) {
  SetNumbers(*group, HalfOfE8M0(static_cast<uint8_t>(block[0])));
  ReadNibbles(block + 1, *group);
}

void UnpackBareBytes(const std::byte* block, QuantisedGroup* group) { group->codes = LoadUnaligned<Bytes<32>>(block); }

void UnpackBareNibbles(const std::byte* block, QuantisedGroup* group) {
  const auto nibbles = LoadUnaligned<Bytes<16>>(block);
  for (size_t i = 0; i < 16; ++i) {
    group->codes[2 * i] = nibbles[i] & 15;
    group->codes[2 * i + 1] = nibbles[i] >> 4;
  }
}

constexpr PackedLayout kLookUp = {4, 32, false, Levels::kTable};

// In DType's order.
constexpr auto kFormats = std::to_array<BlockFormat>({
    {"q8_0", 32, 34, {8, 32}, UnpackEightBits},
    {"q4_0", 32, 18, {4, 32}, UnpackNibbles<4, false>},
    {"q4_1", 32, 20, {4, 32, true}, UnpackNibbles<4, true>},
    {"q5_0", 32, 22, {5, 32}, UnpackNibbles<5, false>},
    {"q5_1", 32, 24, {5, 32, true}, UnpackNibbles<5, true>},
    {"q2_k", 256, 84, {2, 16, true}, UnpackTwoBits},
    {"q3_k", 256, 110, {3, 16}, UnpackThreeBits},
    {"q4_k", 256, 144, {4, 32, true}, UnpackSuperBlock<4>},
    {"q5_k", 256, 176, {5, 32, true}, UnpackSuperBlock<5>},
    {"q6_k", 256, 210, {6, 16}, UnpackSixBits},
    {"iq3_s", 256, 110, kLookUp, UnpackGrid, &kOddLevels},
    {"iq4_nl", 32, 18, kLookUp, UnpackNonLinear, &kNonLinearLevels},
    {"iq4_xs", 256, 136, kLookUp, UnpackNonLinearSuperBlock, &kNonLinearLevels},
    {"mxfp4", 32, 17, kLookUp, UnpackMxfp4, &kDoubledE2M1},
    {"fp8", 32, 32, {8, 128, false, Levels::kE4M3}, UnpackBareBytes},
    {"int4", 32, 16, {4, 32, true}, UnpackBareNibbles},
    {"mxfp4", 32, 16, kLookUp, UnpackBareNibbles, &kDoubledE2M1},
    {"nvfp4", 32, 16, {4, 16, false, Levels::kTable}, UnpackBareNibbles, &kDoubledE2M1},
});

}  // namespace

const BlockFormat& FormatOf(DType quantised) {
  Require(IsQuantised(quantised), "a block format is asked of a quantised type");
  return kFormats[static_cast<int>(quantised) - static_cast<int>(DType::kQ8_0)];
}

}  // namespace rote
