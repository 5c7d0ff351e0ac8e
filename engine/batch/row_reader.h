#ifndef ROTE_ENGINE_BATCH_ROW_READER_H_
#define ROTE_ENGINE_BATCH_ROW_READER_H_

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "engine/batch/sheet.h"
#include "engine/batch/text_stream.h"
#include "kernels/error.h"
#include "model/formats/json.h"

namespace rote {

struct Row {
  int64_t number = 0;  // Among the data rows, from 1.
  int64_t line = 0;    // Where it starts.
  // With an error, it holds what id and metadata could be read.
  Json request = Json::object();
  std::optional<InputError> error;

  // Roughly what the request takes in memory.
  [[nodiscard]] size_t bytes() const;
};

// What can be told of a row without the time that parsing it takes.
struct RowSketch {
  size_t bytes = 0;  // Of its text and the prompt template's.
  std::string json;  // As typed, so perhaps broken. Empty in other formats.
  bool has_image_column = false;
};

struct RowOptions {
  std::string column;  // Each is empty if not given.
  std::string prompt_template;
};

// The requests of a file, whose extension gives its format, or of JSON Lines on stdin ("-") or a pipe. It holds one
// row at a time. Faults that make the whole file doubtful throw InputError: the constructor reads a file through to
// find them, so Next throws only for stdin, a pipe or a file that has changed.
class RowReader {
 public:
  RowReader(const std::string& path, const RowOptions& options);

  // Waits for input, but for none beyond the row's own line.
  std::optional<Row> Next();
  // Passes over the row that Next would give.
  std::optional<RowSketch> Skim();

  // Goes back to the first row, which stdin and pipes cannot.
  void Rewind();
  [[nodiscard]] bool can_rewind() const { return stream_.can_rewind(); }

  // What was assumed about the file, for the user to see.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  enum class Format : uint8_t { kJsonLines, kJson, kCsv, kTsv, kText };

  [[nodiscard]] Format FormatOf(const std::string& path) const;
  [[nodiscard]] bool is_json() const { return format_ == Format::kJsonLines || format_ == Format::kJson; }
  void ParseTemplate(const RowOptions& options);
  // Each sets `line` to where the text starts.
  std::optional<std::string> NextLine(int64_t& line);
  std::optional<std::string> NextJsonValue(int64_t& line);
  void ReadJsonRow(const std::string& text, Json& request) const;
  void ReadSheetRow(const Sheet& sheet, const SheetRow& row, Json& request) const;
  [[nodiscard]] std::string FillTemplate(const std::function<std::string(const std::string& name)>& value_of) const;

  TextStream stream_;
  Format format_;
  // The prompt is literals_[0], the value of names_[0], literals_[1] and so on. No names: rows have their own prompts.
  std::vector<std::string> literals_;
  std::vector<std::string> names_;
  std::optional<Sheet> sheet_;
  bool in_array_ = false;
  int64_t rows_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_ROW_READER_H_
