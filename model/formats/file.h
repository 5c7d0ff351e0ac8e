#ifndef ROTE_MODEL_FORMATS_FILE_H_
#define ROTE_MODEL_FORMATS_FILE_H_

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace rote {

// Follows links, so a link whose target is gone does not count. Never throws.
bool FileExists(const std::filesystem::path& path);

// Whether `folder / name` is an entry of that folder, and the name can be printed on one line.
bool IsPlainFileName(std::string_view name);

// What errno says.
std::string LastSystemError();

// Owns a descriptor, which is negative if the file could not be opened.
class FileDescriptor {
 public:
  FileDescriptor(const std::filesystem::path& path, int open_flags);
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor();

  [[nodiscard]] int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// A whole file, mapped read-only. Throws ModelError.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), size_}; }

 private:
  std::filesystem::path path_;
  void* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace rote

#endif  // ROTE_MODEL_FORMATS_FILE_H_
