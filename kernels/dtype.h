#ifndef ROTE_KERNELS_DTYPE_H_
#define ROTE_KERNELS_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rote {

enum class DType : uint8_t { kF32, kF16, kBF16 };

constexpr size_t SizeOf(DType dtype) { return dtype == DType::kF32 ? 4 : 2; }

constexpr std::string_view NameOf(DType dtype) {
  if (dtype == DType::kF32) return "f32";
  return dtype == DType::kF16 ? "f16" : "bf16";
}

// Converts `count` elements, rounding to nearest even. Neither pointer needs alignment. For loading, not for hot loops.
void Convert(const void* from, DType from_type, void* to, DType to_type, size_t count);

}  // namespace rote

#endif  // ROTE_KERNELS_DTYPE_H_
