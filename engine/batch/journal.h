#ifndef ROTE_ENGINE_BATCH_JOURNAL_H_
#define ROTE_ENGINE_BATCH_JOURNAL_H_

#include <chrono>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/batch/record_file.h"
#include "engine/rows/row_identity.h"

namespace rote {

struct JournalHeader {
  std::string build;
  std::string device;
  std::string revision;
  uint64_t seed = 0;
  bool seed_was_drawn = false;

  bool operator==(const JournalHeader&) const = default;
};

InputError OutputIsInput(std::string_view name);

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
  // The place of an earlier successful record. It counts as kept if `accepts` is null or returns true.
  std::optional<RecordPlace> Claim(const JsonText& id, std::string_view request_hash,
                                   const std::function<bool(const RecordPlace& place)>& accepts = nullptr);
  // Throws InputError if an earlier successful record is unclaimed and may not be dropped.
  void RefuseToDrop() const;

  void Start(const JournalHeader& header);
  // `position` is the record's place in input order. Nothing is written if `saved` has the same bytes.
  void Put(int64_t position, std::string record, const std::optional<RecordPlace>& saved);
  // Does nothing unless there is something to sync and `interval` has passed since the last time.
  void Sync(std::chrono::milliseconds interval);
  // Replaces OUT with the records that were Put, and deletes the journal. Unclaimed records are added to OUT.dropped.
  // Throws SystemError if OUT was written to meanwhile.
  void Commit();

  [[nodiscard]] const std::optional<JournalHeader>& earlier_header() const { return earlier_header_; }
  [[nodiscard]] bool has_earlier_records() const { return !saved_.empty(); }
  // Some of the lengths at which those were cut short.
  [[nodiscard]] const std::set<int>& cut_lengths() const { return cut_lengths_; }
  [[nodiscard]] bool may_refuse() const { return !overwrite_ && has_earlier_records(); }
  [[nodiscard]] int64_t unclaimed() const { return std::ssize(saved_) - claimed_; }
  [[nodiscard]] int64_t dropped() const { return dropped_; }
  [[nodiscard]] std::filesystem::path dropped_path() const;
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
  bool KeepIfRecord(const JsonObject& object, const RecordPlace& place);
  void Drop(std::vector<RecordPlace> places);
  void RefuseIfOutputChanged() const;
  void SyncFolder() const;

  std::filesystem::path output_;
  bool overwrite_;
  std::optional<RecordFile> partial_;
  std::optional<RecordFile> earlier_output_;
  std::optional<FileStamp> output_stamp_;  // Absent if there was no OUT.
  std::optional<JournalHeader> earlier_header_;
  int64_t sound_bytes_ = 0;                 // Of the earlier journal: up to a torn line.
  std::vector<RecordPlace> orphans_;        // The records of a journal that has no usable header.
  std::vector<RecordPlace> foreign_lines_;  // Those of the earlier output that are no records.
  std::map<IdDigest, Saved> saved_;
  std::set<int> cut_lengths_;
  int64_t claimed_ = 0;
  int64_t dropped_ = 0;
  std::deque<RecordPlace> places_;  // By position.
  bool unsynced_ = false;
  std::optional<std::chrono::steady_clock::time_point> last_sync_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_JOURNAL_H_
