#ifndef ROTE_ENGINE_BATCH_RECORD_FILE_H_
#define ROTE_ENGINE_BATCH_RECORD_FILE_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "kernels/error.h"
#include "model/formats/file.h"

namespace rote {

// Keys and values. A long answer with log-probabilities has more than ParseJson allows by default.
inline constexpr size_t kMaxRecordItems = size_t{1} << 25;

class RecordFile;

// Where a line is, without its line break.
struct RecordPlace {
  const RecordFile* file = nullptr;
  int64_t offset = 0;
  int64_t size = 0;

  [[nodiscard]] std::string Read() const;
};

// A file that lines are added to and read back from. Throws SystemError.
class RecordFile {
 public:
  RecordFile(const std::filesystem::path& path, int open_flags);

  // Unbuffered. Adds the line break.
  RecordPlace Append(std::string line);
  void Truncate(int64_t size);
  void Sync() const;

  // Names the file and what errno says.
  [[nodiscard]] SystemError Failure(std::string_view action) const;
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return file_.get(); }

 private:
  std::filesystem::path path_;
  FileDescriptor file_;
  int64_t end_ = 0;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_RECORD_FILE_H_
