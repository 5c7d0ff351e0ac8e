// The ops that let a layer loop start, gate and join branches of its own.

#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "tests/kernels/layer.h"

namespace rote::test {
namespace {

using BranchTest = OpTest;
using Expectations = std::vector<std::vector<Expected>>;

constexpr int kRows = 9;

TEST_F(BranchTest, JoinKeepsAShareOfTheSumAndNeverReadsOneThatItDrops) {
  for (const int width : {6, 64, 5000}) {
    const Table branch = RandomTable(kRows, width, 1);
    const Table start = RandomTable(kRows, width, 2);
    for (const int kind : {0, 1, 2}) {
      const RandomNorm norm(backend(), width, /*has_shift=*/kind == 2, 3);
      for (const float kept : {0.0F, 1.0F, -0.3F}) {
        SCOPED_TRACE(fmt::format("width {}, norm {}, kept {}", width, kind, kept));
        Expectations expected(kRows);
        for (int row = 0; row < kRows; ++row) {
          const std::vector<double> added =
              kind > 0 ? norm.Reference(branch[row]) : std::vector<double>(branch[row].begin(), branch[row].end());
          for (int i = 0; i < width; ++i) expected[row].push_back({kept * start[row][i] + added[i], 8 * kFloatSlack});
        }
        const Joining joining = {kind > 0 ? norm.weights() : NormWeights{}, kept};
        const DeviceTable input(backend(), DType::kF32, branch);
        const DeviceTable sums =
            kept == 0 ? DeviceTable(backend(), DType::kF32, kRows, width) : DeviceTable(backend(), DType::kF32, start);
        backend().Join(input.matrix(), joining, sums.matrix());
        ExpectClose("the sums", sums.Read(), expected);
        if (kept != 0) continue;
        backend().Join(input.matrix(), joining, input.matrix());
        ExpectSameBits("in place", input.Read(), sums.Read());
      }
    }
  }
}

TEST_F(BranchTest, BlendWeighsFourRows) {
  constexpr int kWidth = 301;
  const Table table = RandomTable(7, kWidth, 1);
  const Table weights = RandomTable(kRows, RowBlend::kTerms, 2);
  std::vector<RowBlend> blends(kRows);
  Expectations expected(kRows, std::vector<Expected>(kWidth, {0, 8 * kFloatSlack}));
  for (int row = 0; row < kRows; ++row) {
    for (int term = 0; term < RowBlend::kTerms; ++term) {
      const int source = (row + term * term) % table.rows;
      blends[row].terms[term] = {source, weights[row][term]};
      for (int i = 0; i < kWidth; ++i) expected[row][i].value += double{weights[row][term]} * table[source][i];
    }
  }
  const Buffer device_table = ToDevice(backend(), table.cells);
  const Buffer device_blends = ToDevice(backend(), blends);
  const DeviceTable output(backend(), DType::kF32, kRows, kWidth);
  backend().Blend(device_table.data<float>(), device_blends.data<RowBlend>(), output.matrix());
  ExpectClose("the output", output.Read(), expected);
}

// With no norm, and with ups from elsewhere or the exact GELU.
TEST_F(BranchTest, GatesOfAWeightWithoutUps) {
  constexpr int kHidden = 64;
  constexpr int kWidth = 24;
  const Table start = RandomTable(kRows, kHidden, 1);
  const Table ups = RandomTable(kRows, 3 * kWidth, 2);
  const Buffer device_ups = ToDevice(backend(), ups.cells);
  for (const DType weights : kAllTypes) {
    const DType type = backend().ActivationType(weights);
    Reserve(backend(), {.activations = type, .rows = kRows, .hidden = kHidden, .ffn = kWidth});
    const RandomLinear linear(backend(), {weights}, {{kWidth}}, kHidden, /*has_bias=*/true, 3);
    for (const Gating gating :
         {Gating{Activation::kGeluErf}, {Activation::kSilu, device_ups.data<float>() + kWidth, ups.cols}}) {
      for (const int rows : {1, kRows}) {
        Expectations expected(rows);
        for (int row = 0; row < rows; ++row) {
          const std::vector<double> input(start[row].begin(), start[row].end());
          for (const auto [gate, tolerance] : linear.Reference(input, UnitRoundoff(type))) {
            const double factor = gating.ups != nullptr ? ups[row][kWidth + expected[row].size()] : 1;
            const double share =
                gating.ups != nullptr ? 1 / (1 + std::exp(-gate)) : std::erfc(-gate / std::numbers::sqrt2) / 2;
            const double error =
                1.2 * Expected{gate, tolerance}.StoredAs(type).tolerance + UnitRoundoff(type) + kFloatSlack;
            expected[row].push_back(Expected{gate * share * factor, error * std::abs(factor)}.StoredAs(type));
          }
        }
        const DeviceTable stream(backend(), DType::kF32, start.Slice({0, rows}));
        const DeviceTable output(backend(), type, rows, kWidth);
        Residual residual = {.stream = stream.matrix(), .generated_rows = rows};
        backend().NormGatedLinear(residual, {}, linear.linear(), gating, output.matrix());
        ExpectClose(NameOf(weights), output.Read(), expected);
      }
    }
  }
}

TEST_F(BranchTest, ATableInHostMemoryGivesItsRows) {
  const std::vector<int32_t> tokens = {40, 0, 17, 47};
  const Buffer device_tokens = ToDevice(backend(), tokens);
  for (const DType weights : {DType::kBF16, DType::kQ6_K}) {
    const RandomLinear table(backend(), {weights}, {{48}}, 512, false, 1, {.is_table = true, .stays_on_host = true});
    const DeviceTable output(backend(), DType::kF32, static_cast<int>(tokens.size()), 512);
    Residual residual = {.stream = output.matrix()};
    backend().Embed(*table.linear().weight, device_tokens.data<int32_t>(), nullptr, 3, residual);
    Expectations expected;
    for (const int32_t token : tokens) expected.push_back(table.EmbedReference(token, 3));
    ExpectClose(NameOf(weights), output.Read(), expected);
  }
}

}  // namespace
}  // namespace rote::test
