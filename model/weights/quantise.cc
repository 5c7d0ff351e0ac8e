#include "model/weights/quantise.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <future>
#include <vector>

#include "kernels/quant/quantised.h"

namespace rote {
namespace {

using Group = std::span<const float, kGroupElements>;

// Compares bits, which order magnitudes as numbers do, but put NaN above all and can be vectorised.
float LargestMagnitude(Group values) {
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

}  // namespace

void Quantise(std::span<const HostMatrix> parts, Quantisation quantisation, std::byte* blocks) {
  std::vector<HostMatrix> rows;
  for (const HostMatrix& part : parts) {
    for (int row = 0; row < part.rows; ++row) rows.push_back({part.row(row), part.dtype, 1, part.cols});
  }
  const size_t cols = parts.front().cols;
  const size_t row_bytes = BytesOf(quantisation.dtype, cols);
  constexpr size_t kMinThreadElements = 1 << 16;
  const size_t threads = std::min<size_t>(quantisation.threads, CeilDiv(rows.size() * cols, kMinThreadElements));
  const auto pack_share = [&](size_t thread) {
    std::vector<float> values(cols);
    for (size_t row = rows.size() * thread / threads; row < rows.size() * (thread + 1) / threads; ++row) {
      Convert(rows[row].data, rows[row].dtype, values.data(), DType::kF32, cols);
      PackRow(values, quantisation.dtype, blocks + row * row_bytes);
    }
  };
  std::vector<std::future<void>> shares;
  for (size_t thread = 1; thread < threads; ++thread) shares.push_back(std::async(pack_share, thread));
  pack_share(0);
  for (std::future<void>& share : shares) share.get();
}

}  // namespace rote
