#ifndef ROTE_ENGINE_BATCH_TEXT_STREAM_H_
#define ROTE_ENGINE_BATCH_TEXT_STREAM_H_

#include <concepts>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>

#include "engine/text_input.h"
#include "kernels/error.h"
#include "model/formats/file.h"

namespace rote {

inline constexpr size_t kMaxRowBytes = size_t{64} << 20;  // Room for a few photos as data: URLs.
inline constexpr int kMaxColumns = 1 << 14;               // As many as Excel has. It bounds a JSON row's keys too.

// Untouched memory is free, where growing by steps would copy the row again and again.
inline void ReserveIfLong(std::string& row) {
  constexpr size_t kLongRowBytes = size_t{4} << 20;
  if (row.size() > kLongRowBytes) row.reserve(kMaxRowBytes);
}

// A row that is too long or too wide to look for its end.
class OversizedRow : public InputError {
 public:
  using InputError::InputError;
};

// A file or stdin ("-"), read a piece at a time, with UTF-16 turned to UTF-8 and LF for every line end. Bytes that are
// not UTF-8 pass, so that they cost only their own row. Throws InputError.
class TextStream {
 public:
  explicit TextStream(const std::string& path);

  // A byte, or EOF.
  int Get();
  // After a Get within a line: some or all of the bytes before the line's end or the first that `takes` turns down.
  // It sees each byte once, in order.
  std::string_view GetWhile(std::predicate<char> auto takes) {
    const std::string_view rest = std::string_view(buffer_).substr(next_);
    size_t size = 0;
    while (size < rest.size() && rest[size] != '\r' && rest[size] != '\n' && takes(rest[size])) ++size;
    next_ += size;
    return rest.substr(0, size);
  }
  // Without its line end or a byte-order mark. Never waits for input beyond the line end.
  std::optional<std::string> ReadLine();
  // Throws OversizedRow if `bytes`, of a row that starts on this line, are too many.
  void CheckRowSize(size_t bytes, int64_t line) const;

  // These two are for a stream that can_rewind(), and leave it at its start.
  void Rewind();
  // Reads the whole file to decide. If true, the stream converts it from now on.
  bool DetectWindows1252();

  [[nodiscard]] bool can_rewind() const { return can_rewind_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  // The line of the last byte read, from 1.
  [[nodiscard]] int64_t line() const { return line_; }

 private:
  bool Fill();
  void InspectStart();

  std::string name_;
  std::optional<FileDescriptor> file_;  // Absent for stdin.
  bool can_rewind_ = false;
  bool windows_1252_ = false;
  bool cr_ends_lines_ = false;

  Utf16Filter utf16_;
  std::string buffer_;
  size_t next_ = 0;
  int64_t line_ = 0;
  bool at_line_start_ = true;
  bool started_ = false;
  bool ended_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_TEXT_STREAM_H_
