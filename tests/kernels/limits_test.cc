// Memory: copies, workspaces that two stacks share, and offsets that do not fit 32 bits.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "kernels/error.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/layer.h"

namespace rote::test {
namespace {

using LimitsTest = OpTest;

TEST_F(LimitsTest, CopyMovesJustItsBytes) {
  std::vector<uint8_t> source(1001);
  std::iota(source.begin(), source.end(), 1);
  std::vector<uint8_t> expected(1001);
  const Buffer from = ToDevice(backend(), source);
  const Buffer to = ToDevice(backend(), expected);
  backend().Copy(to.data<uint8_t>() + 5, from.data<uint8_t>() + 2, 991);
  std::copy_n(&source[2], 991, &expected[5]);
  EXPECT_EQ(ToHost<uint8_t>(backend(), to.data(), expected.size()), expected);
}

TEST_F(LimitsTest, TwoStacksShareOneReserve) {
  // Each is the larger in some way.
  constexpr LayerShape kHeadsOf64 = {.hidden = 256, .ffn = 64, .vocab = 512, .heads = {4, 2, 64}};
  constexpr LayerShape kHeadsOf72 = {.hidden = 96, .ffn = 832, .vocab = 64, .heads = {4, 4, 72}, .has_biases = true};
  for (const auto& [decoder_type, encoder_type] :
       {std::pair(DType::kBF16, DType::kBF16), {DType::kF32, DType::kF32}, {DType::kQ4_0, DType::kF16}}) {
    for (const auto& [decoder_shape, encoder_shape] : {std::pair(kHeadsOf64, kHeadsOf72), {kHeadsOf72, kHeadsOf64}}) {
      const Layer decoder(backend(), decoder_shape, {decoder_type});
      const std::vector<Table> decoded_alone = decoder.Decode();
      const Layer encoder(backend(), encoder_shape, {encoder_type});
      const std::vector<Table> encoded_alone = encoder.Decode({.prompts_only = true});

      std::array stacks = {decoder.limits(), encoder.limits()};
      stacks[1].generated_rows = 0;
      backend().Reserve(stacks);
      ExpectSameSteps("the encoder; " + encoder.name, encoder.Decode({.prompts_only = true}), encoded_alone);
      ExpectSameSteps("the decoder; " + decoder.name, decoder.Decode(), decoded_alone);
    }
  }
}

TEST_F(LimitsTest, LargeCacheWithPagesPastTwoToThe31Elements) {
  for (const auto& [heads, type] :
       {std::pair(HeadShape{4, 2, 64}, DType::kBF16), {{4, 2, 24}, DType::kBF16}, {{4, 2, 64}, DType::kF32}}) {
    const Layer layer(backend(), {.hidden = 64, .ffn = 64, .vocab = 64, .heads = heads}, {type});
    const auto first_page = static_cast<int>((int64_t{1} << 31) / kPageTokens / heads.kv_width());
    const std::vector<Table> low = layer.Decode();
    try {
      ExpectSameSteps(layer.name, layer.Decode({.first_page = first_page}), low);
    } catch (const OutOfMemoryError& error) {
      GTEST_SKIP() << error.what();
    }
  }
}

// Odd rows draw with noise, so that both ways of choosing run.
SampleRow SettingsOfRow(int row) {
  return {.settings = {.temperature = static_cast<float>(row % 2), .top_k = 40}, .seed = 7, .top_logprobs = 0};
}

// Each row's token and its log-probability.
Table SampleRows(Backend& backend, Matrix logits, int first_row) {
  std::vector<SampleRow> rows(logits.rows);
  for (int row = 0; row < logits.rows; ++row) rows[row] = SettingsOfRow(first_row + row);
  const Buffer device_rows = ToDevice(backend, rows);
  const Buffer seen = ToDevice(backend, std::vector<SeenToken>(1));
  const Buffer device_tokens = ToDevice(backend, std::vector<int32_t>(logits.rows, kNonFiniteLogits));
  const Buffer device_logprobs = ToDevice(backend, std::vector<SampleLogprobs>(logits.rows));
  backend.Sample(logits, device_rows.data<SampleRow>(), seen.data<SeenToken>(), device_tokens.data<int32_t>(),
                 device_logprobs.data<SampleLogprobs>(), /*probes=*/nullptr);
  const auto tokens = ToHost<int32_t>(backend, device_tokens.data(), logits.rows);
  const auto logprobs = ToHost<SampleLogprobs>(backend, device_logprobs.data(), logits.rows);
  Table results(logits.rows, 2);
  for (int row = 0; row < logits.rows; ++row) {
    results[row][0] = static_cast<float>(tokens[row]);
    results[row][1] = logprobs[row].chosen;
  }
  return results;
}

TEST_F(LimitsTest, LargeLogitsOfOverTwoToThe31Elements) {
  if (!backend().Info().queues_work) GTEST_SKIP() << "this takes too long and too much memory on a CPU";
  constexpr int kRows = 8192;
  constexpr LayerShape kShape = {.hidden = 64, .ffn = 64, .vocab = 262208, .heads = {1, 1, 64}, .logit_cap = 30};
  const Table start = RandomTable(kRows, kShape.hidden, 1);
  std::vector<int32_t> picked(kRows);
  std::iota(picked.begin(), picked.end(), 0);
  const Buffer device_picked = ToDevice(backend(), picked);

  for (const DType type : {DType::kBF16, DType::kQ8_0}) {
    const Layer layer(backend(), kShape, {type});
    SCOPED_TRACE(layer.name);
    Buffer memory;
    try {
      WorkLimits limits = layer.limits();
      limits.rows = limits.sampled_rows = kRows;
      Reserve(backend(), limits);
      memory = backend().pool().Acquire(sizeof(float) * kRows * kShape.vocab);
    } catch (const OutOfMemoryError& error) {
      GTEST_SKIP() << error.what();
    }
    const Matrix logits = {memory.data(), DType::kF32, kRows, kShape.vocab};
    const DeviceTable stream(backend(), DType::kF32, start);
    Residual residual = {.stream = stream.matrix()};
    backend().NormProject(residual, device_picked.data<int32_t>(), layer.norm.weights(), *layer.head.linear().weight,
                          kShape.logit_cap, logits);

    // The last row but one holds element 2³¹.
    constexpr std::array kChecked = {0, kRows - 2, kRows - 1};
    Table checked(kChecked.size(), kShape.vocab);
    std::vector<std::vector<Expected>> expected;
    for (int i = 0; i < checked.rows; ++i) {
      Download<float>(backend(), checked[i], logits.row<float>(kChecked[i]));
      expected.push_back(layer.LogitsReference(start[kChecked[i]]));
    }
    ExpectClose("the first and the last two rows", checked, expected);

    const Table sampled = SampleRows(backend(), logits, 0);
    for (int i = 0; i < checked.rows; ++i) {
      const DeviceTable alone(backend(), DType::kF32, checked.Slice({i, 1}));
      ExpectSameBits(fmt::format("what row {} samples", kChecked[i]), sampled.Slice({kChecked[i], 1}),
                     SampleRows(backend(), alone.matrix(), kChecked[i]));
    }
  }
}

}  // namespace
}  // namespace rote::test
