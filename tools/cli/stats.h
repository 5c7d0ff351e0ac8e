#ifndef ROTE_TOOLS_CLI_STATS_H_
#define ROTE_TOOLS_CLI_STATS_H_

#include <chrono>
#include <cstdint>

#include "kernels/backend.h"

// What `--stats` prints on stderr, as `name: value` lines. Scripts rely on the names.
namespace rote {

class Engine;
struct JobCounts;

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// One answer, with times counted from its submission.
struct AnswerStats {
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;  // The end-of-text token counts.
  int64_t decode_step_allocations = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  double first_token_seconds = 0;
  double last_token_seconds = 0;
};

void PrintLoadStats(const Backend& backend, double seconds);
void PrintAnswerStats(const AnswerStats& stats);
// `seconds` leaves out loading.
void PrintJobStats(const JobCounts& counts, const Engine& engine, double seconds);
void PrintCacheStats(const Engine& engine);
void PrintScoreStats(int64_t tokens, double seconds);
void PrintPoolStats(Backend& backend);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_STATS_H_
