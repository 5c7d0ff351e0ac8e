#ifndef ROTE_KERNELS_QUANT_QUANTISED_H_
#define ROTE_KERNELS_QUANT_QUANTISED_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "kernels/dtype.h"

// Every block format unpacks, exactly, to one common form. Back ends repack from that, so a new format is one decoder.
namespace rote {

inline constexpr int kGroupElements = 32;
inline constexpr int kMaxBlockGroups = 8;

// Element i is scales[i / 16] · codes[i] - minimum, with the product rounded to float32 first.
struct QuantisedGroup {
  std::array<int8_t, kGroupElements> codes;
  std::array<float, 2> scales;
  float minimum;
};

struct BlockFormat {
  std::string_view name;
  int elements;
  int bytes;
  int code_bits;
  // If so, codes are not negative and a group's two scales are equal. If not, codes are signed and the minimum is 0.
  bool has_minimum;
  void (*unpack)(const std::byte* block, QuantisedGroup* groups);
};

const BlockFormat& FormatOf(DType quantised);

// Unpacks `count` elements, a whole number of blocks.
void Unpack(const std::byte* blocks, DType quantised, size_t count, QuantisedGroup* groups);

}  // namespace rote

#endif  // ROTE_KERNELS_QUANT_QUANTISED_H_
