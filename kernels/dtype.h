#ifndef ROTE_KERNELS_DTYPE_H_
#define ROTE_KERNELS_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rote {

// The floating-point types, then the quantised ones, which only weights have.
// NOLINTBEGIN(readability-identifier-naming): the formats' own names.
enum class DType : uint8_t {
  kF32,
  kF16,
  kBF16,
  // GGUF's blocks, which hold their own scales.
  kQ8_0,
  kQ4_0,
  kQ4_1,
  kQ5_0,
  kQ5_1,
  kQ2_K,
  kQ3_K,
  kQ4_K,
  kQ5_K,
  kQ6_K,
  kIQ3_S,
  kIQ4_NL,
  kIQ4_XS,
  kMxfp4Blocks,
  // Bare codes, whose scales are tensors of their own. A byte's first code is its low nibble.
  kFp8,
  kInt4,
  kMxfp4,
  kNvfp4,
};
// NOLINTEND(readability-identifier-naming)

constexpr bool IsQuantised(DType dtype) { return dtype > DType::kBF16; }
constexpr bool HasSeparateScales(DType dtype) { return dtype >= DType::kFp8; }

// Of a floating-point type.
constexpr size_t SizeOf(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

// The elements that are stored together: 1, 32 or 256. Counts of elements are multiples of it.
int BlockElements(DType dtype);
size_t BytesOf(DType dtype, size_t count);

std::string_view NameOf(DType dtype);

// Converts `count` elements between floating-point types, rounding to nearest even. Neither pointer needs alignment.
// For loading, not for hot loops.
void Convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace rote

#endif  // ROTE_KERNELS_DTYPE_H_
