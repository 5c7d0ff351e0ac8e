#include "tests/kernels/random_matrix.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "kernels/quant/floats.h"
#include "kernels/quant/quantised.h"
#include "tests/kernels/harness.h"

namespace rote::test {
namespace {

struct Contents {
  std::vector<std::byte> bytes;
  std::vector<float> scales;
  std::vector<uint8_t> zeros;
  std::vector<int32_t> column_order;
};

// Gives each block, or each span, `unit` times a random factor of either sign.
void SetScales(const HostMatrix& matrix, Contents& contents, float unit, uint64_t counter) {
  const auto next = [&] {
    const uint64_t bits = MixBits(counter++);
    return (bits % 2 == 0 ? unit : -unit) * (0.5F + static_cast<float>(bits >> 40) * 0x1p-24F);
  };
  std::ranges::generate(contents.scales, next);
  if (HasSeparateScales(matrix.dtype)) return;
  for (size_t block = 1; block < contents.bytes.size(); block += FormatOf(matrix.dtype).bytes) {
    SetUnit(&contents.bytes[block], matrix.dtype, next());
  }
}

float Deviation(const HostMatrix& matrix) {
  Table sample(std::min(matrix.rows, 16), matrix.cols);
  for (int row = 0; row < sample.rows; ++row) DecodeRow(matrix, row, sample[row].data(), DType::kF32);
  const std::vector<float>& values = sample.cells;
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0F) /
                   static_cast<float>(values.size()));
}

void AddSeparateScales(Format format, HostMatrix& matrix, Contents& contents, uint64_t counter) {
  matrix.scale_span = format.scale_span > 0 ? format.scale_span : matrix.cols;
  contents.scales.resize(matrix.first_scale(matrix.rows));
  matrix.scales = contents.scales.data();
  if (format.has_zeros) {
    contents.zeros.resize(contents.scales.size());
    for (uint8_t& zero : contents.zeros) zero = MixBits(counter++) % 16;
    matrix.zeros = contents.zeros.data();
  }
  if (format.has_act_order) {
    contents.column_order.resize(matrix.cols);
    std::iota(contents.column_order.begin(), contents.column_order.end(), 0);
    std::ranges::sort(contents.column_order, {}, [](int32_t column) { return MixBits(column); });
    matrix.column_order = contents.column_order;
  }
}

}  // namespace

std::string Format::Name() const {
  return fmt::format("{}{}{}{}", NameOf(type), scale_span > 0 ? fmt::format("/{}", scale_span) : "",
                     has_zeros ? "+zeros" : "", has_act_order ? "+act-order" : "");
}

void SetUnit(std::byte* block, DType type, float unit) {
  if (type == DType::kMxfp4Blocks) {
    block[0] = static_cast<std::byte>(128 + std::ilogb(unit));
    return;
  }
  struct Fields {
    int offset = 0;
    float second = 0;  // If not 0, the offsets' unit follows, and is so many times the first.
  };
  static const std::map<DType, Fields> fields = {
      {DType::kQ4_1, {0, -8}}, {DType::kQ5_1, {0, -16}}, {DType::kQ2_K, {80, 1.5F}}, {DType::kQ3_K, {108}},
      {DType::kQ4_K, {0, 8}},  {DType::kQ5_K, {0, 16}},  {DType::kQ6_K, {208}}};
  const auto [offset, second] = fields.contains(type) ? fields.at(type) : Fields{};
  const std::array units = {unit, unit * second};
  Convert(units.data(), DType::kF32, block + offset, DType::kF16, second == 0 ? 1 : 2);
}

HostMatrix RandomMatrix(Format format, int rows, int cols, uint64_t seed) {
  const float deviation = 1 / std::sqrt(static_cast<float>(cols));
  const auto contents =
      std::make_shared<Contents>(Contents{std::vector<std::byte>(1 + rows * BytesOf(format.type, cols))});
  HostMatrix matrix = {
      .data = &contents->bytes[1], .dtype = format.type, .rows = rows, .cols = cols, .owner = contents};
  if (!IsQuantised(format.type)) {
    const Table values = RandomTable(rows, cols, seed, deviation);
    Convert(values.cells.data(), DType::kF32, &contents->bytes[1], format.type, values.cells.size());
    return matrix;
  }
  uint64_t counter = MixBits(seed);
  for (std::byte& byte : contents->bytes) {
    const auto code = static_cast<uint8_t>(MixBits(counter++));
    byte = static_cast<std::byte>(format.type == DType::kFp8 && IsE4M3Nan(code) ? code - 1 : code);
  }
  if (HasSeparateScales(format.type)) AddSeparateScales(format, matrix, *contents, MixBits(counter));
  SetScales(matrix, *contents, 1, counter);
  SetScales(matrix, *contents, deviation / Deviation(matrix), counter);
  return matrix;
}

}  // namespace rote::test
