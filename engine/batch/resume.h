#ifndef ROTE_ENGINE_BATCH_RESUME_H_
#define ROTE_ENGINE_BATCH_RESUME_H_

#include <set>

#include "engine/batch/journal.h"
#include "engine/batch/migration.h"
#include "engine/batch/task.h"
#include "engine/rows/row_reader.h"

namespace rote {

// Gives tasks their records of earlier runs.
class Resumer {
 public:
  Resumer(const JobSettings& settings, Journal& journal)
      : settings_(&settings), journal_(&journal), migration_(*settings.model) {}

  void Claim(Task& task);

 private:
  void ClaimWithLowerLimit(Task& task);

  const JobSettings* settings_;
  Journal* journal_;
  Migration migration_;
  std::set<int> earlier_limits_ = journal_->cut_lengths();
  int searches_left_ = 2;  // For tasks that have no record.
  bool has_searched_beside_saved_ = false;
};

// Claims what the rows keep of earlier runs, so that a job that would drop a record is refused before it starts. It
// leaves the reader at its start again.
void ClaimRecords(RowReader& reader, const JobSettings& settings, Journal& journal);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_RESUME_H_
