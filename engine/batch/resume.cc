#include "engine/batch/resume.h"

#include "engine/batch/task_maker.h"

namespace rote {

// After an interruption a task may have a record of an earlier release beside today's, and both are claimed.
void ClaimSaved(Task& task, Journal& journal, Migration& migration) {
  if (task.error || !journal.has_earlier_records()) return;
  task.saved = journal.Claim(task.id, task.request_hash);
  if (task.saved && journal.unclaimed() == 0) return;
  const std::optional<RecordPlace> older = migration.Claim(task, journal);
  task.is_migrated = older && !task.saved;
  if (task.is_migrated) task.saved = older;
}

void ClaimRecords(RowReader& reader, const JobSettings& settings, Journal& journal) {
  TaskMaker maker(settings, [](const std::string& /*message*/) {});
  Migration migration(*settings.model);
  const auto claim = [&](Task task) { ClaimSaved(task, journal, migration); };
  while (std::optional<Row> row = reader.Next()) maker.Add(*std::move(row), claim);
  maker.Flush(claim);
  reader.Rewind();
}

}  // namespace rote
