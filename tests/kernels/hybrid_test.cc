// The ops of models with experts or recurrent layers.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/quant/quantised.h"
#include "tests/kernels/layer.h"

namespace rote::test {
namespace {

using HybridTest = OpTest;
using Doubles = std::vector<double>;

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Doubles Multiply(const HostMatrix& matrix, const Doubles& input) {
  Doubles output(matrix.rows);
  std::vector<float> weights(matrix.cols);
  for (int row = 0; row < matrix.rows; ++row) {
    DecodeRow(matrix, row, weights.data(), DType::kF32);
    output[row] = std::inner_product(input.begin(), input.end(), weights.begin(), 0.0);
  }
  return output;
}

std::unique_ptr<Weight> Prepare(Backend& backend, std::span<const HostMatrix> parts) {
  return backend.PrepareWeight(parts, DType::kF32, {});
}

// With one expert for each row, a row must get the bits of that expert as a plain MLP.
TEST_F(HybridTest, EachRowMeetsItsOwnExpertInEveryFormat) {
  constexpr int kRows = 70;
  constexpr int kHidden = 256;
  constexpr ExpertShape kShape = {.count = 9, .chosen = 1, .width = 256};
  const std::vector<std::vector<Format>> mixes = {
      {DType::kBF16},
      {DType::kQ4_K},
      {DType::kFp8},
      {DType::kIQ4_XS, DType::kF16, {DType::kInt4, 64, true}, DType::kQ6_K}};
  Reserve(backend(), {.rows = kRows, .hidden = kHidden, .ffn = kShape.width, .experts = kShape, .quantised = true});
  const RandomNorm norm(backend(), kHidden, false, 1);
  const HostMatrix router = RandomMatrix(DType::kF32, kShape.count, kHidden, 2);
  const auto router_weight = Prepare(backend(), {&router, 1});
  const Table start = RandomTable(kRows, kHidden, 3);
  for (const std::vector<Format>& formats : mixes) {
    std::vector<HostMatrix> gate_ups;
    std::vector<HostMatrix> downs;
    for (int expert = 0; expert < kShape.count; ++expert) {
      gate_ups.push_back(RandomMatrix(formats[expert % formats.size()], 2 * kShape.width, kHidden, 10 + expert));
      downs.push_back(RandomMatrix(formats[(expert + 1) % formats.size()], kHidden, kShape.width, 30 + expert));
    }
    const auto gate_up = Prepare(backend(), gate_ups);
    const auto down = Prepare(backend(), downs);
    const DeviceTable stream(backend(), DType::kF32, start);
    Residual residual = {.stream = stream.matrix()};
    backend().NormExpertsAdd(residual, norm.weights(),
                             {.shape = kShape,
                              .renormalises = true,
                              .router = router_weight.get(),
                              .routed = {{gate_up.get()}, {down.get()}}});
    const Table mixed = stream.Read();

    for (int expert = 0; expert < kShape.count; ++expert) {
      const DeviceTable plain(backend(), DType::kF32, start);
      const DeviceTable gated(backend(), DType::kF32, kRows, kShape.width);
      residual = {.stream = plain.matrix()};
      backend().NormGatedLinear(residual, norm.weights(), {Prepare(backend(), {&gate_ups[expert], 1}).get()},
                                Activation::kSilu, gated.matrix());
      backend().LinearAdd(gated.matrix(), {Prepare(backend(), {&downs[expert], 1}).get()}, {}, residual);
      const Table expected = plain.Read();
      for (int row = 0; row < kRows; ++row) {
        const Doubles logits = Multiply(router, norm.Reference(start[row]));
        if (std::ranges::max_element(logits) - logits.begin() != expert) continue;
        ExpectSameBits(formats[0].Name(), mixed.Slice({row, 1}), expected.Slice({row, 1}));
      }
    }
  }
}

// A layer with random weights, and its recurrence in double precision.
class RandomDeltaNet {
 public:
  static constexpr int kHidden = 40;

  RandomDeltaNet(Backend& backend, const DeltaShape& shape)
      : shape_(shape),
        norm_(backend, kHidden, false, 1),
        head_norm_(backend, shape.value_dim, false, 2),
        projection_(RandomMatrix(DType::kF32, shape.channels() + shape.value_width(), kHidden, 3)),
        rates_(RandomMatrix(DType::kF32, 2 * shape.value_heads, kHidden, 4)),
        taps_(RandomTable(kConvolutionTaps, shape.channels(), 5)),
        steps_(RandomTable(2, shape.value_heads, 6)) {
    for (float& rate : steps_[0]) rate = -std::exp(2 * rate - 2);
    projection_weight_ = Prepare(backend, {&projection_, 1});
    rates_weight_ = Prepare(backend, {&rates_, 1});
    device_taps_ = ToDevice(backend, taps_.cells);
    device_steps_ = ToDevice(backend, steps_.cells);
  }

  Table Run(Backend& backend, const Table& rows, const Buffer& states, const std::vector<StateRun>& runs) const {
    const DeviceTable stream(backend, DType::kF32, rows);
    const DeviceTable output(backend, DType::kF32, rows.rows, shape_.value_width());
    const Buffer device_runs = ToDevice(backend, runs);
    Residual residual = {.stream = stream.matrix()};
    const DeltaNet net = {shape_,
                          projection_weight_.get(),
                          rates_weight_.get(),
                          device_taps_.data<float>(),
                          device_steps_.data<float>(),
                          device_steps_.data<float>() + shape_.value_heads,
                          head_norm_.weights()};
    backend.NormDeltaNet(residual, norm_.weights(), net,
                         {states.data<float>(), shape_.state_floats(), {device_runs.data<StateRun>(), runs.size()}},
                         output.matrix());
    return output.Read();
  }

  [[nodiscard]] std::vector<std::vector<Expected>> Reference(const Table& rows) const {
    std::vector<Doubles> projected;
    std::vector states(shape_.value_heads, Grid<double>(shape_.value_dim, shape_.key_dim));
    std::vector<std::vector<Expected>> outputs(rows.rows);
    for (int row = 0; row < rows.rows; ++row) {
      projected.push_back(Multiply(projection_, norm_.Reference(rows[row])));
      const Doubles rates = Multiply(rates_, norm_.Reference(rows[row]));
      const Doubles channels = Convolve(projected);
      for (int head = 0; head < shape_.value_heads; ++head) {
        const int first_key = shape_.KeyHeadOf(head) * shape_.key_dim;
        const Doubles query = Unit(channels, first_key);
        const Doubles key = Unit(channels, shape_.key_width() + first_key);
        const double decay =
            std::exp(steps_[0][head] * std::log1p(std::exp(rates[shape_.value_heads + head] + steps_[1][head])));
        std::vector<float> read(shape_.value_dim);
        for (int i = 0; i < shape_.value_dim; ++i) {
          const std::span<double> column = states[head][i];
          const double remembered = decay * std::inner_product(key.begin(), key.end(), column.begin(), 0.0);
          const double change =
              Sigmoid(rates[head]) * (channels[2 * shape_.key_width() + head * shape_.value_dim + i] - remembered);
          for (int j = 0; j < shape_.key_dim; ++j) column[j] = decay * column[j] + key[j] * change;
          read[i] = static_cast<float>(std::inner_product(query.begin(), query.end(), column.begin(), 0.0) /
                                       std::sqrt(shape_.key_dim));
        }
        for (const double normalised : head_norm_.Reference(read)) {
          const double gate = projected.back()[shape_.channels() + outputs[row].size()];
          outputs[row].push_back({normalised * gate * Sigmoid(gate), 2e-5});
        }
      }
    }
    return outputs;
  }

 private:
  [[nodiscard]] Doubles Convolve(const std::vector<Doubles>& projected) const {
    Doubles channels(shape_.channels());
    for (int channel = 0; channel < shape_.channels(); ++channel) {
      double sum = 0;
      for (int back = 0; back < std::min<int>(kConvolutionTaps, static_cast<int>(projected.size())); ++back) {
        sum += taps_[kConvolutionTaps - 1 - back][channel] * projected.rbegin()[back][channel];
      }
      channels[channel] = sum * Sigmoid(sum);
    }
    return channels;
  }

  [[nodiscard]] Doubles Unit(const Doubles& channels, int first) const {
    Doubles head(channels.begin() + first, channels.begin() + first + shape_.key_dim);
    const double length = std::sqrt(std::inner_product(head.begin(), head.end(), head.begin(), 1e-6));
    for (double& value : head) value /= length;
    return head;
  }

  DeltaShape shape_;
  RandomNorm norm_;
  RandomNorm head_norm_;
  HostMatrix projection_;
  HostMatrix rates_;
  Table taps_;
  Table steps_;  // The decay rates, and the step biases.
  std::unique_ptr<Weight> projection_weight_;
  std::unique_ptr<Weight> rates_weight_;
  Buffer device_taps_;
  Buffer device_steps_;
};

TEST_F(HybridTest, DeltaNetIsRightAndGoesOnFromAnyState) {
  constexpr int kRows = 40;
  for (const DeltaShape& shape : {DeltaShape{2, 4, 128, 128}, {2, 6, 20, 70, true}, {1, 1, 3, 5}}) {
    Reserve(backend(), {.rows = kRows, .hidden = RandomDeltaNet::kHidden, .delta_net = shape});
    const RandomDeltaNet net(backend(), shape);
    const Table rows = RandomTable(kRows, RandomDeltaNet::kHidden, 7);
    const Buffer states = ToDevice(backend(), std::vector<float>(3 * shape.state_floats(), NAN));
    const Table whole = net.Run(backend(), rows, states, {{{0, kRows}, {.to = 2}}});
    ExpectClose("one run", whole, net.Reference(rows));

    const auto expect_same = [&](RowRange range, StateSlots slots) {
      ExpectSameBits("a part", net.Run(backend(), rows.Slice(range), states, {{{0, range.count}, slots}, {}}),
                     whole.Slice(range));
    };
    expect_same({0, 2}, {.to = 0});
    expect_same({2, 17}, {0, 1});
    expect_same({19, 1}, {1, 1});
    expect_same({2, 38}, {0, 2});  // Slot 0 was only read.
    expect_same({20, 20}, {1, 0});
  }
}

}  // namespace
}  // namespace rote::test
