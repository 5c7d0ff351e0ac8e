#include "model/support/file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <list>
#include <system_error>

namespace rote {
namespace {

// Opening a pipe must not wait for a writer.
constexpr int kReadFlags = O_RDONLY | O_NONBLOCK | O_NOCTTY;

size_t RegularFileSize(const FileDescriptor& file, const std::filesystem::path& path) {
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) throw UnreadableFile(path, LastSystemError());
  if (!S_ISREG(status.st_mode)) throw UnreadableFile(path, "it is not a regular file");
  return status.st_size;
}

}  // namespace

bool FileExists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool IsPlainFileName(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." &&
         std::ranges::none_of(name, [](unsigned char c) { return c == '/' || c < ' ' || c == 0x7f; });
}

std::filesystem::path ResolvePath(const std::filesystem::path& path) {
  constexpr int kMostLinks = 40;  // As in Linux.
  std::filesystem::path resolved = path.is_absolute() ? "/" : std::filesystem::current_path();
  std::list<std::filesystem::path> parts(path.begin(), path.end());
  for (int links = 0; !parts.empty();) {
    const std::filesystem::path part = std::move(parts.front());
    parts.pop_front();
    if (part.empty() || part == ".") continue;
    const bool is_descriptor = parts.empty() && resolved.native().starts_with("/proc/") && resolved.filename() == "fd";
    resolved = part == ".." ? resolved.parent_path() : resolved / part;
    std::error_code no_link;
    const std::filesystem::path target = read_symlink(resolved, no_link);
    if (no_link || is_descriptor) continue;
    if (++links > kMostLinks) throw SystemError(fmt::format("{} leads through too many links", path.string()));
    parts.insert(parts.begin(), target.begin(), target.end());
    resolved = resolved.parent_path();
  }
  return resolved;
}

std::string LastSystemError() { return std::generic_category().message(errno); }

SystemError UnwritableFile(const std::filesystem::path& path) {
  return SystemError(fmt::format("cannot write {}: {}", path.string(), LastSystemError()));
}

SystemError ChangedFile(const std::filesystem::path& path) {
  return SystemError(fmt::format("{} changed while rote was using it; run the command again", path.string()));
}

std::optional<FileStamp> FileStamp::Of(int descriptor) {
  FileStamp stamp;
  return fstat(descriptor, &stamp.status_) == 0 ? std::optional(stamp) : std::nullopt;
}

std::optional<FileStamp> FileStamp::Of(const std::filesystem::path& path) {
  FileStamp stamp;
  return stat(path.c_str(), &stamp.status_) == 0 ? std::optional(stamp) : std::nullopt;
}

bool FileStamp::IsSameFile(const FileStamp& other) const {
  return status_.st_dev == other.status_.st_dev && status_.st_ino == other.status_.st_ino;
}

bool FileStamp::IsUnchanged(const FileStamp& later) const {
  const auto equal = [](const timespec& a, const timespec& b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
  };
  const struct stat& now = later.status_;
  // A writer can set the modification time back, but not the change time, which a new mode or link moves too.
  const bool status_explains = status_.st_mode != now.st_mode || status_.st_nlink != now.st_nlink;
  return IsSameFile(later) && status_.st_size == now.st_size && equal(status_.st_mtim, now.st_mtim) &&
         (equal(status_.st_ctim, now.st_ctim) || status_explains);
}

bool FileStamp::IsUnchangedAt(const std::filesystem::path& path) const {
  const std::optional<FileStamp> now = Of(path);
  return now && IsUnchanged(*now);
}

void FileStamp::ShareAccessWith(int descriptor, mode_t more) const {
  constexpr auto kSameOwner = static_cast<uid_t>(-1);
  const bool has_group =
      fchown(descriptor, status_.st_uid, status_.st_gid) == 0 || fchown(descriptor, kSameOwner, status_.st_gid) == 0;
  fchmod(descriptor, (status_.st_mode & (has_group ? ACCESSPERMS : S_IRWXU | S_IRWXO)) | more);
}

ModelError DamagedFile(const std::filesystem::path& path, std::string_view fault) {
  return ModelError(fmt::format("{} is damaged: {}; delete it and download it again", path.string(), fault));
}

std::string ReadWholeFile(const std::filesystem::path& path, size_t max_bytes) {
  const FileDescriptor file(path, kReadFlags);
  const size_t size = RegularFileSize(file, path);
  if (size > max_bytes) {
    throw UnreadableFile(path, fmt::format("it has {} bytes; the limit is {}", size, FormatBytes(max_bytes)));
  }
  std::string bytes(size, '\0');
  for (size_t done = 0; done < size;) {
    const ssize_t count = read(file.get(), &bytes[done], size - done);
    if (count == 0) throw UnreadableFile(path, "it shrank while it was being read");
    if (count < 0 && errno != EINTR) throw UnreadableFile(path, LastSystemError());
    done += std::max<ssize_t>(count, 0);
  }
  return bytes;
}

FileDescriptor::FileDescriptor(const std::filesystem::path& path, int open_flags)
    : descriptor_(open(path.c_str(), open_flags | O_CLOEXEC, 0666)) {}

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool FileDescriptor::WriteAt(uint64_t offset, std::string_view bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

MappedFile::MappedFile(const std::filesystem::path& path) : path_(path) {
  const FileDescriptor file(path, kReadFlags);
  size_ = RegularFileSize(file, path);
  stamp_ = FileStamp::Of(file.get()).value_or(stamp_);
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data_ == MAP_FAILED) throw UnreadableFile(path, LastSystemError());
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

std::string_view MappedFile::Slice(uint64_t begin, uint64_t size) const {
  if (begin <= size_ && size <= size_ - begin) return text().substr(begin, size);
  throw TruncatedFile(fmt::format(
      "{} is truncated or damaged: it has {} bytes and needs {} from byte {}; delete it and download it again",
      path_.string(), size_, size, begin));
}

void MappedFile::RefuseLfsPointer() const {
  if (!text().starts_with("version https://git-lfs")) return;
  throw ModelError(fmt::format("{} is a Git LFS pointer, not the weights; run `git lfs pull` there", path_.string()));
}

void MappedFile::RefuseIfChanged() const {
  const std::optional<FileStamp> now = FileStamp::Of(path_);
  if (now && stamp_.IsSameFile(*now) && !stamp_.IsUnchanged(*now)) throw ChangedFile(path_);
}

}  // namespace rote
