#include "tools/cli/batch_report.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <vector>

#include "model/support/unicode.h"
#include "tools/cli/log.h"

namespace rote {
namespace {

std::string FormatDuration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// The most frequent first.
std::string FormatChoices(const JobCounts& counts) {
  constexpr size_t kMostShown = 20;
  constexpr size_t kMostBytesShown = 60;
  std::vector<std::pair<std::string, int64_t>> choices(counts.by_choice.begin(), counts.by_choice.end());
  std::ranges::sort(choices, {},
                    [](const auto& choice) { return std::pair(-choice.second, std::string_view(choice.first)); });
  choices.resize(std::min(choices.size(), kMostShown));
  std::vector<std::string> parts;
  int64_t others = counts.with_choices;
  for (const auto& [text, count] : choices) {
    const std::string start = text.substr(0, ValidUtf8Size(std::string_view(text).substr(0, kMostBytesShown)));
    parts.push_back(fmt::format("{}{} {}", DumpJson(start), start == text ? "" : "...", count));
    others -= count;
  }
  if (others > 0) parts.push_back(fmt::format("others {}", others));
  return fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

void Display::Warn(const std::string& message) {
  const std::scoped_lock lock(mutex_);
  progress_.Clear();
  Log(LogLevel::kWarning, message);
}

void Display::Update(const JobCounts& counts, const EngineCounters& tokens, double seconds) {
  if (!shows_progress_ || seconds < Progress::kQuietSeconds) return;
  const int64_t rows_kept = counts.kept_rows;
  const auto done = static_cast<double>(counts.rows);
  const double total = std::max(static_cast<double>(rows_), done);
  std::string status = fmt::format("{:.0f}{} rows", done, rows_ > 0 ? fmt::format(" of {}", rows_) : "");
  if (const double rows_run = done - static_cast<double>(rows_kept); rows_ > 0 && rows_run > 0) {
    status += fmt::format(", {} left", FormatDuration((total - done) * seconds / rows_run));
  }
  status += fmt::format(", {:.0f} tokens/s in, {:.0f} out",
                        static_cast<double>(tokens.prompt_tokens + tokens.scheduler.cached_tokens) / seconds,
                        static_cast<double>(tokens.generated_tokens) / seconds);
  const std::scoped_lock lock(mutex_);
  progress_.Update(rows_ > 0 ? std::optional(done / total) : std::nullopt, status);
}

void Summarise(const JobCounts& counts, int64_t tokens, double seconds, bool can_repair) {
  Log(LogLevel::kInfo,
      fmt::format("{} generated, {} kept, {} failed; {} tokens in {:.1f} s ({:.0f} tokens/s)", counts.generated.load(),
                  counts.kept.load(), counts.failed.load(), tokens, seconds, static_cast<double>(tokens) / seconds));
  if (counts.with_choices > 0) Log(LogLevel::kInfo, "choices: " + FormatChoices(counts));
  if (counts.reached_budget > 0) {
    Log(LogLevel::kInfo, fmt::format("{} of the new answers reached the thinking budget; --thinking-budget sets it",
                                     counts.reached_budget.load()));
  }
  if (counts.cut_short > 0) {
    Log(LogLevel::kWarning,
        fmt::format("{} of the new answers were cut short by max_tokens or the context", counts.cut_short.load()));
  }
  if (counts.failed > 0 && can_repair) {
    Log(LogLevel::kInfo, "correct the rows whose records have an error, and the same command runs only those");
  }
}

}  // namespace rote
