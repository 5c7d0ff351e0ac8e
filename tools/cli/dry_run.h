#ifndef ROTE_TOOLS_CLI_DRY_RUN_H_
#define ROTE_TOOLS_CLI_DRY_RUN_H_

#include "engine/batch/task.h"
#include "engine/rows/row_reader.h"

namespace rote {

// Prints what a job would do. Returns whether every row would run.
bool DryRun(RowReader& reader, const JobSettings& settings);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_DRY_RUN_H_
