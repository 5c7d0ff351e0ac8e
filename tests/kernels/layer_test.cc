// The ops that multiply by weights, Embed and Replay.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "kernels/quant/floats.h"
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

constexpr Activation kGelu = Activation::kGeluTanh;
constexpr std::array<LayerShape, 9> kVariants = {{
    {.hidden = 192,
     .ffn = 320,
     .vocab = 512,
     .heads = {3, 1, 64},
     .has_head_norms = true,
     .has_post_norms = true,
     .activation = kGelu,
     .logit_cap = 1.5F},
    {.hidden = 128,
     .ffn = 64,
     .vocab = 301,
     .heads = {2, 2, 96},
     .has_biases = true,
     .interleaves_heads = true,
     .has_head_norms = true,
     .logit_cap = 30},
    {.hidden = 64,
     .ffn = 128,
     .vocab = 64,
     .heads = {1, 1, 256},
     .has_biases = true,
     .has_head_norms = true,
     .has_post_norms = true},
    {.hidden = 64, .ffn = 64, .vocab = 64, .heads = {2, 1, 128}, .has_head_norms = true, .rotates = false},
    {.hidden = 128, .ffn = 64, .vocab = 64, .heads = {4, 2, 64}, .interleaves_heads = true, .rotates = false},
    {.hidden = 37,
     .ffn = 91,
     .vocab = 19,
     .heads = {3, 3, 6},
     .has_biases = true,
     .interleaves_heads = true,
     .has_head_norms = true,
     .has_post_norms = true,
     .activation = kGelu,
     .logit_cap = 1.5F},
    {.hidden = 192,
     .ffn = 320,
     .vocab = 64,
     .heads = {3, 3, 64},
     .has_biases = true,
     .has_layer_norms = true,
     .rotates = false,
     .has_up = false,
     .activation = kGelu},
    {.hidden = 144,
     .ffn = 172,
     .vocab = 96,
     .heads = {2, 2, 72},
     .has_biases = true,
     .has_layer_norms = true,
     .rotates = false,
     .has_up = false,
     .activation = kGelu},
    {.hidden = 37, .ffn = 91, .vocab = 19, .heads = {2, 1, 24}, .has_layer_norms = true, .has_up = false},
}};
// Each serves the types whose blocks divide its widths.
constexpr std::array<LayerShape, 5> kQuantisedShapes = {{
    {.hidden = 32, .ffn = 96, .vocab = 19, .heads = {4, 1, 8}, .has_biases = true},
    {.hidden = 96,
     .ffn = 576,
     .vocab = 301,
     .heads = {4, 1, 24},
     .interleaves_heads = true,
     .has_head_norms = true,
     .has_post_norms = true,
     .activation = kGelu,
     .logit_cap = 1.5F},
    {.hidden = 576, .ffn = 64, .vocab = 128, .heads = {3, 1, 64}, .interleaves_heads = true},
    {.hidden = 256, .ffn = 768, .vocab = 301, .heads = {4, 2, 64}, .has_biases = true, .interleaves_heads = true},
    {.hidden = 512, .ffn = 256, .vocab = 80, .heads = {32, 1, 8}},
}};

enum class NormOp : uint8_t { kQkv, kGated, kLogits };
constexpr std::array kNormOps = {NormOp::kQkv, NormOp::kGated, NormOp::kLogits};
constexpr std::array kNormOpNames = {"NormQkvRopeStore", "NormGatedLinear", "NormProject"};

// Some of a Chain's rows, of which the first `generated` are in that role.
struct Batch {
  RowRange rows;
  int generated = 0;
};

// With whatever LinearAdd has left to be added.
Table ReadResidual(Backend& backend, const DeviceTable& stream, const Residual& residual) {
  Table sum = stream.Read();
  for (const auto& [data, count] :
       {std::pair(residual.addend, sum.cells.size()), std::pair(residual.addend_bias, static_cast<size_t>(sum.cols))}) {
    if (data == nullptr) continue;
    const std::vector<float> term = ToHost<float>(backend, data, count);
    for (size_t i = 0; i < sum.cells.size(); ++i) sum.cells[i] += term[i % count];
  }
  return sum;
}

// Each row's largest value becomes FP8's over a power of two, which is then its scale.
void MakeExactInFp8(Table& rows) {
  for (float& cell : rows.cells) cell = FromE4M3(ToE4M3(cell));
  for (int row = 0; row < rows.rows; ++row) rows[row][row % rows.cols] = kLargestE4M3 / 128;
}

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
    if (layer.formats[0].type == DType::kFp8) MakeExactInFp8(added_input_);
    // From rows where epsilon dominates to rows whose squares overflow f16.
    for (int row = 0; row < kRows; ++row) {
      const float mean = layer.shape.has_layer_norms ? static_cast<float>(row % 4 - 2) : 0;
      for (float& cell : stream_[row]) cell = (cell + mean) * std::array{1.0F, 0.05F, 3.0F, 300.0F, 0.5F}[row % 5];
    }
  }

  [[nodiscard]] Results Run(Batch batch) const {
    const auto [first, count] = batch.rows;
    StepPlan plan;
    if (batch.generated > 0) plan.generated = {{0, kFirstPosition + first, batch.generated}};
    if (batch.generated < count) {
      plan.prompts = {{0, kFirstPosition + first + batch.generated, count - batch.generated}};
    }
    return Run(batch.rows, plan);
  }

  [[nodiscard]] Results Run(RowRange rows, const StepPlan& plan) const {
    Backend& backend = layer_.backend;
    const DeviceTable stream(backend, DType::kF32, stream_.Slice(rows));
    const DeviceTable added_input(backend, layer_.activations, added_input_.Slice(rows));
    const DeviceStep step(backend, layout_, plan);
    Residual residual = {.stream = stream.matrix(), .generated_rows = step.view().generated_rows};
    if (adds_) layer_.Add(added_input.matrix(), layer_.down, residual);
    Results results = {.norm_input = ReadResidual(backend, stream, residual)};
    if (op_ == NormOp::kLogits) {
      results.output = RunLogits(residual);
    } else {
      results.output = op_ == NormOp::kGated ? RunGated(residual) : RunQkv(residual, step);
      results.residual = ReadResidual(backend, stream, residual);
    }
    return results;
  }

  // Checks every `stride`th row of a run that started at row 0. Padding has -1 for its row of the RoPE table.
  void ExpectRight(const Results& results, int stride, const std::vector<int>& rope_rows = {}) const {
    const int rows = results.output.rows;
    std::vector<std::vector<Expected>> residual(rows);
    std::vector<std::vector<Expected>> output(rows);
    for (int row = 0; row < rows; row += stride) {
      const int rope_row = rope_rows.empty() ? kFirstPosition + row : rope_rows[row];
      if (rope_row < 0) continue;
      residual[row] = ReferenceResidual(row);
      output[row] = ReferenceOutput(results.norm_input[row], rope_row);
    }
    ExpectClose("the residual before the op", results.norm_input, residual);
    ExpectClose("the output", results.output, output);
    if (op_ != NormOp::kLogits) ExpectClose("the residual after the op", results.residual, residual);
  }

 private:
  static constexpr int kFirstPosition = 21;

  Table RunGated(Residual& residual) const {
    const DeviceTable output(layer_.backend, layer_.activations, residual.stream.rows, layer_.shape.ffn);
    layer_.Gate(residual, output.matrix());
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

  Table RunQkv(Residual& residual, const DeviceStep& step) const {
    Backend& backend = layer_.backend;
    const HeadShape heads = layer_.shape.heads;
    const DeviceTable queries(backend, layer_.activations, step.row_count(), heads.query_width());
    const DeviceTable keys(backend, layer_.activations, layout_.SlotCount(heads), heads.head_dim);
    const DeviceTable values(backend, layer_.activations, layout_.SlotCount(heads), heads.head_dim);
    layer_.Qkv(residual, step.view(), {keys.matrix().data, values.matrix().data, heads}, queries.matrix());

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
    if (adds_) return layer_.AddReference(added_input_[row], stream_[row]);
    std::vector<Expected> unchanged;
    for (const float cell : stream_[row]) unchanged.push_back({cell, 0});
    return unchanged;
  }

  [[nodiscard]] std::vector<Expected> ReferenceOutput(std::span<const float> residual, int rope_row) const {
    if (op_ == NormOp::kQkv) return layer_.QkvReference(residual, rope_row);
    return op_ == NormOp::kGated ? layer_.GateReference(residual) : layer_.LogitsReference(residual);
  }

  const Layer& layer_;
  NormOp op_;
  bool adds_;
  Table stream_;
  Table added_input_;
  PageLayout layout_{{kFirstPosition + kRows, 40, 40}};
};

// The batch's rows of the results in their roles.
Table InRoles(Batch batch, const Table& generated, const Table& prompt) {
  Table rows = prompt.Slice(batch.rows);
  std::copy_n(generated[batch.rows.first].begin(), batch.generated * rows.cols, rows.cells.begin());
  return rows;
}

// All 150 rows in each role are checked against the reference, and smaller batches against those rows' bits.
void CheckChain(const Layer& layer, NormOp op, bool adds, int reference_stride, const std::vector<Batch>& batches) {
  SCOPED_TRACE(fmt::format("{}{}; {}", adds ? "LinearAdd, then " : "", kNormOpNames[static_cast<int>(op)], layer.name));
  const Chain chain(layer, op, adds);
  const Chain::Results prompt = chain.Run({{0, kRows}, 0});
  const Chain::Results generated = chain.Run({{0, kRows}, kRows});
  {
    SCOPED_TRACE("prompt rows");
    chain.ExpectRight(prompt, reference_stride);
  }
  const bool stays_quantised = layer.quantised && layer.formats.size() == 1;
  const bool roles_may_differ = !stays_quantised && (adds || op != NormOp::kLogits);
  if (!roles_may_differ) ExpectSameBits("generated rows, against prompt rows", generated.output, prompt.output);
  if (generated.output.cells != prompt.output.cells || generated.residual.cells != prompt.residual.cells) {
    SCOPED_TRACE("generated rows");
    chain.ExpectRight(generated, reference_stride);
  }
  for (const Batch batch : batches) {
    SCOPED_TRACE(fmt::format("{} rows from row {}, {} of them generated, against the same among {}", batch.rows.count,
                             batch.rows.first, batch.generated, kRows));
    const Chain::Results some = chain.Run(batch);
    ExpectSameBits("the output", some.output, InRoles(batch, generated.output, prompt.output));
    if (op == NormOp::kLogits) continue;
    ExpectSameBits("the residual after the op", some.residual, InRoles(batch, generated.residual, prompt.residual));
  }
}

std::vector<Batch> OneBatchOfEachSize() {
  std::vector<Batch> batches = {{{127, 2}, 1}, {{10, 9}, 4}, {{101, 33}, 17}, {{0, kRows}, 5}, {{0, kRows}, 133}};
  for (const RowRange rows : {RowRange{149, 1}, {127, 2}, {3, 7}, {61, 8}, {10, 9}, {101, 33}}) {
    batches.push_back({rows, 0});
    batches.push_back({rows, rows.count});
  }
  return batches;
}

std::vector<Batch> Sweep(const std::vector<int>& sizes) {
  std::vector<Batch> batches;
  for (const int size : sizes) {
    for (int first = 0; first < kRows; first += size) {
      for (const int generated : {0, size}) batches.push_back({{std::min(first, kRows - size), size}, generated});
    }
  }
  return batches;
}

void CheckOp(const Layer& layer, NormOp op, int reference_stride) {
  CheckChain(layer, op, false, 7 * reference_stride, {{{0, 1}, 0}, {{0, 1}, 1}, {{20, 9}, 0}, {{20, 9}, 9}});
  CheckChain(layer, op, true, reference_stride, OneBatchOfEachSize());
}

// Some rows turn by a second table, which starts at row 200.
void CheckRaggedQkv(const Layer& layer) {
  SCOPED_TRACE(layer.name);
  const StepPlan few = {.generated = {{1, 31, 1, {}, 200}, {}, {2, 0}, {}}};
  const StepPlan many = {.generated = {{1, 15, 3}, {}, {}}, .prompts = {{0, 100, 37, {}, 200}, {2, 16, 1}}};
  const Chain chain(layer, NormOp::kQkv, true);
  for (const StepPlan& plan : {few, many}) {
    std::vector<int> rope_rows;
    for (const std::vector<Piece>& pieces : {plan.generated, plan.prompts}) {
      for (const Piece& piece : pieces) {
        for (int i = 0; i < piece.count; ++i) {
          rope_rows.push_back(piece.sequence < 0 ? -1 : piece.first + i + piece.rope_offset);
        }
      }
    }
    chain.ExpectRight(chain.Run({0, static_cast<int>(rope_rows.size())}, plan), 1, rope_rows);
  }
}

void CheckEmbed(const Layer& layer) {
  Backend& backend = layer.backend;
  const int vocab = layer.shape.vocab;
  const Buffer sampled = ToDevice<int32_t>(backend, {5, kNonFiniteLogits, vocab - 1});
  for (const auto& [rows, scale] : {std::pair(1, 1.0F), {7, 11.3137F}, {kRows, 1.0F}}) {
    std::vector<int32_t> entries = {~2, ~1, ~0, 0, vocab - 1};
    std::vector<int32_t> tokens = {vocab - 1, 0, 5, 0, vocab - 1};
    for (int row = 5; row < rows; ++row) entries.push_back(tokens.emplace_back(row * 13 % vocab));
    std::vector<std::vector<Expected>> expected(rows);
    for (int row = 0; row < rows; ++row) expected[row] = layer.head.EmbedReference(tokens[row], scale);

    const DeviceTable stream(backend, DType::kF32, rows, layer.shape.hidden);
    const Buffer device_entries = ToDevice(backend, entries);
    Residual residual = {.stream = stream.matrix()};
    backend.Embed(*layer.head.linear().weight, device_entries.data<int32_t>(), sampled.data<int32_t>(), scale,
                  residual);
    EXPECT_EQ(residual.addend, nullptr);
    ExpectClose("Embed; " + layer.name, stream.Read(), expected);
  }
}

class LayerTest : public OpTest {
 protected:
  template <typename Check>
  void ForEachLayer(std::span<const LayerShape> shapes, const Check& check) {
    for (const LayerShape& shape : shapes) {
      for (const DType type : kAllTypes) check(Layer(backend(), shape, {type}));
    }
  }

  void CheckPlainOp(NormOp op) {
    ForEachLayer(kShapes, [&](const Layer& layer) { CheckOp(layer, op, 1); });
  }

  void CheckQuantised(const std::vector<Format>& formats, std::span<const LayerShape> shapes = kQuantisedShapes) {
    for (const LayerShape& shape : shapes) {
      const auto divides = [&](const Format& format) { return shape.hidden % BlockElements(format.type) == 0; };
      if (!std::ranges::all_of(formats, divides)) continue;
      const Layer layer(backend(), shape, formats);
      CheckEmbed(layer);
      for (const NormOp op : kNormOps) CheckOp(layer, op, 37);
    }
  }
};

TEST_F(LayerTest, Qkv) { CheckPlainOp(NormOp::kQkv); }
TEST_F(LayerTest, GatedLinear) { CheckPlainOp(NormOp::kGated); }
TEST_F(LayerTest, Logits) { CheckPlainOp(NormOp::kLogits); }
TEST_F(LayerTest, EmbedTakesGivenAndSampledTokens) { ForEachLayer(kShapes, CheckEmbed); }

TEST_F(LayerTest, Variants) {
  ForEachLayer(kVariants, [](const Layer& layer) {
    for (const NormOp op : kNormOps) CheckOp(layer, op, 7);
  });
}

TEST_F(LayerTest, QuantisedWeightsOfEachGgufType) {
  for (const DType type : kGgufTypes) CheckQuantised({type});
}

TEST_F(LayerTest, QuantisedWeightsOfEachSafetensorsFormat) {
  for (const Format& format : kSafetensorsFormats) CheckQuantised({format});
}

TEST_F(LayerTest, QuantisedWeightsOfMixedTypes) {
  CheckQuantised({DType::kQ4_K, DType::kQ4_K, DType::kQ6_K});
  CheckQuantised({DType::kQ6_K, DType::kQ4_1, DType::kQ5_K}, std::span(kQuantisedShapes).last(1));
  CheckQuantised({DType::kIQ4_XS, DType::kIQ3_S, DType::kQ2_K}, std::span(kQuantisedShapes).subspan(3, 1));
  CheckQuantised({{DType::kFp8}, {DType::kFp8, 128}}, std::span(kQuantisedShapes).subspan(3, 1));
  CheckQuantised({{DType::kNvfp4, 16}, {DType::kFp8}}, std::span(kQuantisedShapes).subspan(3, 1));
  CheckQuantised({DType::kQ5_0, DType::kQ8_0}, std::span(kQuantisedShapes).first(3));
}

TEST_F(LayerTest, QuantisedWeightsWithAnUnquantisedPart) {
  CheckQuantised({DType::kQ4_0, DType::kF16}, std::span(kQuantisedShapes).first(3));
}

TEST_F(LayerTest, LargeShapes) {
  ForEachLayer(kLargeShapes, [](const Layer& layer) {
    for (const NormOp op : kNormOps) CheckChain(layer, op, true, 37, OneBatchOfEachSize());
  });
}

TEST_F(LayerTest, LargeQuantisedShapes) {
  const Layer small_blocks(backend(), kLargeShapes[0], {DType::kQ8_0});
  for (const NormOp op : kNormOps) CheckChain(small_blocks, op, true, 149, OneBatchOfEachSize());
  const Layer large_blocks(backend(), kLargeShapes[1], {DType::kQ4_K, DType::kQ4_K, DType::kQ6_K});
  for (const NormOp op : kNormOps) CheckChain(large_blocks, op, true, 149, OneBatchOfEachSize());
}

// On a GPU each block then takes several tiles.
TEST_F(LayerTest, LargeCountOfQuantisedOutputs) {
  const LayerShape shape = {.hidden = 160, .ffn = 12288, .vocab = 40001, .heads = {400, 2, 64}, .has_biases = true};
  const Layer layer(backend(), shape, {DType::kQ5_0, DType::kQ8_0});
  const Layer uniform(backend(), shape, {DType::kQ4_0});
  for (const NormOp op : kNormOps) {
    for (const Layer* each : {&layer, &uniform}) CheckChain(*each, op, false, 149, {{{0, 1}, 1}, {{20, 8}, 8}});
  }
}

TEST_F(LayerTest, LargeSweepOfEveryRowInEveryBatchSize) {
  for (const auto& [shape, type] :
       {std::pair(kShapes[0], DType::kBF16), {kShapes[3], DType::kBF16}, {kQuantisedShapes[0], DType::kQ5_1}}) {
    const Layer layer(backend(), shape, {type});
    std::vector<Batch> batches = Sweep({1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 33, 64, 129});
    CheckChain(layer, NormOp::kQkv, true, 37, batches);
    std::erase_if(batches, [](Batch batch) { return batch.generated == 0; });
    for (const NormOp op : {NormOp::kGated, NormOp::kLogits}) CheckChain(layer, op, true, 37, batches);
  }
}

TEST_F(LayerTest, QkvOfRaggedStepsStoresOnlyRealRows) {
  ForEachLayer(kShapes, CheckRaggedQkv);
  ForEachLayer(kVariants, CheckRaggedQkv);
  for (const LayerShape& shape : kQuantisedShapes) CheckRaggedQkv(Layer(backend(), shape, {DType::kQ4_0}));
}

// A residual of zeros leaves only the biases.
TEST_F(LayerTest, ActivationsDoNotOverflow) {
  const std::vector<float> gates = {40, -40, 100, -100, 0, 32768, -32768};
  for (const bool has_up : {false, true}) {
    const LayerShape shape = {.hidden = 64, .ffn = 64, .vocab = 64, .heads = {1, 1, 64}, .has_up = has_up};
    std::vector<float> bias(size_t{2} * shape.ffn, 1);
    std::vector<Expected> expected;
    for (int i = 0; i < shape.ffn; ++i) {
      bias[i] = gates[i % gates.size()];
      expected.push_back({std::max(bias[i], 0.0F), kFloatSlack * std::max(bias[i], 1.0F)});
    }
    const Buffer device_bias = ToDevice(backend(), bias);
    ForEachLayer({&shape, 1}, [&](const Layer& layer) {
      for (const auto& [activation, rows] : {std::pair(kGelu, 1), {kGelu, kRows}, {Activation::kSilu, 1}}) {
        const DeviceTable stream(backend(), DType::kF32, Table(rows, shape.hidden));
        const DeviceTable output(backend(), layer.activations, rows, shape.ffn);
        Residual residual = {.stream = stream.matrix()};
        backend().NormGatedLinear(residual, layer.norm.weights(),
                                  {layer.gate_up.linear().weight, device_bias.data<float>()}, {activation},
                                  output.matrix());
        ExpectClose(layer.name, output.Read(), std::vector(rows, expected));
      }
    });
  }
}

// Far beyond the range of f16. A power of two, so that the inputs stay exact in FP8.
TEST_F(LayerTest, QuantisedWeightsTakeInputsOfAnySize) {
  for (const Format format : {Format(DType::kQ4_K), {DType::kQ8_0}, {DType::kFp8}, {DType::kInt4, 128, true}}) {
    const Layer layer(backend(), kQuantisedShapes[3], {format});
    for (const auto& [rows, size] : {std::pair(1, 0x1p40F), {40, 0x1p40F}, {40, 0x1p-40F}}) {
      Table input = RandomTable(rows, layer.shape.ffn, 41);
      MakeExactInFp8(input);
      for (float& cell : input.cells) cell *= size;
      const Table start(rows, layer.shape.hidden);
      std::vector<std::vector<Expected>> expected(rows);
      for (int row = 0; row < rows; ++row) expected[row] = layer.AddReference(input[row], start[row]);
      const DeviceTable device_input(backend(), layer.activations, input);
      const DeviceTable stream(backend(), DType::kF32, start);
      Residual residual = {.stream = stream.matrix()};
      layer.Add(device_input.matrix(), layer.down, residual);
      ExpectClose(layer.name, ReadResidual(backend(), stream, residual), expected);
    }
  }
}

// Wide enough for a GPU to choose each of its tile sizes, and cuBLAS, as the rows grow.
TEST_F(LayerTest, LargeBatchesKeepEachRowsBits) {
  if (!backend().Info().queues_work) GTEST_SKIP() << "a CPU has no other arithmetic for larger batches";
  constexpr int kMostRows = 1024;
  constexpr LayerShape kShape = {.hidden = 4096, .ffn = 2048, .vocab = 64, .heads = {1, 1, 64}};
  const Table start = RandomTable(kMostRows, kShape.hidden, 51);
  for (const Format format : {Format(DType::kBF16),
                              {DType::kQ4_K},
                              {DType::kQ6_K},
                              {DType::kFp8},
                              {DType::kFp8, 128},
                              {DType::kInt4, 128, true, true}}) {
    const Layer layer(backend(), kShape, {format});
    WorkLimits limits = layer.limits();
    limits.rows = kMostRows;
    Reserve(backend(), limits);
    for (const bool generated : {false, true}) {
      const auto run = [&](RowRange rows) {
        const DeviceTable stream(backend(), DType::kF32, start.Slice(rows));
        const DeviceTable gated(backend(), layer.activations, rows.count, kShape.ffn);
        Residual residual = {.stream = stream.matrix(), .generated_rows = generated ? rows.count : 0};
        layer.Gate(residual, gated.matrix());
        layer.Add(gated.matrix(), layer.down, residual);
        return std::pair(gated.Read(), ReadResidual(backend(), stream, residual));
      };
      const auto [gated, sums] = run({0, kMostRows});
      std::vector<std::vector<Expected>> expected(kMostRows);
      expected.back() = layer.GateReference(start[kMostRows - 1]);
      ExpectClose(layer.name, gated, expected);
      for (const int count : {1, 2, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 513, 1000}) {
        const RowRange rows = {(kMostRows - count) / 3, count};
        ExpectSameBits(fmt::format("{} rows; {}", count, layer.name), run(rows).second, sums.Slice(rows));
      }
    }
  }
}

// These fill an H100 with the tiles of the matmul that ends in the activation, once and several times.
TEST_F(LayerTest, LargeGatesHaveTheBitsOfSmallOnes) {
  if (!backend().Info().queues_work) GTEST_SKIP() << "a CPU has no other arithmetic for larger batches";
  for (const auto& [type, activation] : {std::pair(DType::kBF16, Activation::kSilu), {DType::kF16, kGelu}}) {
    const LayerShape shape = {.hidden = 448, .ffn = 8448, .vocab = 64, .heads = {1, 1, 64}, .activation = activation};
    const Layer layer(backend(), shape, {type});
    for (const int count : {250, 2400}) {
      WorkLimits limits = layer.limits();
      limits.rows = count;
      Reserve(backend(), limits);
      const Table start = RandomTable(count, shape.hidden, 52);
      const auto run = [&](RowRange rows) {
        const DeviceTable stream(backend(), DType::kF32, start.Slice(rows));
        const DeviceTable gated(backend(), layer.activations, rows.count, shape.ffn);
        Residual residual = {.stream = stream.matrix(), .generated_rows = rows.count};
        layer.Gate(residual, gated.matrix());
        return gated.Read();
      };
      const Table gated = run({0, count});
      for (const RowRange rows : {RowRange{0, 1}, {60, 140}, {count - 70, 70}}) {
        ExpectSameBits(fmt::format("{} rows; {}", rows.count, layer.name), run(rows), gated.Slice(rows));
      }
    }
  }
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
      layer.Add(device_input.matrix(), layer.down, residual);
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

TEST_F(LayerTest, ReplayGivesTheBitsOfDirectCalls) {
  const auto check = [](const LayerShape& shape, const std::vector<Format>& formats) {
    // A shape key means something else to each layer, so each has its own back end.
    const std::unique_ptr<Backend> fresh = MakeTestBackend();
    const Layer layer(*fresh, shape, formats);
    const std::vector<Table> direct = layer.Decode();
    ExpectSameSteps(layer.name, layer.Decode({.replays = true}), direct);
  };
  for (const DType type : kAllTypes) {
    for (const LayerShape& shape : {kShapes[0], kShapes[3], kVariants[0]}) check(shape, {type});
  }
  check(kQuantisedShapes[1], {DType::kQ8_0});
  check(kQuantisedShapes[3], {DType::kFp8});
  check(kQuantisedShapes[3], {{DType::kInt4, 32, true, true}});
  check(kQuantisedShapes[3], {DType::kQ4_K, DType::kQ4_K, DType::kQ6_K});
}

}  // namespace
}  // namespace rote::test
