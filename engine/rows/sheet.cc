#include "engine/rows/sheet.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/support/ascii.h"

namespace rote {
namespace {

constexpr int kMaxTitleRows = 20;
constexpr char kNoSeparator = '\n';  // No line holds it.

bool IsBlank(const std::string& cell) { return Trimmed(cell).empty(); }

class UnclosedQuote : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace

Sheet::Sheet(TextStream& stream, char usual_separator, std::span<const std::string> needed, std::string_view advice)
    : stream_(stream) {
  std::string first = AsciiLowerCase(stream.ReadUtf8Line().value_or(""));
  std::erase(first, '"');
  const bool declared = first.starts_with("sep=") && first.size() > 4;
  std::string separators = ",;\t|";
  std::erase(separators, usual_separator);
  separators = declared ? first.substr(4, 1) : usual_separator + separators;

  // The highest header wins, and among equals the first separator.
  int title_rows = kMaxTitleRows + 1;
  char best = usual_separator;
  std::optional<OversizedRow> oversized;
  for (const char separator : separators) {
    Restart(separator, declared);
    try {
      for (int rows = 0; rows < title_rows; ++rows) {
        if (!ReadHeader(needed)) continue;
        title_rows = rows;
        best = separator;
      }
    } catch (const OversizedRow& error) {
      oversized = error;
    } catch (const UnclosedQuote&) {
      continue;  // Quotes make no sense under the wrong separator.
    }
  }
  if (title_rows > kMaxTitleRows) {
    if (oversized) throw OversizedRow(*oversized);
    std::string names;
    for (const std::string& name : needed) names += fmt::format("{}\"{}\"", names.empty() ? "" : " and ", name);
    throw InputError(fmt::format("{} has no header with the column {}; {}", stream.name(), names, advice));
  }

  Restart(best, declared);
  for (int rows = 0; rows <= title_rows; ++rows) ReadHeader(needed);
  has_title_ = title_rows > 0;
  // Spreadsheets quote only their own separator, and a lone column does not show which that is.
  if (header_.size() == 1) separator_ = kNoSeparator;
  may_be_unquoted_ = best == '\t' && !row_has_quotes_;
}

void Sheet::Restart(char separator, bool skips_line) {
  stream_.Rewind();
  if (skips_line) stream_.ReadUtf8Line();
  separator_ = separator;
}

// Takes the next row as the header, and returns whether it has the columns.
bool Sheet::ReadHeader(std::span<const std::string> needed) {
  header_.clear();
  space_follows_separator_ = false;
  const std::optional<SheetRow> row = ReadRow();
  if (!row || !row->fault.empty()) return false;
  for (const std::string& cell : row->cells) header_.emplace_back(Trimmed(cell));
  space_follows_separator_ = std::all_of(row->cells.begin() + 1, row->cells.end(),
                                         [](const std::string& cell) { return cell.starts_with(' '); });
  return std::ranges::all_of(needed, [&](const std::string& name) { return FindColumn(name).has_value(); });
}

std::optional<size_t> Sheet::FindColumn(std::string_view name) const {
  if (std::ranges::count(header_, name) == 1) return std::ranges::find(header_, name) - header_.begin();
  std::optional<size_t> found;
  for (size_t i = 0; i < header_.size(); ++i) {
    if (header_[i].size() != name.size() || AsciiLowerCase(header_[i]) != AsciiLowerCase(name)) continue;
    if (found) throw InputError(fmt::format("{} has two columns named \"{}\"; rename one", stream_.name(), name));
    found = i;
  }
  return found;
}

std::optional<SheetRow> Sheet::Next() {
  std::optional<SheetRow> row = ReadRow();
  for (; row && header_.size() > 1 && row->cells == header_; row = ReadRow()) repeated_headers_.push_back(row->line);
  if (!row) return row;
  std::vector<std::string>& cells = row->cells;
  const bool too_many =
      cells.size() > header_.size() && !std::ranges::all_of(std::span(cells).subspan(header_.size()), IsBlank);
  const bool too_few =
      cells.size() < header_.size() && !std::ranges::all_of(std::span(header_).subspan(cells.size()), IsBlank);
  if (row->fault.empty() && (too_many || too_few)) {
    row->fault = fmt::format(
        "the header has {} cells and the row has {}; put quotes around a cell that holds a separator or a line break",
        header_.size(), cells.size());
  }
  cells.resize(std::max(cells.size(), header_.size()));
  return row;
}

std::optional<SheetRow> Sheet::ReadRow() {
  while (true) {
    std::optional<std::string> line = stream_.ReadUtf8Line();
    if (!line) return std::nullopt;
    SheetRow row{.line = stream_.line()};
    std::string& text = *line;
    row_bytes_ = text.size();
    row_has_quotes_ = text.starts_with('"');
    for (size_t next = 0; next <= text.size(); ++next) {
      if (row.cells.size() == kMaxColumns) {
        throw OversizedRow(
            fmt::format("the row on line {} of {} has over {} columns", row.line, stream_.name(), kMaxColumns));
      }
      const size_t start = separator_ == ' ' ? next : text.find_first_not_of(' ', next);
      if (start != std::string::npos && text[start] == '"') {
        size_t end = start;
        if (std::optional<std::string> cell = ReadQuotedCell(text, end, row.line)) {
          row.cells.push_back(std::move(*cell));
          next = end;
          continue;
        }
        if (separator_ != '\t' && !may_be_unquoted_) {
          row.fault = "a cell goes on after its closing quote; quote the whole cell and double the quotes inside it";
        }
      }
      if (space_follows_separator_ && next > 0 && text[next] == ' ') ++next;
      const size_t end = std::min(text.find(separator_, next), text.size());
      row.cells.push_back(text.substr(next, end - next));
      next = end;
    }
    if (!std::ranges::all_of(row.cells, IsBlank)) return row;
  }
}

// Moves `next` from the opening quote to the cell's end, replacing `text` with later lines as needed. Gives nothing if
// the quote closes on its own line but the cell does not end there.
std::optional<std::string> Sheet::ReadQuotedCell(std::string& text, size_t& next, int64_t row_line) {
  const int64_t first_line = stream_.line();
  const auto unclosed = [&] {
    return UnclosedQuote(
        fmt::format("{} has an unclosed quote on line {}; close it, and double the quotes inside a cell",
                    stream_.name(), first_line));
  };
  std::string cell;
  bool spans_lines = false;
  bool could_be_rows = CouldBeRow(text);
  int64_t filled_lines = 1;
  for (++next;;) {
    const size_t quote = text.find('"', next);
    cell.append(text, next, quote - next);
    if (quote == std::string::npos) {
      std::optional<std::string> line = stream_.ReadUtf8Line();
      if (!line) throw unclosed();
      text = std::move(*line);
      row_bytes_ += text.size() + 1;
      stream_.CheckRowSize(row_bytes_, row_line);
      cell += '\n';
      next = 0;
      spans_lines = true;
      filled_lines += IsBlank(text) ? 0 : 1;
    } else if (text[quote + 1] == '"') {
      cell += '"';
      could_be_rows = false;  // Only a writer that quotes would double it.
      next = quote + 2;
    } else {
      next = std::min(text.find_first_not_of(' ', quote + 1), text.size());
      break;
    }
  }
  if (next < text.size() && text[next] != separator_) {
    if (spans_lines) throw unclosed();  // It has probably met the opening quote of a later row.
    return std::nullopt;
  }
  const bool is_two_paragraphs = filled_lines == 2 && stream_.line() > first_line + 1;
  if (spans_lines && could_be_rows && CouldBeRow(text) && !is_two_paragraphs) {
    throw InputError(
        fmt::format("lines {} to {} of {} could be one quoted cell, or rows whose text has quotes; save the file as "
                    "CSV with commas",
                    first_line, stream_.line(), stream_.name()));
  }
  return cell;
}

bool Sheet::CouldBeRow(std::string_view line) const {
  return may_be_unquoted_ && std::ranges::count(line, '\t') + 1 == std::ssize(header_);
}

}  // namespace rote
