#ifndef ROTE_KERNELS_QUANT_FLOATS_H_
#define ROTE_KERNELS_QUANT_FLOATS_H_

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace rote {

inline constexpr float kLargestE4M3 = 448;

// FP8 with 4 exponent bits and 3 of mantissa. It has no infinity, and two codes for NaN.
constexpr bool IsE4M3Nan(uint8_t code) { return (code & 0x7f) == 0x7f; }

inline float FromE4M3(uint8_t code) {
  if (IsE4M3Nan(code)) return std::numeric_limits<float>::quiet_NaN();
  const int magnitude = code & 0x7f;
  const float value =
      magnitude < 8 ? static_cast<float>(magnitude) * 0x1p-9F : std::bit_cast<float>((magnitude + (120 << 3)) << 20);
  return code < 0x80 ? value : -value;
}

// Rounds to nearest even. The magnitude must be under 464, which rounds to the largest.
inline uint8_t ToE4M3(float value) {
  const auto bits = std::bit_cast<int32_t>(value);
  const int32_t magnitude = bits & 0x7fffffff;
  const int32_t normal = ((magnitude + 0x7ffff + (magnitude >> 20 & 1)) >> 20) - (120 << 3);
  // The last place of a float32 near 2^14 is the subnormals' step.
  const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) & 15;
  return static_cast<uint8_t>((bits >> 24 & 0x80) | (magnitude < 121 << 23 ? subnormal : normal));
}

// A bare exponent: 2^(code - 127), halved because the levels that it scales are E2M1's doubled.
inline float HalfOfE8M0(uint8_t code) { return std::ldexp(1.0F, code - 128); }

}  // namespace rote

#endif  // ROTE_KERNELS_QUANT_FLOATS_H_
