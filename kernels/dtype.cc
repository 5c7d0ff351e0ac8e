#include "kernels/dtype.h"

#include <hwy/base.h>

#include <cstring>

#include "kernels/error.h"
#include "kernels/quant/quantised.h"
#include "kernels/unaligned.h"

namespace rote {
namespace {

float Read(const std::byte* at, DType dtype) {
  if (dtype == DType::kF32) return LoadUnaligned<float>(at);
  if (dtype == DType::kF16) return hwy::F32FromF16(LoadUnaligned<hwy::float16_t>(at));
  return hwy::F32FromBF16(LoadUnaligned<hwy::bfloat16_t>(at));
}

void Write(std::byte* at, DType dtype, float value) {
  if (dtype == DType::kF32) {
    StoreUnaligned(at, value);
  } else if (dtype == DType::kF16) {
    StoreUnaligned(at, hwy::F16FromF32(value));
  } else {
    StoreUnaligned(at, hwy::BF16FromF32(value));
  }
}

}  // namespace

int BlockElements(DType dtype) { return IsQuantised(dtype) ? FormatOf(dtype).elements : 1; }

size_t BytesOf(DType dtype, size_t count) {
  return IsQuantised(dtype) ? count / FormatOf(dtype).elements * FormatOf(dtype).bytes : count * SizeOf(dtype);
}

std::string_view NameOf(DType dtype) {
  if (IsQuantised(dtype)) return FormatOf(dtype).name;
  if (dtype == DType::kF32) return "f32";
  return dtype == DType::kF16 ? "f16" : "bf16";
}

void Convert(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  Require(!IsQuantised(from_type), "quantised rows are decoded, not converted");
  if (from_type == to_type) {
    std::memcpy(to, from, count * SizeOf(to_type));
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const float value = Read(static_cast<const std::byte*>(from) + i * SizeOf(from_type), from_type);
    Write(static_cast<std::byte*>(to) + i * SizeOf(to_type), to_type, value);
  }
}

}  // namespace rote
