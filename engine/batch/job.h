#ifndef ROTE_ENGINE_BATCH_JOB_H_
#define ROTE_ENGINE_BATCH_JOB_H_

#include <functional>
#include <memory>

#include "engine/batch/channel.h"
#include "engine/batch/job_counts.h"
#include "engine/batch/journal.h"
#include "engine/batch/record_stream.h"
#include "engine/batch/task_maker.h"
#include "engine/engine.h"
#include "engine/rows/row_reader.h"

namespace rote {

// Runs rows through an engine, with a thread for each stage so that the one that steps the engine does nothing else:
// read -> rows -> prepare -> runnable -> generate -> finished -> write. Failed and kept rows skip the third stage.
class Job {
 public:
  // Records go to the journal, or if that is null to the stream. `warn` is called from any thread.
  Job(const JobSettings& settings, Journal* journal, RecordStream* stream, Warn warn)
      : settings_(&settings), journal_(journal), stream_(stream), warn_(std::move(warn)) {}

  // `on_step` is called after each step and while waiting, and may throw to end the job.
  // However it ends, finished records are written first.
  void Run(std::unique_ptr<RowReader> reader, Engine& engine, const std::function<void()>& on_step);

  [[nodiscard]] const JobCounts& counts() const { return counts_; }

 private:
  void Prepare(Channel<Row>& rows);
  void Generate(Engine& engine, const std::function<void()>& on_step);
  void Submit(Task submitted, Engine& engine);
  void Write();

  const JobSettings* settings_;
  Journal* journal_;
  RecordStream* stream_;
  Warn warn_;
  Channel<Task> runnable_;
  Channel<Task> finished_;
  JobCounts counts_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_JOB_H_
