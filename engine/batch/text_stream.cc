#include "engine/batch/text_stream.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "model/tokenizer/unicode.h"

namespace rote {
namespace {

bool IsAscii(char byte) { return (byte & 0x80) == 0; }

// Western text has few accented letters in a row, where Cyrillic, Greek and Asian code pages have whole words.
bool LooksLikeWindows1252(std::string_view line) {
  constexpr int kLongestRun = 4;
  int run = 0;
  for (const char byte : line) {
    run = IsAscii(byte) ? 0 : run + 1;
    if (run > kLongestRun) return false;
  }
  constexpr std::string_view kUnassigned = "\x81\x8D\x8F\x90\x9D";
  return line.find_first_of(kUnassigned) == std::string_view::npos;
}

}  // namespace

TextStream::TextStream(const std::string& path) : name_(path == "-" ? "stdin" : path), utf16_(name_) {
  if (path == "-") return;
  file_.emplace(path, O_RDONLY);
  if (file_->get() < 0) throw InputError(fmt::format("cannot read {}: {}", path, LastSystemError()));
  can_rewind_ = lseek(file_->get(), 0, SEEK_CUR) == 0;
}

bool TextStream::Fill() {
  constexpr size_t kPieceBytes = 64 << 10;
  while (next_ == buffer_.size() && !ended_) {
    std::string bytes(kPieceBytes, '\0');
    const ssize_t count = read(file_ ? file_->get() : STDIN_FILENO, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError(fmt::format("cannot read {}: {}", name_, LastSystemError()));
    bytes.resize(count);
    ended_ = count == 0;
    buffer_ = windows_1252_ ? Windows1252ToUtf8(bytes) : utf16_.Convert(bytes, ended_);
    next_ = 0;
    if (!started_ && !buffer_.empty()) InspectStart();
  }
  return next_ < buffer_.size();
}

void TextStream::InspectStart() {
  started_ = true;
  if (buffer_.starts_with(kByteOrderMark)) next_ = kByteOrderMark.size();
  if (buffer_.starts_with("PK\3\4") || buffer_.starts_with("\x1F\x8B") || buffer_.starts_with("\xD0\xCF\x11\xE0")) {
    throw InputError(fmt::format("{} is a workbook or is compressed; save it as plain text or CSV", name_));
  }
  if (buffer_.find('\0') < next_ + 4) {
    throw InputError(
        fmt::format("{} is not text, or is UTF-32 or UTF-16 with no byte-order mark; save it as UTF-8", name_));
  }
  // The first line end decides, as cells may hold either kind.
  const size_t first_end = buffer_.find_first_of("\r\n");
  const bool first_is_cr = first_end != std::string::npos && buffer_[first_end] == '\r';
  cr_ends_lines_ = can_rewind_ && first_is_cr && buffer_.find_first_not_of('\r', first_end) != buffer_.find('\n');
}

int TextStream::Get() {
  if (!Fill()) return EOF;
  char byte = buffer_[next_++];
  if (byte == '\r' && Fill() && buffer_[next_] == '\n') byte = buffer_[next_++];
  if (byte == '\r' && cr_ends_lines_) byte = '\n';
  if (at_line_start_) ++line_;
  at_line_start_ = byte == '\n';
  return static_cast<uint8_t>(byte);
}

std::optional<std::string> TextStream::ReadLine() {
  int byte = Get();
  if (byte == EOF) return std::nullopt;
  std::string text;
  for (; byte != EOF && byte != '\n'; byte = Get()) {
    // Only a line end needs Get's care.
    text.append(1, static_cast<char>(byte)).append(GetWhile([](char /*byte*/) { return true; }));
    CheckRowSize(text.size(), line_);
    ReserveIfLong(text);
  }
  // Files that were joined keep their marks, and CRLF that was converted twice has two CRs.
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (text.ends_with('\r')) text.pop_back();
  return text;
}

void TextStream::CheckRowSize(size_t bytes, int64_t line) const {
  if (bytes <= kMaxRowBytes) return;
  throw OversizedRow(fmt::format("the row on line {} of {} is over {}; check its line ends, quotes and brackets", line,
                                 name_, FormatBytes(kMaxRowBytes)));
}

void TextStream::Rewind() {
  Require(file_ && lseek(file_->get(), 0, SEEK_SET) == 0, "the stream can rewind");
  utf16_ = Utf16Filter(name_);
  buffer_.clear();
  next_ = 0;
  line_ = 0;
  at_line_start_ = true;
  started_ = ended_ = false;
}

bool TextStream::DetectWindows1252() {
  int64_t utf8_lines = 0;
  int64_t western_lines = 0;
  int64_t other_lines = 0;
  while (const std::optional<std::string> text = ReadLine()) {
    if (std::ranges::all_of(*text, IsAscii)) continue;
    ++(IsUtf8(*text) ? utf8_lines : LooksLikeWindows1252(*text) ? western_lines : other_lines);
  }
  Rewind();
  if (utf8_lines > 0 || (Fill() && buffer_.starts_with(kByteOrderMark))) return false;
  if (other_lines > 0) throw InputError(fmt::format("{} is neither UTF-8 nor Windows-1252; save it as UTF-8", name_));
  Rewind();
  windows_1252_ = western_lines > 0;
  return windows_1252_;
}

}  // namespace rote
