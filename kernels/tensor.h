#ifndef ROTE_KERNELS_TENSOR_H_
#define ROTE_KERNELS_TENSOR_H_

#include <cstddef>
#include <cstdint>

#include "kernels/dtype.h"

// Marks functions that both back ends call.
#ifdef __CUDACC__
#define ROTE_HOST_DEVICE __host__ __device__
#else
#define ROTE_HOST_DEVICE
#endif

namespace rote {

template <typename T>
ROTE_HOST_DEVICE constexpr T CeilDiv(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
ROTE_HOST_DEVICE constexpr T RoundUp(T value, T multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// A row-major matrix in host memory, as a model file stores it. `data` may have any alignment.
struct HostMatrix {
  const std::byte* data = nullptr;
  DType dtype = DType::kF32;
  int rows = 0;
  int cols = 0;
  int row_step = 1;  // 2 takes every other stored row.

  [[nodiscard]] size_t row_bytes() const { return BytesOf(dtype, cols); }
  [[nodiscard]] size_t bytes() const { return row_bytes() * rows; }
  [[nodiscard]] size_t row_stride() const { return row_bytes() * row_step; }
  [[nodiscard]] const std::byte* row(int index) const { return data + row_stride() * index; }
};

// A dense row-major matrix in a back end's memory. It owns nothing.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::kF32;
  int rows = 0;
  int cols = 0;

  template <typename T>
  [[nodiscard]] T* row(int64_t index) const {
    return static_cast<T*>(data) + index * cols;
  }
};

}  // namespace rote

#endif  // ROTE_KERNELS_TENSOR_H_
