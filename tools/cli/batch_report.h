// What `batch` says on stderr while it runs and after.

#ifndef ROTE_TOOLS_CLI_BATCH_REPORT_H_
#define ROTE_TOOLS_CLI_BATCH_REPORT_H_

#include <cstdint>
#include <mutex>
#include <string>

#include "engine/batch/job_counts.h"
#include "engine/engine.h"
#include "tools/cli/progress.h"

namespace rote {

// The progress display, and warnings from any thread that must not land inside its bar.
class Display {
 public:
  // `rows` is 0 if it is not known.
  Display(int64_t rows, bool shows_progress) : rows_(rows), shows_progress_(shows_progress) {}

  void Warn(const std::string& message);
  void Update(const JobCounts& counts, const EngineCounters& tokens, double seconds);

 private:
  int64_t rows_;
  bool shows_progress_;
  std::mutex mutex_;
  Progress progress_;
};

// The last lines of a job that has ended.
void Summarise(const JobCounts& counts, int64_t tokens, double seconds, bool can_repair);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_BATCH_REPORT_H_
