// The ops of models with experts or recurrent layers.

#include <fmt/core.h>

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
  if (backend().Info().queues_work) GTEST_SKIP() << "a GPU sums an expert in another order than an MLP";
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
                              .router = {router_weight.get()},
                              .routed = {{gate_up.get()}, {down.get()}}},
                             {}, residual.stream);
    const Table mixed = stream.Read();

    for (int expert = 0; expert < kShape.count; ++expert) {
      const DeviceTable plain(backend(), DType::kF32, start);
      const DeviceTable gated(backend(), DType::kF32, kRows, kShape.width);
      residual = {.stream = plain.matrix()};
      backend().NormGatedLinear(residual, norm.weights(), {Prepare(backend(), {&gate_ups[expert], 1}).get()},
                                {Activation::kSilu}, gated.matrix());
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

// A layer of experts with random weights, and what it adds in double precision.
class RandomExperts {
 public:
  RandomExperts(Backend& backend, const Format& format, int hidden, ExpertShape shape, int shared_width, int rows)
      : backend_(backend),
        type_(backend.ActivationType(format.type)),
        norm_(backend, hidden, false, 1),
        other_norm_(backend, hidden, false, 2) {
    const auto add = [&](const Format& stored_as, int outputs, int inputs, WeightUse use) {
      matrices_.push_back(RandomMatrix(stored_as, outputs, inputs, 2 + matrices_.size()));
      return weights_.emplace_back(backend.PrepareWeight({&matrices_.back(), 1}, type_, use)).get();
    };
    experts_ = {.shape = shape, .renormalises = shared_width > 0};
    experts_.router.weight = add(DType::kBF16, shape.count + (shared_width > 0 ? 1 : 0), hidden, {});
    WeightUse use = {.experts = shape.count, .chosen = shape.chosen};
    experts_.routed.down.weight = add(format, shape.count * hidden, shape.width, use);
    use.pair_distance = shape.width;
    experts_.routed.gate_up.weight = add(format, shape.count * 2 * shape.width, hidden, use);
    if (shared_width > 0) {
      experts_.shared.down.weight = add(format, hidden, shared_width, {});
      experts_.shared.gate_up.weight = add(format, 2 * shared_width, hidden, {.pair_distance = shared_width});
    }
    Reserve(backend, {.activations = type_,
                      .rows = rows,
                      .hidden = hidden,
                      .ffn = shared_width,
                      .experts = shape,
                      .quantised = IsQuantised(format.type)});
  }

  // What gpt-oss and Gemma 4 add to them. The biases take many gates and ups past the limit.
  void AddEverything() {
    const ExpertShape& shape = experts_.shape;
    const auto add = [&](int width, float deviation) {
      vectors_.push_back(RandomTable(shape.count, width, 40 + vectors_.size(), deviation));
      return device_vectors_.emplace_back(ToDevice(backend_, vectors_.back().cells)).data<float>();
    };
    experts_.router.bias = add(1, 1);
    experts_.scales = add(1, 1);
    experts_.routed.gate_up.bias = add(2 * shape.width, 5);
    experts_.routed.down.bias = add(matrices_[0].cols, 5);
    experts_.activation = Activation::kClampedSilu;
    experts_.router_norm = other_norm_.weights();
    joining_ = {other_norm_.weights(), /*kept=*/0.5F};
  }

  [[nodiscard]] Table Run(const Table& rows, bool generated) const {
    const DeviceTable stream(backend_, DType::kF32, rows);
    Residual residual = {.stream = stream.matrix(), .generated_rows = generated ? rows.rows : 0};
    backend_.NormExpertsAdd(residual, norm_.weights(), experts_, joining_, residual.stream);
    return stream.Read();
  }

  // Each element may be off by `share` of the root mean square of what is added. Nothing at a near tie.
  [[nodiscard]] std::vector<Expected> Reference(std::span<const float> row, double share) const {
    const ExpertShape& shape = experts_.shape;
    const Doubles input = norm_.Reference(row);
    const bool has_everything = !vectors_.empty();
    const auto with_bias = [&](Doubles values, size_t vector, int expert) {
      if (has_everything) std::ranges::transform(values, vectors_[vector][expert], values.begin(), std::plus());
      return values;
    };
    Doubles logits = Multiply(matrices_[0], has_everything ? other_norm_.Reference(row) : input);
    if (has_everything) std::ranges::transform(logits, vectors_[0].cells, logits.begin(), std::plus());
    std::vector<int> order(shape.count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, std::greater(), [&](int expert) { return logits[expert]; });
    if (logits[order[shape.chosen - 1]] - logits[order[shape.chosen]] < 0.02) return {};
    if (experts_.renormalises) order.resize(shape.chosen);
    double total = 0;
    for (const int expert : order) total += std::exp(logits[expert]);

    Doubles added(row.size());
    const auto add = [&](const HostMatrix& gate_up, const HostMatrix& down, int expert, double weight) {
      Doubles gated = with_bias(Multiply(gate_up, input), 2, expert);
      for (int i = 0; i < down.cols; ++i) {
        const double gate = has_everything ? std::min(gated[i], 7.0) : gated[i];
        const double up = has_everything ? std::clamp(gated[down.cols + i], -7.0, 7.0) + 1 : gated[down.cols + i];
        gated[i] = gate * Sigmoid(has_everything ? 1.702 * gate : gate) * up;
      }
      gated.resize(down.cols);
      const Doubles output = with_bias(Multiply(down, gated), 3, expert);
      for (size_t i = 0; i < added.size(); ++i) added[i] += weight * output[i];
    };
    const int hidden = static_cast<int>(row.size());
    for (const int expert : std::span(order).first(shape.chosen)) {
      add(matrices_[2].Rows(expert * 2 * shape.width, 2 * shape.width), matrices_[1].Rows(expert * hidden, hidden),
          expert, std::exp(logits[expert]) / total * (has_everything ? vectors_[1][expert][0] : 1));
    }
    if (matrices_.size() > 3) add(matrices_[4], matrices_[3], 0, Sigmoid(logits.back()));
    if (has_everything) added = other_norm_.Reference(std::vector<float>(added.begin(), added.end()));
    const double size = std::sqrt(std::inner_product(added.begin(), added.end(), added.begin(), 0.0) / hidden);
    std::vector<Expected> expected(hidden);
    for (int i = 0; i < hidden; ++i) {
      expected[i] = {joining_.kept * row[i] + added[i], share * size + kFloatSlack * std::abs(row[i])};
    }
    return expected;
  }

 private:
  Backend& backend_;
  DType type_;
  RandomNorm norm_;
  RandomNorm other_norm_;
  std::vector<Table> vectors_;  // The router's bias, the scales, and the biases of gate_up and down.
  std::vector<Buffer> device_vectors_;
  Joining joining_;
  std::vector<HostMatrix> matrices_;  // The router, the routed down and gate_up, and the shared ones.
  std::vector<std::unique_ptr<Weight>> weights_;
  Experts experts_;
};

void CheckExperts(Backend& backend, const Format& format, int hidden, ExpertShape shape, int shared_width, int rows,
                  bool has_everything = false) {
  SCOPED_TRACE(fmt::format("{} experts in {}", shape.count, format.Name()));
  // Five standard deviations of three matmuls whose inputs are rounded: to float32, to 8 bits or bf16, or to FP8.
  const double share = format.type == DType::kF32 ? 1e-4 : format.type == DType::kFp8 ? 0.35 : 0.07;
  RandomExperts experts(backend, format, hidden, shape, shared_width, rows);
  if (has_everything) experts.AddEverything();
  const Table start = RandomTable(rows, hidden, 9);
  std::vector<std::vector<Expected>> expected(rows);
  for (int row = 0; row < rows; row += rows / 12) expected[row] = experts.Reference(start[row], share);
  ASSERT_GT(rows - std::ranges::count_if(expected, &std::vector<Expected>::empty), 3);
  for (const bool generated : {false, true}) {
    const Table all = experts.Run(start, generated);
    ExpectClose("all rows", all, expected);
    for (const RowRange some : {RowRange{5, 1}, {1, 2}, {7, 9}, {3, 32}, {20, 33}}) {
      ExpectSameBits(fmt::format("{} rows", some.count), experts.Run(start.Slice(some), generated), all.Slice(some));
    }
  }
}

TEST_F(HybridTest, ExpertsAreRightInAnyBatch) {
  for (const Format format : {Format(DType::kF32), {DType::kBF16}, {DType::kQ4_K}, {DType::kFp8, 128}}) {
    CheckExperts(backend(), format, 256, {.count = 9, .chosen = 2, .width = 256}, 256, 90);
  }
  CheckExperts(backend(), DType::kQ5_0, 96, {.count = 40, .chosen = 3, .width = 32}, 0, 70);
  CheckExperts(backend(), DType::kF16, 48, {.count = 5, .chosen = 4, .width = 16}, 20, 70);
}

TEST_F(HybridTest, ExpertsWithBiasesClampsScalesAndNormsOfTheirOwn) {
  for (const Format format : {Format(DType::kF32), {DType::kBF16}, {DType::kMxfp4}}) {
    CheckExperts(backend(), format, 192, {.count = 6, .chosen = 2, .width = 192}, 0, 200, /*has_everything=*/true);
  }
}

TEST_F(HybridTest, LargeCountOfExperts) {
  if (!backend().Info().queues_work) GTEST_SKIP() << "a CPU has no other arithmetic for larger batches";
  for (const Format format : {Format(DType::kQ4_K), {DType::kFp8}}) {
    CheckExperts(backend(), format, 1024, {.count = 130, .chosen = 8, .width = 256}, 256, 600);
  }
}

// Against the same op without gates.
TEST_F(HybridTest, GatesScaleAttention) {
  for (const HeadShape heads : {HeadShape{6, 1, 256}, {4, 2, 64}, {2, 1, 24}}) {
    const DType type = backend().ActivationType(DType::kBF16);
    const PageLayout layout({700, 60, 60});
    const DeviceStep step(backend(), layout, {.generated = {{0, 650}, {1, 9}}, .prompts = {{2, 10, 37}}});
    const int rows = step.row_count();
    const int width = heads.query_width();
    Reserve(backend(), {.activations = type, .rows = rows, .generated_rows = 2, .heads = heads, .gates_heads = true});
    const DeviceTable keys(backend(), type, RandomTable(layout.SlotCount(heads), heads.head_dim, 1, 1, type));
    const DeviceTable values(backend(), type, RandomTable(layout.SlotCount(heads), heads.head_dim, 2, 1, type));
    const auto attend = [&](const Table& queries) {
      const DeviceTable input(backend(), type, queries);
      const DeviceTable output(backend(), type, rows, width);
      backend().PagedAttention(input.matrix(), {keys.matrix().data, values.matrix().data, heads}, {.scale = 0.2F},
                               step.view(), output.matrix());
      return output.Read();
    };
    const Table with_gates = RandomTable(rows, 2 * width, 3, 1, type);
    Table queries(rows, width);
    for (int row = 0; row < rows; ++row) std::copy_n(with_gates[row].begin(), width, queries[row].begin());
    const Table plain = attend(queries);
    std::vector<std::vector<Expected>> expected(rows);
    for (int i = 0; i < rows * width; ++i) {
      const double value = plain.cells[i] * Sigmoid(with_gates[i / width][width + i % width]);
      const Expected gated = {value, (UnitRoundoff(type) + kFloatSlack) * std::abs(value)};
      expected[i / width].push_back(gated.StoredAs(type));
    }
    ExpectClose("the output", attend(with_gates), expected);
  }
}

// A layer with random weights, and its recurrence in double precision.
class RandomDeltaNet {
 public:
  static constexpr int kHidden = 40;

  RandomDeltaNet(Backend& backend, const DeltaShape& shape, DType weights)
      : shape_(shape),
        type_(backend.ActivationType(weights)),
        norm_(backend, kHidden, false, 1),
        head_norm_(backend, shape.value_dim, false, 2),
        projection_(RandomMatrix(weights, shape.channels() + shape.value_width(), kHidden, 3)),
        rates_(RandomMatrix(weights, 2 * shape.value_heads, kHidden, 4)),
        taps_(RandomTable(kConvolutionTaps, shape.channels(), 5)),
        steps_(RandomTable(2, shape.value_heads, 6)) {
    for (float& rate : steps_[0]) rate = -std::exp(2 * rate - 2);
    projection_weight_ = backend.PrepareWeight({&projection_, 1}, type_, {});
    rates_weight_ = backend.PrepareWeight({&rates_, 1}, type_, {});
    device_taps_ = ToDevice(backend, taps_.cells);
    device_steps_ = ToDevice(backend, steps_.cells);
  }

  Table Run(Backend& backend, const Table& rows, const Buffer& states, const std::vector<StateRun>& runs,
            size_t generated_runs) const {
    std::vector<RowRange> chunks;
    for (const StateRun& run : std::span(runs).subspan(generated_runs)) chunks.push_back(run.rows);
    const DeviceTable stream(backend, DType::kF32, rows);
    const DeviceTable output(backend, type_, rows.rows, shape_.value_width());
    const Buffer device_runs = ToDevice(backend, runs);
    Residual residual = {.stream = stream.matrix(), .generated_rows = chunks.empty() ? rows.rows : chunks[0].first};
    const DeltaNet net = {shape_,
                          projection_weight_.get(),
                          rates_weight_.get(),
                          device_taps_.data<float>(),
                          device_steps_.data<float>(),
                          device_steps_.data<float>() + shape_.value_heads,
                          head_norm_.weights()};
    backend.NormDeltaNet(
        residual, norm_.weights(), net,
        {states.data<float>(), shape_.state_floats(), {device_runs.data<StateRun>(), runs.size()}, chunks},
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
          const double output = normalised * gate * Sigmoid(gate);
          // A few dozen roundings of numbers near 1 lead to each output.
          const double slack =
              type_ == DType::kF32 ? 2e-5 : (type_ == DType::kF16 ? 0.01 : 0.08) * (1 + std::abs(output));
          outputs[row].push_back({output, slack});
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
  DType type_;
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

void CheckDeltaNet(Backend& backend, const DeltaShape& shape, DType weights) {
  SCOPED_TRACE(fmt::format("heads of {} in {}", shape.key_dim, NameOf(weights)));
  constexpr int kRows = 56;
  Reserve(backend, {.activations = backend.ActivationType(weights),
                    .rows = kRows,
                    .hidden = RandomDeltaNet::kHidden,
                    .delta_net = shape});
  const RandomDeltaNet net(backend, shape, weights);
  const Table rows = RandomTable(kRows, RandomDeltaNet::kHidden, 7);
  const Buffer states = ToDevice(backend, std::vector<float>(3 * shape.state_floats(), NAN));
  const auto expected = net.Reference(rows);
  std::vector<Table> wholes;
  for (const bool generated : {true, false}) {
    const Table& whole = wholes.emplace_back(net.Run(backend, rows, states, {{{0, kRows}, {.to = 2}}}, generated));
    ExpectClose("one run", whole, expected);
    const auto expect_same = [&](RowRange range, StateSlots slots, int drafts = 0) {
      const std::vector<StateRun> runs = {{}, {{0, range.count}, slots, drafts}};
      ExpectSameBits("a part", net.Run(backend, rows.Slice(range), states, runs, 1 + generated), whole.Slice(range));
    };
    expect_same({0, 16}, {.to = 0});
    expect_same({16, 32}, {0, 1});
    expect_same({48, 3}, {1, 1});
    expect_same({16, 40}, {0, 2});  // Slot 0 was only read.
    if (!generated) continue;
    // A GPU defers the updates of lone tokens.
    for (int row = 16; row < 22; ++row) expect_same({row, 1}, {0, 0});
    expect_same({22, 1}, {0, 1});
    expect_same({23, 5}, {1, 1});
    expect_same({22, 2}, {0, 0});
    expect_same({24, 1}, {0, 0});
    expect_same({25, 8}, {0, 0}, /*drafts=*/7);
    expect_same({26, 5}, {0, 1}, /*drafts=*/2);
    expect_same({29, 3}, {1, 1});
  }

  // Three sequences with the same tokens share a step, and then each generates.
  Table joined(0, rows.cols);
  std::vector<StateRun> runs;
  for (const int count : {3, 35, 1}) {
    runs.push_back({{joined.rows, count}, {.to = static_cast<int>(runs.size())}});
    std::ranges::copy(rows.Slice({0, count}).cells, std::back_inserter(joined.cells));
    joined.rows += count;
  }
  const Table together = net.Run(backend, joined, states, runs, 1);
  for (const auto& [range, slots, drafts] : runs) {
    ExpectSameBits("a run", together.Slice(range), wholes[slots.to == 0 ? 0 : 1].Slice({0, range.count}));
    const RowRange rest = {range.count, kRows - range.count};
    ExpectClose("the rest", net.Run(backend, rows.Slice(rest), states, {{{0, rest.count}, {slots.to, slots.to}}}, 1),
                {expected.begin() + rest.first, expected.end()});
  }
}

TEST_F(HybridTest, DeltaNetIsRightAndGoesOnFromAnyState) {
  for (const DeltaShape& shape : {DeltaShape{2, 4, 128, 128}, {2, 6, 20, 70, true}}) {
    for (const DType weights : {DType::kF32, DType::kBF16, DType::kF16}) CheckDeltaNet(backend(), shape, weights);
  }
  CheckDeltaNet(backend(), {1, 1, 3, 5}, DType::kF32);
}

}  // namespace
}  // namespace rote::test
