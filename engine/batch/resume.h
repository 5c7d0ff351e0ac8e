#ifndef ROTE_ENGINE_BATCH_RESUME_H_
#define ROTE_ENGINE_BATCH_RESUME_H_

#include "engine/batch/journal.h"
#include "engine/batch/migration.h"
#include "engine/batch/task.h"
#include "engine/rows/row_reader.h"

namespace rote {

// Gives the task its record of an earlier run, if the journal has one.
void ClaimSaved(Task& task, Journal& journal, Migration& migration);

// Claims what the rows keep of earlier runs, so that a job that would drop a record is refused before it starts. It
// leaves the reader at its start again.
void ClaimRecords(RowReader& reader, const JobSettings& settings, Journal& journal);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_RESUME_H_
