#ifndef ROTE_MODEL_SUPPORT_FILE_H_
#define ROTE_MODEL_SUPPORT_FILE_H_

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "kernels/error.h"

namespace rote {

// The most that is read into memory whole: a tokenizer, a template or an image.
inline constexpr size_t kMaxFileBytes = size_t{256} << 20;

// Follows links, so a link whose target is gone does not count. Never throws.
bool FileExists(const std::filesystem::path& path);

// Whether `folder / name` is an entry of that folder, and the name can be printed on one line.
bool IsPlainFileName(std::string_view name);

// The absolute path with no links, "." or ".." in it. What does not exist is taken as spelt, so a link to a file that
// is yet to be made leads to that file. A descriptor in /proc/PID/fd is not followed. Throws SystemError for a loop.
std::filesystem::path ResolvePath(const std::filesystem::path& path);

// What errno says.
std::string LastSystemError();

// "cannot read PATH: REASON"
class UnreadableFile : public ModelError {
 public:
  UnreadableFile(const std::filesystem::path& path, const std::string& reason)
      : ModelError("cannot read " + path.string() + ": " + reason), reason_length_(reason.size()) {}

  [[nodiscard]] std::string_view reason() const {
    const std::string_view message = what();
    return message.substr(message.size() - reason_length_);
  }

 private:
  size_t reason_length_;
};

// A file ends before what it describes does.
class TruncatedFile : public ModelError {
 public:
  using ModelError::ModelError;
};

// "cannot write PATH: ", and what errno says.
SystemError UnwritableFile(const std::filesystem::path& path);

SystemError ChangedFile(const std::filesystem::path& path);

// What shows, later, whether a file has been written to.
class FileStamp {
 public:
  // Empty if there is no such file.
  static std::optional<FileStamp> Of(int descriptor);
  static std::optional<FileStamp> Of(const std::filesystem::path& path);

  [[nodiscard]] bool IsSameFile(const FileStamp& other) const;
  [[nodiscard]] bool IsUnchanged(const FileStamp& later) const;
  [[nodiscard]] bool IsUnchangedAt(const std::filesystem::path& path) const;
  [[nodiscard]] bool is_regular() const { return S_ISREG(status_.st_mode); }

  // Gives an open file this one's owner, group and mode, as far as the user may.
  void ShareAccessWith(int descriptor, mode_t more = 0) const;

 private:
  struct stat status_ = {};
};

ModelError DamagedFile(const std::filesystem::path& path, std::string_view fault);

// A regular file's bytes. Unlike a mapping, it survives a file that shrinks meanwhile. Throws UnreadableFile.
std::string ReadWholeFile(const std::filesystem::path& path, size_t max_bytes = kMaxFileBytes);

// Owns a descriptor, which is negative if the file could not be opened.
class FileDescriptor {
 public:
  FileDescriptor(const std::filesystem::path& path, int open_flags);
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor();

  [[nodiscard]] int get() const { return descriptor_; }

  // False, with errno set, unless all was written.
  [[nodiscard]] bool WriteAt(uint64_t offset, std::string_view bytes) const;

 private:
  int descriptor_;
};

// A whole regular file, mapped read-only. Throws ModelError.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), size_}; }
  [[nodiscard]] std::string_view text() const { return {static_cast<const char*>(data_), size_}; }

  // Throws TruncatedFile if the file ends before these bytes do.
  [[nodiscard]] std::string_view Slice(uint64_t begin, uint64_t size) const;

  // Throws if it is what a clone without Git LFS has in place of weights.
  void RefuseLfsPointer() const;
  // Throws SystemError if the mapped bytes may have changed. A new file under the same name leaves them as they were.
  void RefuseIfChanged() const;

 private:
  std::filesystem::path path_;
  void* data_ = nullptr;
  size_t size_ = 0;
  FileStamp stamp_;
};

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_FILE_H_
