#include "engine/batch/journal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>

#include "engine/batch/stored_record.h"
#include "engine/request/fields.h"
#include "model/support/ascii.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

constexpr int kFormatVersion = 1;
constexpr int64_t kMaxLineBytes = int64_t{256} << 20;
constexpr const char* kVersionKey = "rote_journal";
constexpr const char* kJournalSuffix = ".partial";
constexpr const char* kDraftSuffix = ".partial.tmp";
constexpr const char* kDroppedSuffix = ".dropped";

// Whether a line without its end could have become a header or a record.
bool LooksTorn(std::string_view line) {
  const auto starts_like = [&](std::string_view start) { return line.starts_with(start) || start.starts_with(line); };
  return starts_like(R"({"id":)") || starts_like(R"({"rote_journal":)") || line.starts_with('\0');
}

// An empty object stands for all that is not one.
JsonObject ParseObject(std::string_view line) {
  try {
    JsonObject object;
    object.Read(line, kRecordRules);
    return object;
  } catch (const InputError&) {
    return {};
  }
}

// The build and the device are quoted in a warning.
bool IsPrintable(const Json& value) {
  const auto is_printable = [](char byte) { return byte >= ' ' && byte <= '~'; };
  return value.is_string() && std::ranges::all_of(value.get_ref<const std::string&>(), is_printable);
}

std::optional<JournalHeader> HeaderOf(const JsonObject& object) {
  const auto field = [&](const char* key) { return object[key].Parse(); };
  const bool sound = field(kVersionKey) == kFormatVersion && IsPrintable(field("build")) &&
                     IsPrintable(field("device")) && field("model_revision").is_string() &&
                     field("seed").is_number_unsigned() && field("seed").get<uint64_t>() < kSeedLimit &&
                     field("seed_was_drawn").is_boolean();
  if (!sound) return std::nullopt;
  return JournalHeader{field("build"), field("device"), field("model_revision"), field("seed"),
                       field("seed_was_drawn")};
}

}  // namespace

InputError OutputIsInput(std::string_view name) {
  return InputError(fmt::format("{} is the input, which rote never writes over; choose another output", name));
}

struct Journal::Line {
  int64_t number = 0;
  RecordPlace place;
  std::string text;
  bool has_end = false;
};

Journal::Journal(const fs::path& output, const fs::path& input, bool overwrite)
    : output_(ResolvePath(output)), overwrite_(overwrite) {
  for (const char* suffix : {"", kJournalSuffix, kDraftSuffix, kDroppedSuffix}) {
    const std::string path = output_.string() + suffix;
    std::error_code ignored;
    // Through a link that someone else left there, the journal would be written over any file.
    if (fs::is_symlink(path, ignored) ? path != output_ : FileExists(path) && !fs::is_regular_file(path, ignored)) {
      throw InputError(fmt::format("{} is not a regular file; name one, or leave out -o to write to stdout", path));
    }
    if (fs::equivalent(path, input, ignored)) throw OutputIsInput(path);
  }
  Lock(output_.string() + kJournalSuffix);
}

// An empty journal served only as the lock.
Journal::~Journal() {
  struct stat status = {};
  if (partial_ && fstat(partial_->descriptor(), &status) == 0 && status.st_size == 0) unlink(path().c_str());
}

void Journal::Lock(const fs::path& path) {
  struct stat held = {};
  struct stat named = {};
  // A job that was ending may have deleted the file between the open and the lock.
  do {
    partial_.emplace(path, O_RDWR | O_CREAT | O_NOFOLLOW);
    if (flock(partial_->descriptor(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) throw partial_->Failure("lock");
      throw InputError(fmt::format("another job is writing {}; wait for it or stop it", output_.string()));
    }
    if (fstat(partial_->descriptor(), &held) != 0) throw partial_->Failure("read");
  } while (stat(path.c_str(), &named) != 0 || named.st_ino != held.st_ino);
}

void Journal::FindEarlierRecords() {
  output_stamp_ = FileStamp::Of(output_);
  if (output_stamp_) {
    output_stamp_->ShareAccessWith(partial_->descriptor(), S_IRUSR | S_IWUSR);
    ScanOutput(earlier_output_.emplace(output_, O_RDONLY));
  }
  ScanJournal();
}

void Journal::ScanOutput(const RecordFile& file) {
  ForEachLine(file, [&](const Line& line) {
    const bool known = line.text.empty() || KeepIfRecord(ParseObject(line.text), line.place);
    if (known || (!line.has_end && LooksTorn(line.text))) return true;
    RefuseUnlessOverwriting(line, "not a result of rote batch");
    foreign_lines_.push_back(line.place);
    return true;
  });
}

// Start cuts off what follows sound_bytes_, so no record may be kept from there.
void Journal::ScanJournal() {
  ForEachLine(*partial_, [&](const Line& line) {
    if (!line.has_end && (earlier_header_ || LooksTorn(line.text))) return false;
    const JsonObject object = ParseObject(line.text);
    const std::optional<JournalHeader> header = HeaderOf(object);
    if (!earlier_header_ && (line.number > 1 || !header || !line.has_end)) {
      RefuseUnlessOverwriting(line, fmt::format("not a journal header of format {}", kFormatVersion));
      if (IsSuccess(object)) orphans_.push_back(line.place);
      return true;
    }
    if (header) {
      earlier_header_ = header;
    } else {
      KeepIfRecord(object, line.place);  // A bad line is what a power cut left. Its row runs again.
    }
    sound_bytes_ = line.place.offset + line.place.size + 1;
    return true;
  });
}

// Stops when `take` returns false.
void Journal::ForEachLine(const RecordFile& file, const std::function<bool(const Line& line)>& take) const {
  std::ifstream stream(file.path(), std::ios::binary);
  Line line{.place = {.file = &file}};
  for (; stream.ignore(kMaxLineBytes + 1, '\n').gcount() > 0; line.place.offset += stream.gcount()) {
    ++line.number;
    line.has_end = !stream.eof();
    line.place.size = stream.gcount() - (line.has_end ? 1 : 0);
    if (line.place.size >= kMaxLineBytes) {
      return RefuseUnlessOverwriting(line, fmt::format("{} or longer", FormatBytes(kMaxLineBytes)));
    }
    line.text = file.ReadFirstTime(line.place);
    if (!take(line)) return;
  }
  if (stream.bad() || !stream.is_open()) throw file.Failure("read");
}

void Journal::RefuseUnlessOverwriting(const Line& line, std::string_view fault) const {
  if (overwrite_) return;
  throw InputError(fmt::format("line {} of {} is {}; add --overwrite to replace the file", line.number,
                               line.place.file->path().string(), fault));
}

// Returns whether the object is a record. Only a successful one is kept.
bool Journal::KeepIfRecord(const JsonObject& object, const RecordPlace& place) {
  if (!IsSuccess(object)) return IsFailure(object) && object.Has("id");
  saved_[DigestId(IdOf(object), object["request_hash"].Unquoted())] = {.place = place};
  constexpr size_t kMostLengths = 16;
  if (object["finish_reason"].Unquoted() == "length" && cut_lengths_.size() < kMostLengths) {
    cut_lengths_.insert(ParseWhole<int>(JsonObject::Of(object["usage"])["completion_tokens"].text()).value_or(1));
  }
  return true;
}

std::optional<RecordPlace> Journal::Claim(const JsonText& id, std::string_view request_hash,
                                          const std::function<bool(const RecordPlace& place)>& accepts) {
  const auto entry = saved_.find(DigestId(id, request_hash));
  if (entry == saved_.end() || (accepts && !accepts(entry->second.place))) return std::nullopt;
  if (!std::exchange(entry->second.claimed, true)) ++claimed_;
  return entry->second.place;
}

void Journal::RefuseToDrop() const {
  if (overwrite_ || unclaimed() == 0) return;
  const RecordPlace& place =
      std::ranges::find_if(saved_, [](const auto& any) { return !any.second.claimed; })->second.place;
  throw InputError(fmt::format(
      "this job would drop {} of the finished records, such as id {} in {}, because their rows, the settings or the "
      "model changed, or --limit leaves them out; add --overwrite to move them to {}, or choose another output",
      unclaimed(), IdOf(place.ReadRecord()).Abridged(), place.file->path().string(), dropped_path().string()));
}

void Journal::Start(const JournalHeader& header) {
  Drop(std::exchange(orphans_, {}));
  partial_->Truncate(sound_bytes_);
  // The last header counts, so that a new seed survives the next interruption.
  if (sound_bytes_ > 0 && earlier_header_ == header) return;
  partial_->Append(DumpJson({{kVersionKey, kFormatVersion},
                             {"build", header.build},
                             {"device", header.device},
                             {"model_revision", header.revision},
                             {"seed", header.seed},
                             {"seed_was_drawn", header.seed_was_drawn}}));
}

void Journal::Put(int64_t position, std::string record, const std::optional<RecordPlace>& saved) {
  if (position >= std::ssize(places_)) places_.resize(position + 1);
  if (saved && saved->Read() == record) {
    places_[position] = *saved;
  } else {
    places_[position] = partial_->Append(std::move(record));
    unsynced_ = true;
  }
}

void Journal::Sync(std::chrono::milliseconds interval) {
  const auto now = std::chrono::steady_clock::now();
  if (!unsynced_ || (last_sync_ && now - *last_sync_ < interval)) return;
  partial_->Sync();
  if (!last_sync_) SyncFolder();
  unsynced_ = false;
  last_sync_ = now;
}

void Journal::SyncFolder() const { RecordFile(fs::absolute(output_).parent_path(), O_RDONLY | O_DIRECTORY).Sync(); }

fs::path Journal::dropped_path() const { return output_.string() + kDroppedSuffix; }

void Journal::Drop(std::vector<RecordPlace> places) {
  if (places.empty()) return;
  std::ranges::sort(places, {}, [&](const RecordPlace& any) { return std::pair(any.file == &*partial_, any.offset); });
  RecordFile file(dropped_path(), O_RDWR | O_CREAT | O_NOFOLLOW);
  const auto size = static_cast<int64_t>(fs::file_size(file.path()));
  file.Truncate(size);
  if (RecordPlace last{.file = &file, .offset = size - 1, .size = 1}; size > 0 && file.ReadFirstTime(last) != "\n") {
    file.Append("");  // Ends a torn line.
  }
  if (output_stamp_ && size == 0) output_stamp_->ShareAccessWith(file.descriptor(), S_IRUSR | S_IWUSR);
  for (const RecordPlace& place : places) file.Append(place.Read());
  file.Sync();
  SyncFolder();
  dropped_ += std::ssize(places);
}

void Journal::RefuseIfOutputChanged() const {
  if (output_stamp_ ? !output_stamp_->IsUnchangedAt(output_) : FileExists(output_)) throw ChangedFile(output_);
}

void Journal::Commit() {
  constexpr size_t kBlockBytes = size_t{1} << 20;
  RefuseToDrop();
  RecordFile draft(output_.string() + kDraftSuffix, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  try {
    if (const auto earlier = FileStamp::Of(output_)) earlier->ShareAccessWith(draft.descriptor());
    std::string block;
    for (const RecordPlace& place : places_) {
      Require(place.file != nullptr, "every position has its record");
      if (block.size() >= kBlockBytes) draft.Append(std::exchange(block, {}));
      if (!block.empty()) block += '\n';
      block = std::move(block) + place.Read();
    }
    if (!block.empty()) draft.Append(std::move(block));
    draft.Sync();
    RefuseIfOutputChanged();
    std::vector<RecordPlace> unclaimed = foreign_lines_;
    for (const auto& [key, saved] : saved_) {
      if (!saved.claimed) unclaimed.push_back(saved.place);
    }
    Drop(std::move(unclaimed));
    if (rename(draft.path().c_str(), output_.c_str()) != 0) throw draft.Failure("rename");
  } catch (...) {
    unlink(draft.path().c_str());
    throw;
  }
  SyncFolder();
  if (unlink(path().c_str()) != 0 && errno != ENOENT) throw partial_->Failure("delete");
}

}  // namespace rote
