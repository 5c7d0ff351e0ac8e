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

#include "kernels/error.h"

namespace rote {

bool FileExists(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

bool IsPlainFileName(std::string_view name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." &&
         std::ranges::none_of(name, [](unsigned char c) { return c == '/' || c < ' ' || c == 0x7f; });
}

std::string LastSystemError() { return std::generic_category().message(errno); }

FileDescriptor::FileDescriptor(const std::filesystem::path& path, int open_flags)
    : descriptor_(open(path.c_str(), open_flags | O_CLOEXEC, 0666)) {}

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

MappedFile::MappedFile(const std::filesystem::path& path) : path_(path) {
  const auto failure = [&](const std::string& reason) {
    return ModelError(fmt::format("cannot read {}: {}", path.string(), reason));
  };
  const FileDescriptor file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe must not wait for a writer.
  struct stat status = {};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) throw failure(LastSystemError());
  if (!S_ISREG(status.st_mode)) throw failure("it is not a regular file");
  size_ = status.st_size;
  if (size_ == 0) return;
  data_ = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data_ == MAP_FAILED) throw failure(LastSystemError());
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

}  // namespace rote
