#include "engine/batch/record_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>

namespace rote {

std::string RecordPlace::Read() const {
  std::string line(size, '\0');
  for (int64_t done = 0; done < size;) {
    const ssize_t count = pread(file->descriptor(), &line[done], size - done, offset + done);
    if (count == 0) throw SystemError(fmt::format("{} was cut short while the job ran", file->path().string()));
    if (count < 0 && errno != EINTR) throw file->Failure("read");
    if (count > 0) done += count;
  }
  return line;
}

RecordFile::RecordFile(const std::filesystem::path& path, int open_flags) : path_(path), file_(path, open_flags) {
  if (file_.get() < 0) throw Failure((open_flags & O_ACCMODE) == O_RDONLY ? "read" : "write to");
}

RecordPlace RecordFile::Append(std::string line) {
  const RecordPlace place{.file = this, .offset = end_, .size = std::ssize(line)};
  line += '\n';
  if (!file_.WriteAt(end_, line)) throw Failure("write to");
  end_ += std::ssize(line);
  return place;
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
