#ifndef ROTE_KERNELS_TENSOR_H_
#define ROTE_KERNELS_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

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

  // With separate scales: a stored row has a scale, and for int4 perhaps a zero, for every `scale_span` columns.
  int scale_span = 0;
  const float* scales = nullptr;
  const uint8_t* zeros = nullptr;  // Null: all are 8.
  // If not empty, column i multiplies input column_order[i].
  std::span<const int32_t> column_order = {};

  std::shared_ptr<const void> owner = {};  // Of whatever above is not in a mapped file.

  [[nodiscard]] size_t row_bytes() const { return BytesOf(dtype, cols); }
  [[nodiscard]] size_t bytes() const { return row_bytes() * rows; }
  [[nodiscard]] size_t row_stride() const { return row_bytes() * row_step; }
  [[nodiscard]] const std::byte* row(int index) const { return data + row_stride() * index; }
  // Where a row starts in `scales` and `zeros`.
  [[nodiscard]] int64_t first_scale(int index) const { return int64_t{index} * row_step * CeilDiv(cols, scale_span); }

  // Rows first, first + step, and so on.
  [[nodiscard]] HostMatrix Rows(int first, int count, int step = 1) const {
    HostMatrix some = *this;
    some.data = row(first);
    some.rows = count;
    some.row_step *= step;
    if (scales != nullptr) some.scales += first_scale(first);
    if (zeros != nullptr) some.zeros += first_scale(first);
    return some;
  }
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
