#ifndef ROTE_ENGINE_ROWS_ROW_PARSER_H_
#define ROTE_ENGINE_ROWS_ROW_PARSER_H_

#include <string>

#include "engine/rows/prompt_template.h"
#include "engine/rows/row.h"
#include "engine/rows/sheet.h"

namespace rote {

// Fills in a row that has its number and line. A fault of the row alone becomes its error.
class RowParser {
 public:
  explicit RowParser(const RowOptions& options)
      : options_(options), template_(options), image_column_(options.image_column.value_or(kDefaultImageColumn)) {}

  // Throws InputError for a key that could be either data or a setting.
  void ReadJson(const std::string& text, Row& row) const;
  void ReadCells(const Sheet& sheet, const SheetRow& cells, Row& row) const;
  void ReadLine(const std::string& text, Row& row) const;

  [[nodiscard]] const RowOptions& options() const { return options_; }
  [[nodiscard]] const PromptTemplate& prompt_template() const { return template_; }
  [[nodiscard]] const std::string& image_column() const { return image_column_; }
  // Whether a JSON row's prompt is made from its keys.
  [[nodiscard]] bool makes_prompts() const { return !options_.column.empty() || !options_.prompt_template.empty(); }

 private:
  void TakeCommandKeys(JsonObject& object, Row& row) const;
  void ReadOpenAiRow(JsonObject& object, Row& row) const;
  void ReadRequestRow(JsonObject& object, Row& row) const;
  void ReadDataRow(JsonObject& object, Row& row) const;
  void NoteStrayPicture(const JsonObject& object, std::string_view image_key, bool has_settings, Row& row) const;

  RowOptions options_;
  PromptTemplate template_;
  std::string image_column_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ROWS_ROW_PARSER_H_
