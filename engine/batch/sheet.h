#ifndef ROTE_ENGINE_BATCH_SHEET_H_
#define ROTE_ENGINE_BATCH_SHEET_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/batch/text_stream.h"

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
  // `stream` is at its start and can rewind.
  Sheet(TextStream& stream, char usual_separator, std::span<const std::string> needed);

  // Skips empty rows.
  std::optional<SheetRow> Next();

  // Letter case counts only where it tells two columns apart.
  [[nodiscard]] std::optional<size_t> FindColumn(std::string_view name) const;
  [[nodiscard]] const std::vector<std::string>& header() const { return header_; }
  // Whether there is text above the header.
  [[nodiscard]] bool has_title() const { return has_title_; }

 private:
  void Restart(char separator, bool skips_line);
  bool ReadHeader(std::span<const std::string> needed);
  std::optional<SheetRow> ReadRow();
  std::optional<std::string> ReadQuotedCell(std::string& text, size_t& next, int64_t row_line);

  TextStream& stream_;
  char separator_ = ',';
  bool space_follows_separator_ = false;  // As in the header "id, prompt".
  std::vector<std::string> header_;
  size_t row_bytes_ = 0;  // Of the row being read.
  bool has_title_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_SHEET_H_
