#include "model/formats/file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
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

std::filesystem::path FollowLinks(const std::filesystem::path& path) {
  std::error_code error;
  const std::filesystem::path target = is_symlink(path, error) ? canonical(path, error) : path;
  return error ? path : target;
}

std::string LastSystemError() { return std::generic_category().message(errno); }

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
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data_ == MAP_FAILED) throw UnreadableFile(path, LastSystemError());
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

std::string_view MappedFile::Slice(uint64_t begin, uint64_t size) const {
  if (begin <= size_ && size <= size_ - begin) return text().substr(begin, size);
  throw ModelError(fmt::format(
      "{} is truncated or damaged: it has {} bytes and needs {} from byte {}; delete it and download it again",
      path_.string(), size_, size, begin));
}

void MappedFile::RefuseLfsPointer() const {
  if (!text().starts_with("version https://git-lfs")) return;
  throw ModelError(fmt::format("{} is a Git LFS pointer, not the weights; run `git lfs pull` there", path_.string()));
}

}  // namespace rote
