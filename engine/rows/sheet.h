#ifndef ROTE_ENGINE_ROWS_SHEET_H_
#define ROTE_ENGINE_ROWS_SHEET_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/rows/text_stream.h"

namespace rote {

struct SheetRow {
  int64_t line = 0;
  std::vector<std::string> cells;  // At least one for each column.
  std::string fault;               // If set, the cells may not be the ones that were meant.
};

// CSV or TSV, with the separator and the header found by looking for the columns that the caller needs.
// Throws InputError if it finds none, or if a quote leaves it unclear where rows end.
class Sheet {
 public:
  // `stream` is at its start and can rewind. `advice` is for a user whose sheet lacks those columns.
  Sheet(TextStream& stream, char usual_separator, std::span<const std::string> needed, std::string_view advice);

  // Skips empty rows, and the header where it comes again, as in files that were joined.
  std::optional<SheetRow> Next();

  // Letter case counts only where it tells two columns apart.
  [[nodiscard]] std::optional<size_t> FindColumn(std::string_view name) const;
  [[nodiscard]] const std::vector<std::string>& header() const { return header_; }
  // Whether there is text above the header.
  [[nodiscard]] bool has_title() const { return has_title_; }
  // The lines on which the header has come again so far.
  [[nodiscard]] const std::vector<int64_t>& repeated_headers() const { return repeated_headers_; }

 private:
  void Restart(char separator, bool skips_line);
  bool ReadHeader(std::span<const std::string> needed);
  std::optional<SheetRow> ReadRow();
  std::optional<std::string> ReadQuotedCell(std::string& text, size_t& next, int64_t row_line);
  [[nodiscard]] bool CouldBeRow(std::string_view line) const;

  TextStream& stream_;
  char separator_ = ',';
  bool space_follows_separator_ = false;  // As in the header "id, prompt".
  std::vector<std::string> header_;
  size_t row_bytes_ = 0;  // These two are about the row being read.
  bool row_has_quotes_ = false;
  bool has_title_ = false;
  bool may_be_unquoted_ = false;  // Many programs write tab-separated text with no quoting at all.
  std::vector<int64_t> repeated_headers_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_SHEET_H_
