#include "tools/cli/dry_run.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/batch/task_maker.h"
#include "tools/cli/log.h"
#include "tools/cli/streams.h"

namespace rote {

bool DryRun(RowReader& reader, const JobSettings& settings) {
  constexpr int kMostShown = 100;
  int64_t rows = 0;
  int64_t failing = 0;
  int64_t prompt_tokens = 0;
  int64_t longest = 0;
  int64_t answer_tokens = 0;
  std::string failures;
  std::vector<int32_t> first_prompt;
  const auto count = [&](const Task& task) {
    rows += task.ends_row ? 1 : 0;
    if (task.error && task.ends_row && ++failing <= kMostShown) {
      failures += fmt::format("line {}: {}\n", task.line, EscapeControls(task.error->what()));
    }
    if (task.error) return;
    for (const Request& request : task.requests) {
      if (first_prompt.empty()) first_prompt = request.prompt;
      prompt_tokens += std::ssize(request.prompt);
      longest = std::max<int64_t>(longest, std::ssize(request.prompt));
      answer_tokens += request.max_tokens;
    }
  };
  TaskMaker maker(settings, [](const std::string& message) { Log(LogLevel::kWarning, message); });
  while (std::optional<Row> row = reader.Next()) maker.Add(*std::move(row), count);
  maker.Flush(count);

  WriteStdout(fmt::format(
      "rows: {}\nprompt_tokens: {}\nlongest_prompt_tokens: {}\nmost_answer_tokens: {}\nfailing_rows: {}\n{}", rows,
      prompt_tokens, longest, answer_tokens, failing, failures));
  if (const Tokenizer* tokenizer = settings.model->tokenizer.get(); tokenizer != nullptr && !first_prompt.empty()) {
    WriteStdout(fmt::format("first_prompt:\n{}\n",
                            EscapeControls(Decode(*tokenizer, first_prompt, {.keep_special = true}), "\n\t")));
  }
  return failing == 0;
}

}  // namespace rote
