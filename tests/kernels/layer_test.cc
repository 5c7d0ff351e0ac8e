// The ops that multiply by weights, Embed and Replay.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "tests/kernels/harness.h"
#include "tests/kernels/layer.h"

namespace rote::test {
namespace {

constexpr int kRows = Layer::kMaxRows;
constexpr std::array<LayerShape, 5> kShapes = {{
    {.hidden = 192, .ffn = 320, .vocab = 512, .heads = {3, 1, 64}},
    {.hidden = 128, .ffn = 832, .vocab = 301, .heads = {2, 2, 96}, .has_biases = true},
    {.hidden = 64, .ffn = 64, .vocab = 64, .heads = {1, 1, 256}},
    {.hidden = 72, .ffn = 172, .vocab = 301, .heads = {4, 1, 24}, .has_biases = true},
    {.hidden = 37, .ffn = 791, .vocab = 19, .heads = {3, 3, 6}},
}};
constexpr std::array<LayerShape, 2> kLargeShapes = {{
    {.hidden = 576, .ffn = 1536, .vocab = 4099, .heads = {9, 3, 64}},
    {.hidden = 2048, .ffn = 2304, .vocab = 1024, .heads = {8, 2, 128}, .has_biases = true},
}};

enum class NormOp : uint8_t { kQkvOfPrompt, kQkvOfGenerated, kGated, kLogits };
constexpr std::array kNormOpNames = {"NormQkvRopeStore of prompt rows", "NormQkvRopeStore of generated rows",
                                     "NormGatedLinear", "NormProject"};

std::vector<double> Widen(std::span<const float> values) { return {values.begin(), values.end()}; }

// Applies a norm op to any range of 150 fixed rows, perhaps with a LinearAdd before it.
class Chain {
 public:
  struct Results {
    Table norm_input;
    Table output;    // For QKV, a row's queries, keys and values.
    Table residual;  // Afterwards. Empty if the op spends it.
  };

  Chain(const Layer& layer, NormOp op, bool adds)
      : layer_(layer),
        op_(op),
        adds_(adds),
        stream_(RandomTable(kRows, layer.shape.hidden, 11)),
        added_input_(RandomTable(kRows, layer.shape.ffn, 12, 1, layer.activations)) {
    // From rows where epsilon dominates to rows whose squares overflow f16.
    for (int row = 0; row < kRows; ++row) {
      for (float& cell : stream_[row]) cell *= std::array{1.0F, 0.05F, 3.0F, 300.0F, 0.5F}[row % 5];
    }
  }

  [[nodiscard]] Results Run(RowRange rows) const {
    const std::vector<Piece> piece = {{0, kFirstPosition + rows.first, rows.count}};
    return Run(rows, op_ == NormOp::kQkvOfGenerated ? StepPlan{.generated = piece} : StepPlan{.prompts = piece});
  }

  [[nodiscard]] Results Run(RowRange rows, const StepPlan& plan) const {
    Backend& backend = layer_.backend;
    const DeviceTable stream(backend, DType::kF32, stream_.Slice(rows));
    const DeviceTable added_input(backend, layer_.activations, added_input_.Slice(rows));
    Residual residual = {.stream = stream.matrix()};
    if (adds_) backend.LinearAdd(added_input.matrix(), layer_.down.linear(), residual);
    Results results = {.norm_input = Read(stream, residual)};
    if (op_ == NormOp::kLogits) {
      results.output = RunLogits(residual);
    } else {
      results.output = op_ == NormOp::kGated ? RunGated(residual) : RunQkv(residual, plan);
      results.residual = Read(stream, residual);
    }
    return results;
  }

  // Checks every `stride`th row of a run that started at row 0. Padding has position -1.
  void ExpectRight(const Results& results, int stride, const std::vector<int>& positions = {}) const {
    const int rows = results.output.rows;
    std::vector<std::vector<Expected>> residual(rows);
    std::vector<std::vector<Expected>> output(rows);
    for (int row = 0; row < rows; row += stride) {
      const int position = positions.empty() ? kFirstPosition + row : positions[row];
      if (position < 0) continue;
      residual[row] = ReferenceResidual(row);
      output[row] = ReferenceOutput(results.norm_input[row], position);
    }
    ExpectClose("the residual before the op", results.norm_input, residual);
    ExpectClose("the output", results.output, output);
    if (op_ != NormOp::kLogits) ExpectClose("the residual after the op", results.residual, residual);
  }

 private:
  static constexpr int kFirstPosition = 21;

  [[nodiscard]] Table Read(const DeviceTable& stream, const Residual& residual) const {
    Table sum = stream.Read();
    for (const auto& [data, count] : {std::pair(residual.addend, sum.cells.size()),
                                      std::pair(residual.addend_bias, static_cast<size_t>(sum.cols))}) {
      if (data == nullptr) continue;
      const std::vector<float> term = ToHost<float>(layer_.backend, data, count);
      for (size_t i = 0; i < sum.cells.size(); ++i) sum.cells[i] += term[i % count];
    }
    return sum;
  }

  Table RunGated(Residual& residual) const {
    const DeviceTable output(layer_.backend, layer_.activations, residual.stream.rows, layer_.shape.ffn);
    layer_.backend.NormGatedLinear(residual, layer_.norm(), layer_.gate_up.linear(), output.matrix());
    return output.Read();
  }

  // Picks the rows backwards.
  Table RunLogits(Residual& residual) const {
    const int rows = residual.stream.rows;
    std::vector<int32_t> picked(rows);
    for (int row = 0; row < rows; ++row) picked[row] = rows - 1 - row;
    const Table logits = layer_.Logits(residual, picked);
    Table output(rows, logits.cols);
    for (int row = 0; row < rows; ++row) std::ranges::copy(logits[row], output[picked[row]].begin());
    return output;
  }

  Table RunQkv(Residual& residual, const StepPlan& plan) const {
    Backend& backend = layer_.backend;
    const HeadShape heads = layer_.shape.heads;
    const DeviceStep step(backend, layout_, plan);
    const DeviceTable queries(backend, layer_.activations, step.row_count(), heads.query_width());
    const DeviceTable keys(backend, layer_.activations, layout_.SlotCount(heads), heads.head_dim);
    const DeviceTable values(backend, layer_.activations, layout_.SlotCount(heads), heads.head_dim);
    backend.NormQkvRopeStore(residual, layer_.norm(), layer_.qkv.linear(), layer_.rope(), step.view(),
                             {keys.matrix().data, values.matrix().data, heads}, queries.matrix());

    const Table host_queries = queries.Read();
    std::array caches = {keys.Read(), values.Read()};
    Table output(step.row_count(), heads.qkv_width());
    for (int row = 0; row < output.rows; ++row) {
      if (step.rows()[row].is_padding()) continue;
      auto next = std::ranges::copy(host_queries[row], output[row].begin()).out;
      for (Table& cache : caches) {
        for (int head = 0; head < heads.kv_heads; ++head) {
          const std::span slot = cache[layout_.Slot(heads, step.sequence(row), step.rows()[row].position, head)];
          next = std::ranges::copy(slot, next).out;
          std::ranges::fill(slot, NAN);
        }
      }
    }
    for (const Table& cache : caches) {
      EXPECT_TRUE(std::ranges::all_of(cache.cells, [](float cell) { return std::isnan(cell); }))
          << "the op wrote a slot that belongs to none of its rows";
    }
    return output;
  }

  [[nodiscard]] std::vector<Expected> ReferenceResidual(int row) const {
    std::vector<Expected> sums(stream_.cols);
    if (adds_) sums = layer_.down.Reference(Widen(added_input_[row]), 0);
    for (int col = 0; col < stream_.cols; ++col) {
      sums[col].value += stream_[row][col];
      if (adds_) sums[col].tolerance += kFloatSlack * std::abs(stream_[row][col]);
    }
    return sums;
  }

  [[nodiscard]] std::vector<Expected> ReferenceOutput(std::span<const float> residual, int position) const {
    std::vector<double> normalised = Widen(residual);
    double squares = 0;
    for (const double x : normalised) squares += x * x;
    const double root = std::sqrt(squares / layer_.shape.hidden + Layer::kEpsilon);
    for (size_t i = 0; i < normalised.size(); ++i) normalised[i] *= layer_.norm_scale.cells[i] / root;

    const DType type = layer_.activations;
    if (op_ == NormOp::kLogits) return layer_.head.Reference(normalised, UnitRoundoff(type));
    const RandomLinear& linear = op_ == NormOp::kGated ? layer_.gate_up : layer_.qkv;
    std::vector<Expected> products = linear.Reference(normalised, UnitRoundoff(type));
    for (size_t i = 0; i < products.size(); ++i) {
      // The product may be rounded before its bias is added, after, or both.
      if (layer_.shape.has_biases) {
        products[i].tolerance += UnitRoundoff(type) * std::abs(products[i].value - linear.bias()[i]);
      }
      products[i] = products[i].StoredAs(type);
    }
    return op_ == NormOp::kGated ? Gate(products) : Rotate(products, position);
  }

  [[nodiscard]] std::vector<Expected> Gate(const std::vector<Expected>& gate_up) const {
    constexpr double kSteepestSilu = 1.1;
    std::vector<Expected> output;
    for (int i = 0; i < layer_.shape.ffn; ++i) {
      const Expected gate = gate_up[i];
      const Expected up = gate_up[layer_.shape.ffn + i];
      const double silu = gate.value / (1 + std::exp(-gate.value));
      const double tolerance = kSteepestSilu * gate.tolerance * (std::abs(up.value) + up.tolerance) +
                               std::abs(silu) * (up.tolerance + kFloatSlack * std::abs(up.value));
      output.push_back(Expected{silu * up.value, tolerance}.StoredAs(layer_.activations));
    }
    return output;
  }

  [[nodiscard]] std::vector<Expected> Rotate(std::vector<Expected> qkv, int position) const {
    const HeadShape heads = layer_.shape.heads;
    const int half = heads.head_dim / 2;
    for (int head = 0; head < heads.heads + heads.kv_heads; ++head) {
      for (int i = 0; i < half; ++i) {
        const double cos = layer_.cos_sin[position][2 * i];
        const double sin = layer_.cos_sin[position][2 * i + 1];
        const Expected a = qkv[head * heads.head_dim + i];
        const Expected b = qkv[head * heads.head_dim + half + i];
        const auto mix = [&](double of_a, double of_b) {
          return Expected{of_a * a.value + of_b * b.value, std::abs(of_a) * a.tolerance + std::abs(of_b) * b.tolerance}
              .StoredAs(layer_.activations);
        };
        qkv[head * heads.head_dim + i] = mix(cos, -sin);
        qkv[head * heads.head_dim + half + i] = mix(sin, cos);
      }
    }
    return qkv;
  }

  const Layer& layer_;
  NormOp op_;
  bool adds_;
  Table stream_;
  Table added_input_;
  PageLayout layout_{{kFirstPosition + kRows, 40, 40}};
};

// All 150 rows are checked against the reference, and smaller batches against those rows' bits.
void CheckChain(const Layer& layer, NormOp op, bool adds, int reference_stride, const std::vector<RowRange>& batches) {
  SCOPED_TRACE(fmt::format("{}{}; {}", adds ? "LinearAdd, then " : "", kNormOpNames[static_cast<int>(op)], layer.name));
  const Chain chain(layer, op, adds);
  const Chain::Results all = chain.Run({0, kRows});
  chain.ExpectRight(all, reference_stride);
  for (const RowRange batch : batches) {
    SCOPED_TRACE(fmt::format("{} rows from row {}, against the same among {}", batch.count, batch.first, kRows));
    const Chain::Results some = chain.Run(batch);
    ExpectSameBits("the output", some.output, all.output.Slice(batch));
    if (op != NormOp::kLogits) ExpectSameBits("the residual after the op", some.residual, all.residual.Slice(batch));
  }
}

constexpr std::array kNormOps = {NormOp::kQkvOfPrompt, NormOp::kQkvOfGenerated, NormOp::kGated, NormOp::kLogits};

std::vector<RowRange> OneBatchOfEachSize() { return {{149, 1}, {127, 2}, {3, 7}, {61, 8}, {10, 9}, {101, 33}}; }

class LayerTest : public OpTest {
 protected:
  template <typename Check>
  void ForEachLayer(std::span<const LayerShape> shapes, const Check& check) {
    for (const LayerShape& shape : shapes) {
      for (const DType type : kAllTypes) check(Layer(backend(), shape, type));
    }
  }

  void CheckOp(NormOp op) {
    ForEachLayer(kShapes, [&](const Layer& layer) {
      CheckChain(layer, op, false, 7, {{0, 1}, {20, 9}});
      CheckChain(layer, op, true, 1, OneBatchOfEachSize());
    });
  }
};

TEST_F(LayerTest, QkvOfPromptRows) { CheckOp(NormOp::kQkvOfPrompt); }
TEST_F(LayerTest, QkvOfGeneratedRows) { CheckOp(NormOp::kQkvOfGenerated); }
TEST_F(LayerTest, GatedLinear) { CheckOp(NormOp::kGated); }
TEST_F(LayerTest, Logits) { CheckOp(NormOp::kLogits); }

TEST_F(LayerTest, LargeShapes) {
  ForEachLayer(kLargeShapes, [](const Layer& layer) {
    for (const NormOp op : kNormOps) CheckChain(layer, op, true, 37, OneBatchOfEachSize());
  });
}

TEST_F(LayerTest, LargeSweepOfEveryRowInEveryBatchSize) {
  std::vector<RowRange> batches;
  for (const int size : {1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 33, 64, 129}) {
    for (int first = 0; first < kRows; first += size) batches.push_back({std::min(first, kRows - size), size});
  }
  for (const LayerShape& shape : {kShapes[0], kShapes[3]}) {
    const Layer layer(backend(), shape, DType::kBF16);
    for (const NormOp op : kNormOps) CheckChain(layer, op, true, 37, batches);
  }
}

TEST_F(LayerTest, QkvOfRaggedStepsStoresOnlyRealRows) {
  const StepPlan few = {.generated = {{1, 31}, {}, {2, 0}, {}}};
  const StepPlan many = {.generated = {{1, 15, 3}, {}, {}}, .prompts = {{0, 100, 37}, {2, 16, 1}}};
  ForEachLayer(kShapes, [&](const Layer& layer) {
    SCOPED_TRACE(layer.name);
    const Chain chain(layer, NormOp::kQkvOfPrompt, true);
    for (const StepPlan& plan : {few, many}) {
      std::vector<int> positions;
      for (const std::vector<Piece>& pieces : {plan.generated, plan.prompts}) {
        for (const Piece& piece : pieces) {
          for (int i = 0; i < piece.count; ++i) positions.push_back(piece.sequence < 0 ? -1 : piece.first + i);
        }
      }
      chain.ExpectRight(chain.Run({0, static_cast<int>(positions.size())}, plan), 1, positions);
    }
  });
}

TEST_F(LayerTest, LogitsOfSomeRows) {
  ForEachLayer(kShapes, [&](const Layer& layer) {
    SCOPED_TRACE(layer.name);
    const Table start = RandomTable(kRows, layer.shape.hidden, 21);
    const Table input = RandomTable(kRows, layer.shape.ffn, 22, 1, layer.activations);
    const auto logits = [&](RowRange rows, const std::vector<int32_t>& picked) {
      const DeviceTable stream(backend(), DType::kF32, start.Slice(rows));
      const DeviceTable device_input(backend(), layer.activations, input.Slice(rows));
      Residual residual = {.stream = stream.matrix()};
      backend().LinearAdd(device_input.matrix(), layer.down.linear(), residual);
      return layer.Logits(residual, picked);
    };
    for (const std::vector<int32_t>& picked : {std::vector{149}, {140, 3, 77}, {9, 8, 7, 6, 5, 4, 130, 131, 0, 60}}) {
      const Table together = logits({0, kRows}, picked);
      for (int i = 0; i < together.rows; ++i) {
        ExpectSameBits(fmt::format("row {}", picked[i]), together.Slice({i, 1}), logits({picked[i], 1}, {0}));
      }
    }
  });
}

TEST_F(LayerTest, EmbedTakesGivenAndSampledTokens) {
  ForEachLayer(kShapes, [&](const Layer& layer) {
    const int vocab = layer.shape.vocab;
    const Buffer sampled = ToDevice<int32_t>(backend(), {5, kNonFiniteLogits, vocab - 1});
    for (const int rows : {1, 7, kRows}) {
      std::vector<int32_t> entries = {~2, ~1, ~0, 0, vocab - 1};
      std::vector<int32_t> tokens = {vocab - 1, 0, 5, 0, vocab - 1};
      for (int row = 5; row < rows; ++row) entries.push_back(tokens.emplace_back(row * 13 % vocab));
      Table expected(rows, layer.shape.hidden);
      for (int row = 0; row < rows; ++row) std::ranges::copy(layer.head.weights()[tokens[row]], expected[row].begin());

      const DeviceTable stream(backend(), DType::kF32, rows, layer.shape.hidden);
      const Buffer device_entries = ToDevice(backend(), entries);
      Residual residual = {.stream = stream.matrix()};
      backend().Embed(*layer.head.linear().weight, device_entries.data<int32_t>(), sampled.data<int32_t>(), residual);
      EXPECT_EQ(residual.addend, nullptr);
      ExpectSameBits(layer.name, stream.Read(), expected);
    }
  });
}

TEST_F(LayerTest, ReplayGivesTheBitsOfDirectCalls) {
  for (const LayerShape& shape : {kShapes[0], kShapes[3]}) {
    for (const DType type : kAllTypes) {
      // A shape key means something else to each layer, so each has its own back end.
      const std::unique_ptr<Backend> fresh = MakeTestBackend();
      const Layer layer(*fresh, shape, type);
      const std::vector<Table> direct = layer.Decode(false);
      const std::vector<Table> replayed = layer.Decode(true);
      for (size_t step = 0; step < direct.size(); ++step) {
        ExpectSameBits(fmt::format("logits of step {}; {}", step, layer.name), replayed[step], direct[step]);
      }
    }
  }
}

}  // namespace
}  // namespace rote::test
