// Runs the op suite once for each compiled Highway target that this CPU supports.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/targets.h"
#include "kernels/quant/quantised.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/layer.h"

namespace rote::test {

std::unique_ptr<Backend> MakeTestBackend() { return MakeCpuBackend(2); }

namespace {

TEST(CpuBackendTest, ResultsDoNotDependOnTheThreadCount) {
  const auto check = [](const LayerShape& shape, const std::vector<Format>& formats) {
    const std::vector<Table> alone = Layer(*MakeCpuBackend(1), shape, formats).Decode();
    for (const int threads : {0, 2, 3, 16}) {
      ExpectSameSteps(fmt::format("{} threads", threads), Layer(*MakeCpuBackend(threads), shape, formats).Decode(),
                      alone);
    }
  };
  check({.hidden = 832, .ffn = 320, .vocab = 512, .heads = {6, 1, 64}}, {DType::kBF16});
  check({.hidden = 72, .ffn = 791, .vocab = 301, .heads = {50, 1, 6}, .has_biases = true}, {DType::kBF16});
  check({.hidden = 256, .ffn = 256, .vocab = 301, .heads = {32, 1, 8}}, {DType::kQ4_K, DType::kQ8_0, DType::kQ6_K});
}

// With the largest codes and levels, integer sums come nearest to overflowing.
TEST(CpuBackendTest, QuantisedProductsOfExtremeInputs) {
  constexpr int kWidth = 256;
  const std::unique_ptr<Backend> backend = MakeTestBackend();
  Reserve(*backend, {.rows = 5, .hidden = 1, .ffn = kWidth, .quantised = true});
  Table input(5, kWidth);
  for (int row = 0; row < input.rows; ++row) {
    std::ranges::fill(input[row], std::array{127.0F, -127.0F, 0.0F, 1e-42F, 1.0F}[row]);
  }
  input[4][77] = NAN;
  const DeviceTable device_input(*backend, DType::kF32, input);
  for (const DType type : kGgufTypes) {
    for (const int fill : {0xff, 0x80, 0x7f, 0}) {
      SCOPED_TRACE(fmt::format("{} blocks of {:#x}", NameOf(type), fill));
      std::vector stored(BytesOf(type, kWidth), static_cast<std::byte>(fill));
      for (size_t block = 0; block < stored.size(); block += FormatOf(type).bytes) SetUnit(&stored[block], type, 1);
      const HostMatrix matrix = {stored.data(), type, 1, kWidth};
      std::array<float, kWidth> values;
      DecodeRow(matrix, 0, values.data(), DType::kF32);
      const double sum = 127 * std::reduce(values.begin(), values.end(), 0.0);

      const auto weight = backend->PrepareWeight({&matrix, 1}, DType::kF32, {});
      const DeviceTable stream(*backend, DType::kF32, Table(input.rows, 1));
      Residual residual = {.stream = stream.matrix()};
      backend->LinearAdd(device_input.matrix(), {weight.get()}, {}, residual);
      const Table sums = stream.Read();
      const double tolerance = kFloatSlack * std::abs(sum);
      ExpectClose("the sums", sums, {{{sum, tolerance}}, {{-sum, tolerance}}, {{0, 0}}, {{0, 1e-30}}, {}});
      EXPECT_TRUE(std::isnan(sums[4][0]));
    }
  }
}

TEST(CpuBackendTest, NanInTheCacheReachesJustTheRowsThatSeeIt) {
  constexpr HeadShape kShape = {2, 1, 64};
  constexpr int kTokens = 12;
  constexpr int kSpoiled = 4;
  constexpr int kWindow = 4;
  const std::unique_ptr<Backend> backend = MakeTestBackend();
  Reserve(*backend, {.rows = kTokens, .heads = kShape});
  const PageLayout layout({kTokens});
  const DeviceStep step(*backend, layout, {.prompts = {{0, 0, kTokens}}});
  const DeviceTable queries(*backend, DType::kF32, RandomTable(kTokens, kShape.query_width(), 1));
  Table cache = RandomTable(layout.SlotCount(kShape), kShape.head_dim, 2);
  const DeviceTable clean(*backend, DType::kF32, cache);
  cache[layout.Slot(kShape, 0, kSpoiled, 0)][0] = NAN;
  const DeviceTable spoiled(*backend, DType::kF32, cache);
  for (const auto& [keys, values] : {std::pair(&spoiled, &clean), std::pair(&clean, &spoiled)}) {
    const DeviceTable output(*backend, DType::kF32, kTokens, kShape.query_width());
    backend->PagedAttention(queries.matrix(), {keys->matrix().data, values->matrix().data, kShape}, {.window = kWindow},
                            step.view(), output.matrix());
    const Table rows = output.Read();
    for (int row = 0; row < kTokens; ++row) {
      EXPECT_EQ(std::isnan(rows[row][0]), row >= kSpoiled && row < kSpoiled + kWindow) << "row " << row;
    }
  }
}

TEST(CpuBackendTest, InfoNamesTheTargetInUse) {
  const DeviceInfo info = MakeTestBackend()->Info();
  EXPECT_EQ(info.kind, "cpu");
  EXPECT_EQ(info.name, hwy::TargetName(hwy::SupportedTargets()));
  EXPECT_GT(info.free_bytes, 0U);
  EXPECT_LE(info.free_bytes, info.total_bytes);
}

class TargetPerIteration : public ::testing::EmptyTestEventListener {
 public:
  explicit TargetPerIteration(std::vector<int64_t> targets) : targets_(std::move(targets)) {}

  void OnTestIterationStart(const ::testing::UnitTest& /*tests*/, int iteration) override {
    hwy::SetSupportedTargetsForTest(targets_[iteration % targets_.size()]);
    fmt::print("Highway target: {}\n", cpu::ChosenTargetName());
  }

 private:
  std::vector<int64_t> targets_;
};

}  // namespace
}  // namespace rote::test

int main(int argc, char** argv) {
  const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  GTEST_FLAG_SET(repeat, static_cast<int>(targets.size()));
  ::testing::InitGoogleTest(&argc, argv);
  ::testing::UnitTest::GetInstance()->listeners().Append(new rote::test::TargetPerIteration(targets));
  return RUN_ALL_TESTS();
}
