#include "kernels/quant/quantised.h"

#include <hwy/base.h>

#include "kernels/error.h"
#include "kernels/unaligned.h"

namespace rote {
namespace {

template <size_t kCount>
using Bytes = std::array<uint8_t, kCount>;

float ReadHalf(const std::byte* at) { return hwy::F32FromF16(LoadUnaligned<hwy::float16_t>(at)); }

// scale, 32 signed bytes
void UnpackEightBits(const std::byte* block, QuantisedGroup* group) {
  const float scale = ReadHalf(block);
  *group = {.codes = LoadUnaligned<std::array<int8_t, 32>>(block + 2), .scales = {scale, scale}, .minimum = 0};
}

// scale, [offset], [32 fifth bits], 16 bytes whose low halves are elements 0 to 15
template <int kBits, bool kHasOffset>
void UnpackNibbles(const std::byte* block, QuantisedGroup* group) {
  const float scale = ReadHalf(block);
  group->scales = {scale, scale};
  group->minimum = kHasOffset ? -ReadHalf(block + 2) : 0;
  block += kHasOffset ? 4 : 2;
  const uint32_t fifth_bits = kBits == 5 ? LoadUnaligned<uint32_t>(block) : 0;
  const auto nibbles = LoadUnaligned<Bytes<16>>(block + (kBits == 5 ? 4 : 0));
  constexpr int kCentre = kHasOffset ? 0 : 1 << (kBits - 1);
  for (int i = 0; i < 16; ++i) {
    group->codes[i] = static_cast<int8_t>(((nibbles[i] & 15) | (fifth_bits >> i & 1) << 4) - kCentre);
    group->codes[i + 16] = static_cast<int8_t>((nibbles[i] >> 4 | (fifth_bits >> (i + 16) & 1) << 4) - kCentre);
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
    groups[g].scales.fill(units[0] * static_cast<float>(scale));
    groups[g].minimum = units[1] * static_cast<float>(minimum);
    const auto nibbles = LoadUnaligned<Bytes<32>>(all_nibbles + g / 2 * 32);
    for (int i = 0; i < 32; ++i) {
      groups[g].codes[i] = static_cast<int8_t>((nibbles[i] >> g % 2 * 4 & 15) | (fifth_bits[i] >> g & 1) << 4);
    }
  }
}

// 128 bytes of low nibbles, 64 of high bit pairs, 16 signed multiples of the unit, the unit
void UnpackSixBits(const std::byte* block, QuantisedGroup* groups) {
  const auto multiples = LoadUnaligned<std::array<int8_t, 16>>(block + 192);
  const float unit = ReadHalf(block + 208);
  for (int g = 0; g < 8; ++g) {
    groups[g].scales = {unit * static_cast<float>(multiples[2 * g]), unit * static_cast<float>(multiples[2 * g + 1])};
    groups[g].minimum = 0;
    const auto low = LoadUnaligned<Bytes<32>>(block + g / 4 * 64 + g % 2 * 32);
    const auto high = LoadUnaligned<Bytes<32>>(block + 128 + g / 4 * 32);
    for (int i = 0; i < 32; ++i) {
      groups[g].codes[i] = static_cast<int8_t>(((low[i] >> g % 4 / 2 * 4 & 15) | (high[i] >> g % 4 * 2 & 3) << 4) - 32);
    }
  }
}

// In DType's order.
constexpr std::array<BlockFormat, 8> kFormats = {{
    {"q8_0", 32, 34, 8, false, UnpackEightBits},
    {"q4_0", 32, 18, 4, false, UnpackNibbles<4, false>},
    {"q4_1", 32, 20, 4, true, UnpackNibbles<4, true>},
    {"q5_0", 32, 22, 5, false, UnpackNibbles<5, false>},
    {"q5_1", 32, 24, 5, true, UnpackNibbles<5, true>},
    {"q4_k", 256, 144, 4, true, UnpackSuperBlock<4>},
    {"q5_k", 256, 176, 5, true, UnpackSuperBlock<5>},
    {"q6_k", 256, 210, 6, false, UnpackSixBits},
}};

}  // namespace

const BlockFormat& FormatOf(DType quantised) {
  Require(IsQuantised(quantised), "a block format is asked of a quantised type");
  return kFormats[static_cast<int>(quantised) - static_cast<int>(DType::kQ8_0)];
}

void Unpack(const std::byte* blocks, DType quantised, size_t count, QuantisedGroup* groups) {
  const BlockFormat& format = FormatOf(quantised);
  for (size_t done = 0; done < count; done += format.elements, blocks += format.bytes) {
    format.unpack(blocks, groups + done / kGroupElements);
  }
}

}  // namespace rote
