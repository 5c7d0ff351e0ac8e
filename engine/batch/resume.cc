#include "engine/batch/resume.h"

#include <algorithm>
#include <utility>

#include "engine/batch/stored_record.h"
#include "engine/batch/task_maker.h"
#include "engine/request/settings.h"

namespace rote {

// After an interruption a task may have older records beside today's, and all are claimed.
void Resumer::Claim(Task& task) {
  if (task.error || !journal_->has_earlier_records()) return;
  task.saved = journal_->Claim(task.id, task.request_hash);
  if (task.saved && journal_->unclaimed() == 0) return;
  const std::optional<RecordPlace> older = migration_.Claim(task, *journal_);
  task.is_migrated = older && !task.saved;
  if (task.is_migrated) task.saved = older;
  if (!older) ClaimWithLowerLimit(task);
}

// An answer that ended by itself is the same under a higher max_tokens, and one that was cut short is the start of the
// new one. Records do not say what their limit was, but those that were cut short show it. Else it is searched for.
void Resumer::ClaimWithLowerLimit(Task& task) {
  constexpr int kHighestSearched = 8192;
  if (!task.requests[0].continuation.empty() || task.requests[0].answer_tokens) return;
  Request lower = task.requests[0];
  const auto claims = [&](int limit) {
    if (limit >= task.requests[0].max_tokens) return false;
    lower.max_tokens = limit;
    const auto place = journal_->Claim(task.id, task.RecordHash(RequestHash(lower, settings_->fingerprint)));
    if (place && !task.saved && !WasCutShort(place->ReadRecord())) task.saved = place;
    return place.has_value();
  };
  if (std::ranges::count_if(earlier_limits_, claims) > 0 || searches_left_ == 0) return;
  if (task.saved && std::exchange(has_searched_beside_saved_, true)) return;
  if (!task.saved) --searches_left_;
  for (int limit = 1; limit < std::min(task.requests[0].max_tokens, kHighestSearched + 1); ++limit) {
    if (!claims(limit)) continue;
    earlier_limits_.insert(limit);
    return;
  }
}

void ClaimRecords(RowReader& reader, const JobSettings& settings, Journal& journal) {
  TaskMaker maker(settings, [](const std::string& /*message*/) {});
  Resumer resumer(settings, journal);
  const auto claim = [&](Task task) { resumer.Claim(task); };
  while (std::optional<Row> row = reader.Next()) maker.Add(*std::move(row), claim);
  maker.Flush(claim);
  reader.Rewind();
}

}  // namespace rote
