#include "engine/batch/record_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <functional>

namespace rote {

std::string RecordPlace::Read() const {
  RecordPlace now = *this;
  std::string line = file->ReadFirstTime(now);
  if (now.checksum != checksum) throw ChangedFile(file->path());
  return line;
}

JsonObject RecordPlace::ReadRecord() const {
  JsonObject record;
  record.Read(Read(), kRecordRules);
  return record;
}

RecordFile::RecordFile(const std::filesystem::path& path, int open_flags) : path_(path), file_(path, open_flags) {
  if (file_.get() < 0) throw Failure((open_flags & O_ACCMODE) == O_RDONLY ? "read" : "write to");
}

RecordPlace RecordFile::Append(std::string line) {
  const RecordPlace place{
      .file = this, .offset = end_, .size = std::ssize(line), .checksum = std::hash<std::string>()(line)};
  line += '\n';
  if (!file_.WriteAt(end_, line)) throw Failure("write to");
  end_ += std::ssize(line);
  return place;
}

std::string RecordFile::ReadFirstTime(RecordPlace& place) const {
  std::string line(place.size, '\0');
  for (int64_t done = 0; done < place.size;) {
    const ssize_t count = pread(file_.get(), &line[done], place.size - done, place.offset + done);
    if (count == 0) throw ChangedFile(path_);
    if (count < 0 && errno != EINTR) throw Failure("read");
    if (count > 0) done += count;
  }
  place.checksum = std::hash<std::string>()(line);
  return line;
}

void RecordFile::Truncate(int64_t size) {
  if (ftruncate(file_.get(), size) != 0) throw Failure("write to");
  end_ = size;
}

void RecordFile::Sync() const {
  // EINVAL: some file systems cannot sync a folder.
  if (fsync(file_.get()) != 0 && errno != EINVAL) throw Failure("write to");
}

SystemError RecordFile::Failure(std::string_view action) const {
  const std::string reason = LastSystemError();
  return SystemError(fmt::format("cannot {} {}: {}", action, path_.string(), reason));
}

}  // namespace rote
