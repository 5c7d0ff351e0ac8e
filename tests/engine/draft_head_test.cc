// tools/reference/draft_head.py makes the model and the expected values.
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "engine/execute/executor.h"
#include "kernels/cpu/cpu_backend.h"

namespace rote {
namespace {

constexpr const char* kModel = "tests/data/models/tiny-qwen3_5_text-draft";

void ExpectTheReferencesLogits(const ModelLocation& location) {
  constexpr int kRoom = 64;
  const Json expected = ReadModelJsonObject("tests/data/expected/tiny-qwen3_5_text-draft.json");
  const auto tokens = expected["token_ids"].get<std::vector<int32_t>>();
  const int rows = expected["model_rows"];
  const Model model = OpenModel(location);
  const std::unique_ptr<Backend> backend = MakeCpuBackend(1);
  LoadedModel loaded(model, *backend);
  Executor executor(loaded, {.sequences = 2, .prompt_rows = kRoom, .generated_rows = 2, .sampled_rows = kRoom}, kRoom,
                    0, {.sequences = 2, .longest_piece = kRoom, .longest_sequence = kRoom, .tokens = kRoom},
                    /*general_attention=*/false, /*wants_draft_head=*/true);
  ASSERT_NE(executor.draft_head(), nullptr);
  const PromptTiles no_tiles;
  executor.Forward(
      {.pieces = {{.count = rows, .state = {.to = 0}}},
       .tokens = {tokens.begin(), tokens.begin() + rows},
       .pages = {{0, 1, 2}}},
      [&](SequenceId) { return &no_tiles; }, /*feeds_draft_head=*/true);

  const auto check = [&](int first, int count, int first_state, int sampled) {
    const DraftHead::Run run{1, first, first_state, {&tokens[first + 1], &tokens[first + 1] + count}, sampled};
    const Matrix logits = executor.ForwardDraftHead({&run, 1});
    for (int row = 0; row < sampled; ++row) {
      for (int token = 0; token < logits.cols; ++token) {
        ASSERT_NEAR(logits.row<float>(row)[token], expected["logits"][first + row][token], 2e-4) << first + row;
      }
    }
  };
  constexpr int kOnlyStored = 7;
  check(0, kOnlyStored, 0, 0);
  check(kOnlyStored, rows - kOnlyStored, kOnlyStored, rows - kOnlyStored);
  check(rows, 1, executor.draft_head()->StateOf(rows - kOnlyStored - 1), 1);
  check(rows + 1, 1, executor.draft_head()->StateOf(0), 1);
}

TEST(DraftHeadTest, LogitsAreThoseOfNumPy) { ExpectTheReferencesLogits({.folder = kModel}); }

TEST(DraftHeadTest, AlsoFromLlamaCppsFile) { ExpectTheReferencesLogits({.gguf = std::string(kModel) + ".gguf"}); }

}  // namespace
}  // namespace rote
