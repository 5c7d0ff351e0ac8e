#ifndef ROTE_ENGINE_BATCH_JOB_COUNTS_H_
#define ROTE_ENGINE_BATCH_JOB_COUNTS_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <string>

#include "engine/batch/task.h"

namespace rote {

// One thread adds finished tasks, and any may read the numbers meanwhile.
struct JobCounts {
  void Add(const Task& task);

  std::atomic<int64_t> rows = 0;  // Finished in any way.
  std::atomic<int64_t> kept_rows = 0;
  // Of records.
  std::atomic<int64_t> generated = 0;
  std::atomic<int64_t> kept = 0;
  std::atomic<int64_t> failed = 0;
  std::atomic<int64_t> cut_short = 0;  // Among the generated, as is the next.
  std::atomic<int64_t> reached_budget = 0;

  // The answers, new or kept, by the choice that they took. Read these once the job has ended.
  std::map<std::string, int64_t> by_choice;
  int64_t with_choices = 0;  // More than those, if rows have very many choices of their own.
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_JOB_COUNTS_H_
