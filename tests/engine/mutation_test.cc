// Plants a fault in the scheduler, and expects `check` to find it. The linker's --wrap sends the engine's calls of
// Scheduler::Commit here, so that the product has no switch for it.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "engine/check/checker.h"
#include "kernels/cpu/cpu_backend.h"

namespace rote {

#define COMMIT_SYMBOL "_ZN4rote9Scheduler6CommitERKNS_8StepPlanESt4spanIKiLm18446744073709551615EE"
void RealCommit(Scheduler* scheduler, const StepPlan& plan,
                std::span<const int32_t> tokens) asm("__real_" COMMIT_SYMBOL);
// NOLINTNEXTLINE(misc-use-internal-linkage): the linker calls it.
void MutantCommit(Scheduler* scheduler, const StepPlan& plan,
                  std::span<const int32_t> tokens) asm("__wrap_" COMMIT_SYMBOL);

namespace {

using Mutation = void (*)(std::span<int32_t> fed_back);
Mutation planted = nullptr;

void FeedBackZero(std::span<int32_t> tokens) { std::ranges::fill(tokens, 0); }
void FeedBackAnotherRows(std::span<int32_t> tokens) { std::ranges::reverse(tokens); }

// As another build checks a recorded suite.
std::vector<CaseRun> Check(const std::filesystem::path& path, const std::filesystem::path& folder, Mutation mutation) {
  const Model model = OpenModel({.folder = folder});
  const ImageAccess access{.folder = path.parent_path()};
  Suite suite = ReadSuite(path, {}, {}, /*to_record=*/false);
  AddImages(RowImages({}, access, model.takes_images(), /*flags_have_images=*/false), suite);
  // Sampled cases have no near matches, so they would fail without the rule that is tested here.
  std::erase_if(suite.cases, [](const Case& test) { return test.row.fields.temperature > 0; });
  const CheckSettings settings{
      .context = model.spec.context, .platform = {.build = "another", .device = "cpu"}, .images = access};
  planted = mutation;
  return RunCases(suite.cases, {}, model, *MakeCpuBackend(1), settings, [](size_t /*answered*/) {});
}

void ExpectFaultsAreFound(const std::filesystem::path& suite, const std::filesystem::path& model) {
  const std::vector<CaseRun> sound = Check(suite, model, nullptr);
  for (const CaseRun& run : sound) EXPECT_THAT(run.verdict.faults, testing::IsEmpty()) << run.verdict.name;
  for (const Mutation mutation : {FeedBackZero, FeedBackAnotherRows}) {
    const auto fails_for_todays_tokens = [](const CaseRun& run) {
      return !run.verdict.faults.empty() && run.verdict.faults[0].find("today's token") != std::string::npos;
    };
    EXPECT_GE(2 * std::ranges::count_if(Check(suite, model, mutation), fails_for_todays_tokens), std::ssize(sound));
  }
  EXPECT_GE(sound.size(), 5);
}

TEST(MutationTest, TheStoredSuiteFindsTheFaults) {
  ExpectFaultsAreFound("tests/data/stored/0.1.0/suite.jsonl", "tests/data/models/tiny-idefics3");
}

TEST(MutationTest, TheManualsSuiteFindsTheFaults) {
  const char* model = std::getenv("ROTE_DEFAULT_MODEL_DIR");
  if (model == nullptr || *model == '\0') GTEST_SKIP() << "ROTE_DEFAULT_MODEL_DIR is not set";
  ExpectFaultsAreFound("docs/examples/recorded.jsonl", model);
}

}  // namespace

void MutantCommit(Scheduler* scheduler, const StepPlan& plan, std::span<const int32_t> tokens) {
  std::vector<int32_t> fed_back(tokens.begin(), tokens.end());
  if (planted != nullptr) planted(fed_back);
  RealCommit(scheduler, plan, fed_back);
}

}  // namespace rote
