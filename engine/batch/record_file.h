#ifndef ROTE_ENGINE_BATCH_RECORD_FILE_H_
#define ROTE_ENGINE_BATCH_RECORD_FILE_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "kernels/error.h"
#include "model/support/file.h"
#include "model/support/json_text.h"

namespace rote {

// A long answer with log-probabilities has more keys and values than JSON may have by default.
inline constexpr JsonRules kRecordRules = {.max_items = size_t{1} << 25, .non_finite = true};

class RecordFile;

// Where a line is, without its line break.
struct RecordPlace {
  const RecordFile* file = nullptr;
  int64_t offset = 0;
  int64_t size = 0;
  size_t checksum = 0;

  // Both throw SystemError unless the line is what it was.
  [[nodiscard]] std::string Read() const;
  [[nodiscard]] JsonObject ReadRecord() const;
};

// A file that lines are added to and read back from. Throws SystemError.
class RecordFile {
 public:
  RecordFile(const std::filesystem::path& path, int open_flags);

  // Unbuffered. Adds the line break.
  RecordPlace Append(std::string line);
  // Also sets the place's checksum.
  std::string ReadFirstTime(RecordPlace& place) const;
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
