#ifndef ROTE_ENGINE_ROWS_TEXT_STREAM_H_
#define ROTE_ENGINE_ROWS_TEXT_STREAM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/rows/encoding.h"
#include "kernels/error.h"
#include "model/support/file.h"

namespace rote {

inline constexpr size_t kMaxRowBytes = size_t{64} << 20;  // Room for a few photos as data: URLs.
inline constexpr int kMaxColumns = 1 << 14;               // As many as Excel has. It bounds a JSON row's keys too.

// Untouched memory is free, where growing by steps would copy the row again and again.
inline void ReserveIfLong(std::string& row) {
  constexpr size_t kLongRowBytes = size_t{4} << 20;
  if (row.size() > kLongRowBytes) row.reserve(kMaxRowBytes);
}

// What messages call a file, or "-".
inline std::string InputName(const std::string& path) { return path == "-" ? "stdin" : path; }
// With what errno says.
InputError CannotRead(std::string_view name);

// A row that is too long or too wide to look for its end.
class OversizedRow : public InputError {
 public:
  using InputError::InputError;
};

// A file or stdin ("-"), read a piece at a time and turned to UTF-8. Throws InputError, or SystemError if the file is
// written to meanwhile.
class TextStream {
 public:
  TextStream(const std::string& path, std::string encoding);

  // The next bytes, or none at the end, and using some of them up.
  std::string_view Peek();
  void Take(size_t bytes);
  // Without its line end or a byte-order mark. Never waits for input beyond the line end.
  std::optional<std::string> ReadLine();
  // The same for a format in which bytes that are not UTF-8 put the whole file in doubt.
  std::optional<std::string> ReadUtf8Line();
  // Throws OversizedRow if `bytes`, of a row that starts on this line, are too many.
  void CheckRowSize(size_t bytes, int64_t line) const;

  void Rewind();

  [[nodiscard]] bool can_rewind() const { return can_rewind_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  // The line of the last byte read, from 1, and that of the next byte.
  [[nodiscard]] int64_t line() const { return line_; }
  [[nodiscard]] int64_t next_line() const { return line_ + (at_line_start_ ? 1 : 0); }

 private:
  [[nodiscard]] int descriptor() const;
  void RefuseIfChanged() const;
  void InspectStart();

  std::string name_;
  std::string encoding_;
  std::optional<FileDescriptor> file_;  // Absent for stdin.
  std::optional<FileStamp> stamp_;      // Absent for a pipe or a device.
  bool can_rewind_ = false;
  bool cr_ends_lines_ = false;

  Transcoder transcoder_;
  std::string buffer_;
  size_t next_ = 0;
  int64_t line_ = 0;
  bool at_line_start_ = true;
  bool after_cr_ = false;
  bool started_ = false;
  bool ended_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_TEXT_STREAM_H_
