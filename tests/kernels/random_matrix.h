#ifndef ROTE_TESTS_KERNELS_RANDOM_MATRIX_H_
#define ROTE_TESTS_KERNELS_RANDOM_MATRIX_H_

#include <array>
#include <span>
#include <string>

#include "kernels/tensor.h"

namespace rote::test {

// How a matrix is stored. All but the type is for those with separate scales.
struct Format {
  // NOLINTNEXTLINE(google-explicit-constructor): most formats are just a type.
  constexpr Format(DType stored, int span = 0, bool zeros = false, bool act_order = false)
      : type(stored), scale_span(span), has_zeros(zeros), has_act_order(act_order) {}

  [[nodiscard]] std::string Name() const;

  DType type;
  int scale_span;  // 0: a whole row.
  bool has_zeros;
  bool has_act_order;
};

inline constexpr std::array kGgufTypes = {
    DType::kQ8_0, DType::kQ4_0, DType::kQ4_1, DType::kQ5_0,  DType::kQ5_1,   DType::kQ2_K,   DType::kQ3_K,
    DType::kQ4_K, DType::kQ5_K, DType::kQ6_K, DType::kIQ3_S, DType::kIQ4_NL, DType::kIQ4_XS, DType::kMxfp4Blocks};

inline constexpr auto kSafetensorsFormats = std::to_array<Format>({
    {DType::kFp8},
    {DType::kFp8, 128},
    {DType::kInt4, 32},
    {DType::kInt4, 64, true},
    {DType::kInt4, 128, true},
    {DType::kInt4, 32, true, true},
    {DType::kMxfp4, 32},
    {DType::kNvfp4, 16},
});

// Sets the fields that scale one of GGUF's blocks. Its weights are proportional to `unit`, and random ones have no
// mean.
void SetUnit(std::byte* block, DType type, float unit);

// Has a deviation of about 1 / sqrt(cols). Its data has an odd address, and ends where its allocation does. Act-order
// is the same for all matrices of one width.
HostMatrix RandomMatrix(Format format, int rows, int cols, uint64_t seed);

}  // namespace rote::test

#endif  // ROTE_TESTS_KERNELS_RANDOM_MATRIX_H_
