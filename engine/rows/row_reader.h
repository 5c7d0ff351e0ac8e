#ifndef ROTE_ENGINE_ROWS_ROW_READER_H_
#define ROTE_ENGINE_ROWS_ROW_READER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/rows/row.h"
#include "engine/rows/row_parser.h"
#include "engine/rows/sheet.h"
#include "engine/rows/text_stream.h"

namespace rote {

// What a file's rows have between them, for the progress display and for faults that every row would share.
struct RowSurvey {
  int64_t rows = 0;
  bool has_image_cells = false;
  bool has_other_images = false;
  bool sets_sampling = false;
  bool may_mask_tokens = false;
  bool has_openai_rows = false;

  void Add(const Row& row);
};

// The requests of a file, whose extension gives its format, or of JSON Lines on stdin ("-") or a pipe. It holds one
// row at a time. Faults that make the whole file doubtful throw InputError: the constructor reads a file through to
// find them, so Next throws only for stdin, a pipe or a file that has changed.
class RowReader {
 public:
  RowReader(const std::string& path, const RowOptions& options);

  // Waits for input, but for none beyond the row's own line.
  std::optional<Row> Next();

  // Goes back to the first row. Only a file that has a survey can, and stdin and pipes have none.
  void Rewind();
  [[nodiscard]] const std::optional<RowSurvey>& survey() const { return survey_; }

  // What was assumed about the file, for the user to see.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  enum class Format : uint8_t { kJsonLines, kJson, kCsv, kTsv, kText };

  [[nodiscard]] Format FormatOf(const std::string& path);
  void CheckOptions() const;
  void Survey();
  // Each sets `line` to where the text starts.
  std::optional<std::string> NextLine(int64_t& line);
  std::optional<std::string> NextJsonValue(int64_t& line);

  TextStream stream_;
  Format format_;
  RowParser parser_;
  std::optional<Sheet> sheet_;
  bool in_array_ = false;
  int64_t rows_ = 0;
  std::optional<RowSurvey> survey_;
  std::vector<std::string> warnings_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_ROW_READER_H_
