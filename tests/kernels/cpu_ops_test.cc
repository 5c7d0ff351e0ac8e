// Runs the op suite once for each compiled Highway target that this CPU supports.

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/targets.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/layer.h"

namespace rote::test {

std::unique_ptr<Backend> MakeTestBackend() { return MakeCpuBackend(2); }

namespace {

TEST(CpuBackendTest, ResultsDoNotDependOnTheThreadCount) {
  for (const LayerShape& shape :
       {LayerShape{.hidden = 832, .ffn = 320, .vocab = 512, .heads = {6, 1, 64}},
        LayerShape{.hidden = 72, .ffn = 791, .vocab = 301, .heads = {50, 1, 6}, .has_biases = true}}) {
    for (const DType type : {DType::kBF16}) {
      const std::vector<Table> alone = Layer(*MakeCpuBackend(1), shape, {type}).Decode();
      for (const int threads : {0, 2, 3, 16}) {
        ExpectSameSteps(fmt::format("{} threads", threads), Layer(*MakeCpuBackend(threads), shape, {type}).Decode(),
                        alone);
      }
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
