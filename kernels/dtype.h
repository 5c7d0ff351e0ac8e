#ifndef ROTE_KERNELS_DTYPE_H_
#define ROTE_KERNELS_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rote {

// The floating-point types, then GGUF's quantised block formats, which only weights have.
// NOLINTNEXTLINE(readability-identifier-naming): the formats' own names.
enum class DType : uint8_t { kF32, kF16, kBF16, kQ8_0, kQ4_0, kQ4_1, kQ5_0, kQ5_1, kQ4_K, kQ5_K, kQ6_K };

constexpr bool IsQuantised(DType dtype) { return dtype > DType::kBF16; }

// Of a floating-point type.
constexpr size_t SizeOf(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

// The elements that are stored together: 1, 32 or 256. Counts of elements are multiples of it.
int BlockElements(DType dtype);
size_t BytesOf(DType dtype, size_t count);

std::string_view NameOf(DType dtype);

// Converts `count` elements of any type to a floating-point one, rounding to nearest even. Neither pointer needs
// alignment. For loading, not for hot loops.
void Convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace rote

#endif  // ROTE_KERNELS_DTYPE_H_
