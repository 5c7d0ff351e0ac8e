#ifndef ROTE_ENGINE_BATCH_JOURNAL_H_
#define ROTE_ENGINE_BATCH_JOURNAL_H_

#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "engine/batch/record_file.h"
#include "engine/batch/row_identity.h"

namespace rote {

struct JournalHeader {
  std::string build;
  std::string device;
  std::string revision;
  uint64_t seed = 0;
  bool seed_was_drawn = false;

  bool operator==(const JournalHeader&) const = default;
};

// A job's output file OUT, and OUT.partial, which takes each record as it finishes. Only the records' places stay in
// memory. Claim and Put may be called from two threads, one each.
class Journal {
 public:
  // Takes the lock. Throws InputError if one of the files is `input`, or if another job has them.
  Journal(const std::filesystem::path& output, const std::filesystem::path& input, bool overwrite);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // Changes neither file. Without `overwrite`, throws InputError if they hold anything but records.
  void FindEarlierRecords();
  // The place of an earlier successful record, which then counts as kept.
  std::optional<RecordPlace> Claim(const Json& id, std::string_view request_hash);
  // Throws InputError if an earlier successful record is unclaimed and may not be dropped.
  void RefuseToDrop() const;

  void Start(const JournalHeader& header);
  // `position` is the record's place in input order. Nothing is written if `saved` has the same bytes.
  void Put(int64_t position, std::string record, const std::optional<RecordPlace>& saved);
  // Does nothing unless there is something to sync and `interval` has passed since the last time.
  void Sync(std::chrono::milliseconds interval);
  // Replaces OUT with the records that were Put, and deletes the journal.
  void Commit();

  [[nodiscard]] const std::optional<JournalHeader>& earlier_header() const { return earlier_header_; }
  [[nodiscard]] bool may_refuse() const { return !overwrite_ && !saved_.empty(); }
  [[nodiscard]] const std::filesystem::path& path() const { return partial_->path(); }

 private:
  struct Saved {
    RecordPlace place;
    bool claimed = false;
  };

  struct Line;

  void Lock(const std::filesystem::path& path);
  void ScanOutput(const RecordFile& file);
  void ScanJournal();
  void ForEachLine(const RecordFile& file, const std::function<bool(const Line& line)>& take) const;
  void RefuseUnlessOverwriting(const Line& line, std::string_view fault) const;
  bool KeepIfRecord(const Json& object, const RecordPlace& place);
  void SyncFolder() const;

  std::filesystem::path output_;
  bool overwrite_;
  std::optional<RecordFile> partial_;
  std::optional<RecordFile> earlier_output_;
  std::optional<JournalHeader> earlier_header_;
  int64_t sound_bytes_ = 0;  // Of the earlier journal: up to a torn line.
  std::map<IdDigest, Saved> saved_;
  std::deque<RecordPlace> places_;  // By position.
  bool unsynced_ = false;
  std::optional<std::chrono::steady_clock::time_point> last_sync_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_JOURNAL_H_
