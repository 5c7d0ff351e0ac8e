#include "tests/kernels/random_linear.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/quant/quantised.h"

namespace rote::test {
namespace {

constexpr int kHalf = kGroupElements / 2;

double Square(double x) { return x * x; }

}  // namespace

RandomLinear::RandomLinear(Backend& backend, const std::vector<Format>& formats, const std::vector<StoredPart>& parts,
                           int inputs, bool has_bias, int seed, WeightUse use)
    : activations_(backend.ActivationType(formats[0].type)) {
  std::vector<HostMatrix> matrices;
  int outputs = 0;
  for (size_t part = 0; part < parts.size(); ++part) {
    const auto [rows, head] = parts[part];
    const HostMatrix stored = RandomMatrix(formats[part % formats.size()], rows, inputs, seed + 1000 * (part + 1));
    if (head == 0) matrices.push_back(stored);
    for (int first = 0; head > 0 && first < rows; first += head) {
      for (const int half : {0, 1}) matrices.push_back(stored.Rows(first + half, head / 2, 2));
    }
    outputs += rows;
    quantised_ |= IsQuantised(stored.dtype);
  }
  may_take_fp8_ = activations_ != DType::kF32 && formats[0].type == DType::kFp8 && !use.is_table;
  column_order_.resize(inputs);
  std::iota(column_order_.begin(), column_order_.end(), 0);
  std::ranges::copy(matrices[0].column_order, column_order_.begin());

  weights_ = Table(outputs, inputs);
  offsets_ = shifts_ = Table(outputs, inputs / kHalf);
  int first_row = 0;
  for (const HostMatrix& matrix : matrices) {
    Describe(matrix, first_row);
    first_row += matrix.rows;
  }
  weight_ = backend.PrepareWeight(matrices, activations_, use);
  EXPECT_EQ(weight_->outputs, outputs);
  EXPECT_EQ(weight_->inputs, inputs);
  if (has_bias) {
    bias_ = RandomTable(1, outputs, seed + 100).cells;
    device_bias_ = ToDevice(backend, bias_);
  }
}

void RandomLinear::Describe(HostMatrix part, int first_row) {
  part.column_order = {};
  for (int row = 0; row < part.rows; ++row) DecodeRow(part, row, weights_[first_row + row].data(), DType::kF32);
  if (!IsQuantised(part.dtype) || !FormatOf(part.dtype).layout.has_offsets) return;
  const auto centre = static_cast<float>(FormatOf(part.dtype).layout.centre());
  std::array<QuantisedGroup, kMaxBlockGroups> groups;
  for (int row = 0; row < part.rows; ++row) {
    for (int half = 0; half < offsets_.cols; ++half) {
      if (half % (2 * kMaxBlockGroups) == 0) Unpack(part, row, half * kHalf, groups);
      const QuantisedGroup& group = groups[half / 2 % kMaxBlockGroups];
      offsets_[first_row + row][half] = group.offset(half % 2);
      shifts_[first_row + row][half] = std::abs(group.scales[half % 2]) * centre;
    }
  }
}

std::vector<Expected> RandomLinear::Reference(std::span<const double> given, double input_roundoff) const {
  std::vector<double> input(given.size());
  std::ranges::transform(column_order_, input.begin(), [&](int32_t column) { return given[column]; });
  if (may_take_fp8_ && input_roundoff > 0) input_roundoff += 0x1p-4;
  // Hopper's FP8 tensor cores keep 14 bits of each term beside the sum so far.
  const double slack = may_take_fp8_ ? 0x1p-11 : kFloatSlack;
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
    const double tolerance = slack * magnitudes + kRoundoffsPerNorm * input_roundoff * std::sqrt(squares);
    outputs.push_back({sum, tolerance + (quantised_ ? QuantisedTolerance(output, input) : 0)});
  }
  return outputs;
}

// Scales and offsets may be rounded to 16 bits, and one such error is shared by all the terms under it. Then either
// each weight is rounded to the activation type, or float32 inputs are rounded to one of 255 levels that span their
// group.
double RandomLinear::QuantisedTolerance(int output, std::span<const double> input) const {
  const std::span<const float> row = weights_[output];
  double shared_squares = 0;
  double decoded_squares = 0;
  double level_squares = 0;
  for (int group = 0; group < weights_.cols / kGroupElements; ++group) {
    double shared = 0;
    double largest_input = 0;
    double weight_squares = 0;
    for (const int half : {2 * group, 2 * group + 1}) {
      const double offset = offsets_[output][half];
      double scaled_sum = 0;
      double input_sum = 0;
      for (int i = half * kHalf; i < (half + 1) * kHalf; ++i) {
        scaled_sum += input[i] * (row[i] - offset);
        input_sum += input[i];
        largest_input = std::max(largest_input, std::abs(input[i]));
        weight_squares += Square(row[i]);
        decoded_squares += Square(input[i] * row[i]);
      }
      shared += std::abs(scaled_sum) + std::abs(input_sum) * std::max<double>(std::abs(offset), shifts_[output][half]);
    }
    shared_squares += Square(shared);
    level_squares += Square(largest_input / 254) * weight_squares;
  }
  const bool has_levels = activations_ == DType::kF32;
  const double roundoff_square = Square(UnitRoundoff(has_levels ? DType::kF16 : activations_));
  const double own_squares = has_levels ? level_squares : roundoff_square * decoded_squares;
  return kRoundoffsPerNorm * std::sqrt(roundoff_square * shared_squares + own_squares);
}

std::vector<Expected> RandomLinear::EmbedReference(int row, float scale) const {
  std::vector<Expected> values(weights_.cols);
  for (int col = 0; col < weights_.cols; ++col) {
    const float weight = weights_[row][col];
    double tolerance = 0;
    if (quantised_ && activations_ != DType::kF32) {
      // The scale, the offset and the result may each be rounded.
      const double offset = offsets_[row][col / kHalf];
      const double rounded =
          std::abs(weight - offset) + shifts_[row][col / kHalf] + std::abs(offset) + std::abs(weight);
      tolerance = (UnitRoundoff(activations_) + kFloatSlack) * rounded * scale;
    }
    values[column_order_[col]] = {weight * scale, tolerance};
  }
  return values;
}

}  // namespace rote::test
