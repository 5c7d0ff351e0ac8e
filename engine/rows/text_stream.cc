#include "engine/rows/text_stream.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "model/support/unicode.h"

namespace rote {
namespace {

struct OtherFile {
  std::string_view start;
  std::string_view kind;
  std::string_view way;
};

constexpr std::string_view kFromExcel =
    R"sh(python -c "import pandas; pandas.read_excel('FILE').to_csv('rows.csv', index=False)")sh";
constexpr auto kOtherFiles = std::to_array<OtherFile>({
    {"PK\3\4", "a workbook, or else compressed with zip", kFromExcel},
    {"\xD0\xCF\x11\xE0", "a workbook", kFromExcel},
    {"PAR1\x15", "Parquet",
     R"sh(python -c "import pandas; pandas.read_parquet('FILE').to_json('rows.jsonl', orient='records', lines=True)")sh"},
    {"\x1F\x8B", "compressed", "gzip -dk 'FILE'"},
    {"\x28\xB5\x2F\xFD", "compressed", "zstd -d 'FILE'"},
    {"\xFD\x37zXZ", "compressed", "xz -dk 'FILE'"},
    {"BZh91AY&SY", "compressed", "bzip2 -dk 'FILE'"},
});

}  // namespace

InputError CannotRead(std::string_view name) {
  return InputError(fmt::format("cannot read {}: {}", name, LastSystemError()));
}

TextStream::TextStream(const std::string& path, std::string encoding)
    : name_(InputName(path)), encoding_(std::move(encoding)), transcoder_(name_, encoding_) {
  if (path != "-") {
    if (file_.emplace(path, O_RDONLY).get() < 0) throw CannotRead(path);
    can_rewind_ = lseek(descriptor(), 0, SEEK_CUR) == 0;
  }
  if (const auto stamp = FileStamp::Of(descriptor()); stamp && stamp->is_regular()) stamp_ = stamp;
}

int TextStream::descriptor() const { return file_ ? file_->get() : STDIN_FILENO; }

// After a read, so that it vouches for those bytes.
void TextStream::RefuseIfChanged() const {
  const std::optional<FileStamp> now = stamp_ ? FileStamp::Of(descriptor()) : std::nullopt;
  if (stamp_ && now && !stamp_->IsUnchanged(*now)) throw ChangedFile(name_);
}

std::string_view TextStream::Peek() {
  constexpr size_t kPieceBytes = 64 << 10;
  while (next_ == buffer_.size() && !ended_) {
    std::string bytes(kPieceBytes, '\0');
    const ssize_t count = read(descriptor(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw CannotRead(name_);
    RefuseIfChanged();
    bytes.resize(count);
    ended_ = count == 0;
    buffer_ = transcoder_.Convert(bytes, ended_);
    next_ = 0;
    if (!started_ && !buffer_.empty()) InspectStart();
  }
  return std::string_view(buffer_).substr(next_);
}

void TextStream::InspectStart() {
  started_ = true;
  if (buffer_.starts_with(kByteOrderMark)) next_ = kByteOrderMark.size();
  for (const auto& [start, kind, way] : kOtherFiles) {
    if (!buffer_.starts_with(start)) continue;
    throw InputError(fmt::format("{} is {}; convert it with: {}", name_, kind, ReplaceAll(way, "FILE", name_)));
  }
  if (buffer_.find('\0') < next_ + 4) {
    throw InputError(
        fmt::format("{} is not text, or is UTF-16 with no byte-order mark, for which add --encoding utf-16le", name_));
  }
  // The first line end decides, as cells may hold either kind.
  const size_t first_end = buffer_.find_first_of("\r\n");
  const bool first_is_cr = first_end != std::string::npos && buffer_[first_end] == '\r';
  cr_ends_lines_ = can_rewind_ && first_is_cr && buffer_.find_first_not_of('\r', first_end) != buffer_.find('\n');
}

void TextStream::Take(size_t bytes) {
  for (const char byte : std::string_view(buffer_).substr(next_, bytes)) {
    const bool ends_crlf = std::exchange(after_cr_, byte == '\r') && byte == '\n' && cr_ends_lines_;
    if (ends_crlf) continue;
    if (at_line_start_) ++line_;
    at_line_start_ = byte == '\n' || (byte == '\r' && cr_ends_lines_);
  }
  next_ += bytes;
}

std::optional<std::string> TextStream::ReadLine() {
  if (after_cr_ && cr_ends_lines_ && Peek().starts_with('\n')) Take(1);
  if (Peek().empty()) return std::nullopt;
  std::string text;
  for (size_t end = std::string::npos; end == std::string::npos && !Peek().empty();) {
    const std::string_view rest = Peek();
    end = cr_ends_lines_ ? rest.find_first_of("\r\n") : rest.find('\n');
    text += rest.substr(0, end);
    Take(end == std::string::npos ? rest.size() : end + 1);
    CheckRowSize(text.size() - (text.ends_with('\r') ? 1 : 0), line_);
    ReserveIfLong(text);
  }
  // Files that were joined keep their marks, and CRLF that was converted twice has two CRs.
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  text.resize(text.find_last_not_of('\r') + 1);
  return text;
}

std::optional<std::string> TextStream::ReadUtf8Line() {
  std::optional<std::string> text = ReadLine();
  if (text && !IsUtf8(*text)) throw NotUtf8(name_, line_);
  return text;
}

void TextStream::CheckRowSize(size_t bytes, int64_t line) const {
  if (bytes <= kMaxRowBytes) return;
  throw OversizedRow(fmt::format("the row on line {} of {} is over {}; check its line ends, quotes and brackets", line,
                                 name_, FormatBytes(kMaxRowBytes)));
}

void TextStream::Rewind() {
  Require(file_ && lseek(file_->get(), 0, SEEK_SET) == 0, "the stream can rewind");
  transcoder_ = Transcoder(name_, encoding_);
  buffer_.clear();
  next_ = 0;
  line_ = 0;
  at_line_start_ = true;
  after_cr_ = started_ = ended_ = false;
}

}  // namespace rote
