#include "tests/kernels/random_linear.h"

#include <algorithm>
#include <cmath>

#include "kernels/quant/quantised.h"

namespace rote::test {
namespace {

// Random bits, apart from the f16 fields, which give the weights about this deviation and no mean.
void FillBlocks(std::span<std::byte> blocks, DType type, uint64_t seed, float deviation) {
  uint64_t counter = MixBits(seed);
  for (std::byte& byte : blocks) byte = static_cast<std::byte>(MixBits(counter++));

  const BlockFormat& format = FormatOf(type);
  const bool has_multiples = format.elements > kGroupElements;
  const float typical_multiple = format.has_minimum ? 36 : 74;
  const auto codes = static_cast<float>(1 << format.code_bits);
  const float scale = deviation * std::sqrt(12.0F) / codes / (has_multiples ? typical_multiple : 1);
  const auto write_about = [&](float value, std::byte* field) {
    value *= 0.5F + static_cast<float>(MixBits(counter++) >> 40) * 0x1p-24F;
    Convert(&value, DType::kF32, field, DType::kF16, 1);
  };
  for (size_t block = 0; block < blocks.size(); block += format.bytes) {
    const float signed_scale = MixBits(counter++) % 2 == 0 ? scale : -scale;
    write_about(signed_scale, &blocks[block + (type == DType::kQ6_K ? format.bytes - 2 : 0)]);
    if (format.has_minimum) write_about(signed_scale * codes / (has_multiples ? 2 : -2), &blocks[block + 2]);
  }
}

void FillRows(std::span<std::byte> stored, DType type, int rows, int cols, uint64_t seed) {
  const float deviation = 1 / std::sqrt(static_cast<float>(cols));
  if (IsQuantised(type)) return FillBlocks(stored, type, seed, deviation);
  const Table values = RandomTable(rows, cols, seed, deviation);
  Convert(values.cells.data(), DType::kF32, stored.data(), type, values.cells.size());
}

double Square(double x) { return x * x; }

}  // namespace

RandomLinear::RandomLinear(Backend& backend, const std::vector<DType>& types, const std::vector<StoredPart>& parts,
                           int inputs, bool has_bias, int seed)
    : activations_(backend.ActivationType(types[0])) {
  std::vector<HostMatrix> matrices;
  int outputs = 0;
  for (const auto [rows, head] : parts) {
    const DType type = types[stored_parts_.size() % types.size()];
    // Each part has an odd address, and ends where its allocation does.
    const size_t row_bytes = BytesOf(type, inputs);
    const std::span stored = std::span(stored_parts_.emplace_back(1 + rows * row_bytes)).subspan(1);
    FillRows(stored, type, rows, inputs, seed + 1000 * stored_parts_.size());
    if (head == 0) matrices.push_back({stored.data(), type, rows, inputs});
    for (int first = 0; head > 0 && first < rows; first += head) {
      for (const int half : {0, 1}) {
        matrices.push_back({&stored[(first + half) * row_bytes], type, head / 2, inputs, 2});
      }
    }
    outputs += rows;
    quantised_ |= IsQuantised(type);
  }

  weights_ = Table(outputs, inputs);
  minima_ = Table(outputs, inputs / kGroupElements);
  int first_row = 0;
  for (const HostMatrix& matrix : matrices) {
    Describe(matrix, first_row);
    first_row += matrix.rows;
  }
  weight_ = backend.PrepareWeight(matrices, activations_);
  EXPECT_EQ(weight_->outputs, outputs);
  EXPECT_EQ(weight_->inputs, inputs);
  if (has_bias) {
    bias_ = RandomTable(1, outputs, seed + 100).cells;
    device_bias_ = ToDevice(backend, bias_);
  }
}

void RandomLinear::Describe(const HostMatrix& part, int first_row) {
  std::vector<QuantisedGroup> groups(minima_.cols);
  for (int row = 0; row < part.rows; ++row) {
    Convert(part.row(row), part.dtype, weights_[first_row + row].data(), DType::kF32, part.cols);
    if (!IsQuantised(part.dtype)) continue;
    Unpack(part.row(row), part.dtype, part.cols, groups.data());
    std::ranges::transform(groups, minima_[first_row + row].begin(), &QuantisedGroup::minimum);
  }
}

std::vector<Expected> RandomLinear::Reference(std::span<const double> input, double input_roundoff) const {
  std::vector<Expected> outputs;
  for (int output = 0; output < weights_.rows; ++output) {
    const std::span<const float> row = weights_[output];
    double sum = bias_.empty() ? 0 : bias_[output];
    double magnitudes = std::abs(sum);
    double squares = 0;
    for (size_t i = 0; i < row.size(); ++i) {
      const double term = input[i] * row[i];
      sum += term;
      magnitudes += std::abs(term);
      squares += term * term;
    }
    const double tolerance = kFloatSlack * magnitudes + kRoundoffsPerNorm * input_roundoff * std::sqrt(squares);
    outputs.push_back({sum, tolerance + (quantised_ ? QuantisedTolerance(output, input) : 0)});
  }
  return outputs;
}

// Scales and minima may be rounded to f16, and one such error is shared by all the terms under it. Then either each
// weight is decoded in f16 arithmetic, or float32 inputs are rounded to one of 255 levels that span their group.
double RandomLinear::QuantisedTolerance(int output, std::span<const double> input) const {
  const std::span<const float> row = weights_[output];
  double shared_squares = 0;
  double decoded_squares = 0;
  double level_squares = 0;
  for (int group = 0; group < minima_.cols; ++group) {
    const double minimum = minima_[output][group];
    std::array<double, 2> scaled_sums = {};
    double input_sum = 0;
    double largest_input = 0;
    double weight_squares = 0;
    for (int i = 0; i < kGroupElements; ++i) {
      const double x = input[group * kGroupElements + i];
      const double weight = row[group * kGroupElements + i];
      scaled_sums[i / 16] += x * (weight + minimum);
      input_sum += x;
      largest_input = std::max(largest_input, std::abs(x));
      weight_squares += Square(weight);
      decoded_squares += Square(x * (weight + minimum)) + Square(x * weight);
    }
    shared_squares += Square(std::abs(scaled_sums[0]) + std::abs(scaled_sums[1])) + Square(input_sum * minimum);
    level_squares += Square(largest_input / 254) * weight_squares;
  }
  const double roundoff_square = Square(UnitRoundoff(DType::kF16));
  const double own_squares = activations_ == DType::kF32 ? level_squares : roundoff_square * decoded_squares;
  return kRoundoffsPerNorm * std::sqrt(roundoff_square * shared_squares + own_squares);
}

std::vector<Expected> RandomLinear::EmbedReference(int row, float scale) const {
  std::vector<Expected> values;
  for (int col = 0; col < weights_.cols; ++col) {
    const float weight = weights_[row][col];
    double tolerance = 0;
    if (quantised_ && activations_ != DType::kF32) {
      // The scale, its product with the code, the minimum and the result may each be rounded.
      const double minimum = minima_[row][col / kGroupElements];
      const double rounded = 2 * std::abs(weight + minimum) + std::abs(minimum) + std::abs(weight);
      tolerance = (UnitRoundoff(DType::kF16) + kFloatSlack) * rounded * scale;
    }
    values.push_back({weight * scale, tolerance});
  }
  return values;
}

}  // namespace rote::test
