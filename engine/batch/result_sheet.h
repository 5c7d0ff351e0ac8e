#ifndef ROTE_ENGINE_BATCH_RESULT_SHEET_H_
#define ROTE_ENGINE_BATCH_RESULT_SHEET_H_

#include <filesystem>
#include <functional>
#include <string_view>

#include "engine/batch/task.h"
#include "engine/rows/row_reader.h"

namespace rote {

// Writes a finished job as CSV or TSV: each row's own columns, and then those of its record. The reader keeps columns.
void WriteResultSheet(RowReader& rows, const std::filesystem::path& records, const JobSettings& settings,
                      char separator, const std::function<void(std::string_view)>& write);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_RESULT_SHEET_H_
