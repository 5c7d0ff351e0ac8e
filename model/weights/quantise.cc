#include "model/weights/quantise.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "kernels/quant/floats.h"
#include "kernels/quant/quantised.h"
#include "model/weights/shares.h"

namespace rote {
namespace {

using Group = std::span<const float, kGroupElements>;

// Compares bits, which order magnitudes as numbers do, but put NaN above all and can be vectorised.
float LargestMagnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7FFFFFFF);
  return std::bit_cast<float>(largest);
}

// Returns what values are multiplied by to give codes.
float WriteScale(float scale, std::byte* block) {
  Convert(&scale, DType::kF32, block, DType::kF16, 1);
  return std::isnormal(scale) ? 1 / scale : 0;
}

void PackEightBits(Group values, float magnitude, std::byte* block) {
  const float inverse = WriteScale(magnitude / 127, block);
  std::array<int8_t, kGroupElements> codes;
  for (int i = 0; i < kGroupElements; ++i) {
    const float scaled = values[i] * inverse;
    const int whole = static_cast<int>(scaled);
    // Halves round away from zero.
    codes[i] = static_cast<int8_t>(whole + static_cast<int>(2 * (scaled - static_cast<float>(whole))));
  }
  std::memcpy(block + 2, codes.data(), codes.size());
}

// The first value of the largest magnitude gets the code -8, which has no positive twin.
void PackFourBits(Group values, float magnitude, std::byte* block) {
  const float extreme = *std::ranges::find(values, magnitude, [](float value) { return std::abs(value); });
  const float inverse = WriteScale(extreme / -8, block);
  const auto code = [&](int i) { return std::min(static_cast<int>(values[i] * inverse + 8.5F), 15); };
  std::array<uint8_t, kGroupElements / 2> nibbles;
  for (int i = 0; i < kGroupElements / 2; ++i) nibbles[i] = code(i) | code(i + kGroupElements / 2) << 4;
  std::memcpy(block + 2, nibbles.data(), nibbles.size());
}

void PackRow(std::span<const float> row, DType dtype, std::byte* block) {
  const size_t block_bytes = FormatOf(dtype).bytes;
  for (size_t first = 0; first < row.size(); first += kGroupElements, block += block_bytes) {
    const Group values = row.subspan(first).first<kGroupElements>();
    if (const float magnitude = LargestMagnitude(values); std::isfinite(magnitude)) {
      (dtype == DType::kQ8_0 ? PackEightBits : PackFourBits)(values, magnitude, block);
    } else {
      std::memset(block, 0xFF, block_bytes);  // The scale is NaN, so that the damage still shows in the logits.
    }
  }
}

// Returns the scale.
float PackFp8Row(std::span<const float> row, std::byte* codes) {
  const float scale = LargestMagnitude(row) / kLargestE4M3;
  if (!std::isnormal(scale)) return std::isfinite(scale) ? 0 : NAN;
  for (size_t i = 0; i < row.size(); ++i) codes[i] = static_cast<std::byte>(ToE4M3(row[i] / scale));
  return scale;
}

}  // namespace

HostMatrix Quantise(std::span<const HostMatrix> parts, Quantisation quantisation) {
  std::vector<std::pair<const std::byte*, DType>> rows;
  for (const HostMatrix& part : parts) {
    for (int row = 0; row < part.rows; ++row) rows.emplace_back(part.row(row), part.dtype);
  }
  HostMatrix matrix = {.dtype = quantisation.dtype, .rows = static_cast<int>(rows.size()), .cols = parts.front().cols};
  struct Contents {
    std::vector<std::byte> blocks;
    std::vector<float> scales;
  };
  const auto contents = std::make_shared<Contents>(Contents{std::vector<std::byte>(matrix.bytes())});
  matrix.data = contents->blocks.data();
  matrix.owner = contents;
  if (matrix.dtype == DType::kFp8) {
    contents->scales.resize(matrix.rows);
    matrix.scales = contents->scales.data();
    matrix.scale_span = matrix.cols;
  }
  ShareRows(matrix.rows, matrix.cols, quantisation.threads, [&](int first, int end) {
    std::vector<float> values(matrix.cols);
    for (int row = first; row < end; ++row) {
      Convert(rows[row].first, rows[row].second, values.data(), DType::kF32, matrix.cols);
      std::byte* packed = &contents->blocks[row * matrix.row_bytes()];
      if (matrix.dtype == DType::kFp8) {
        contents->scales[row] = PackFp8Row(values, packed);
      } else {
        PackRow(values, matrix.dtype, packed);
      }
    }
  });
  return matrix;
}

}  // namespace rote
