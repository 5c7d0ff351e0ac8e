#include "engine/batch/result_sheet.h"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/batch/stored_record.h"
#include "engine/rows/row_identity.h"
#include "model/support/ascii.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

// In the order of the sheet.
enum class Group : uint8_t { kInput, kSample, kResult, kField, kChoice };

struct Column {
  Group group = Group::kInput;
  std::string name;
  int repeat = 0;  // An input may have several of one name.

  auto operator<=>(const Column&) const = default;
};

using Cells = std::vector<std::pair<Column, std::string>>;

// A spreadsheet would run any other cell that starts with one of these as a formula.
std::string Spell(std::string text, char separator) {
  const bool is_number = text.starts_with('-') && text.find_first_not_of("0123456789.eE+-") == std::string::npos &&
                         ParseWhole<double>(text);
  if (!text.empty() && std::string_view("=+-@\t\r").find(text[0]) != std::string_view::npos && !is_number) {
    text.insert(0, "'");
  }
  if (text.find_first_of(std::string{separator, ';', '"', '\n', '\r'}) == std::string::npos) return text;
  return '"' + ReplaceAll(text, "\"", "\"\"") + '"';
}

std::string TextOf(const JsonText& value) { return IsMissing(value) ? "" : value.Unquoted(); }

Cells CellsOf(const Row& row, const JsonObject& record, const RequestFields& defaults) {
  Cells cells;
  std::map<std::string, int> repeats;
  for (const auto& [name, value] : row.columns) {
    cells.push_back({{Group::kInput, name, repeats[name]++}, TextOf(value)});
  }
  if (record.Has("sample")) cells.push_back({{Group::kSample, "sample"}, record["sample"].text()});
  const JsonObject error = JsonObject::Of(record["error"]);
  const bool has_failed = IsFailure(record);
  // What a failed row has so far is no answer.
  cells.push_back(
      {{Group::kResult, "answer"},
       has_failed || record.Has("logprob") ? "" : TextOf(record[record.Has("text") ? "text" : "token_ids"])});
  cells.push_back({{Group::kResult, "finish_reason"}, TextOf(record["finish_reason"])});
  cells.push_back(
      {{Group::kResult, "error"}, has_failed ? error["code"].Unquoted() + ": " + error["message"].Unquoted() : ""});
  for (const char* key : {"tool_calls", "logprob"}) {
    if (record.Has(key)) cells.push_back({{Group::kResult, key}, record[key].text()});
  }
  const Json* constraint =
      (row.fields.constraint() != nullptr || row.fields.response_format ? row.fields : defaults).constraint();
  if (const std::string text = TextOf(record["text"]);
      !has_failed && constraint != nullptr && constraint->is_object() && Trimmed(text).starts_with('{')) {
    JsonObject answer;
    answer.Read(text, kRecordRules);
    for (const auto& [name, value] : answer.members()) cells.push_back({{Group::kField, name}, TextOf(value)});
  }
  for (const Json& score : record["choice_scores"].Parse()) {
    cells.push_back(
        {{Group::kChoice, fmt::format("p({})", score["text"].get<std::string>())}, DumpJson(score["probability"])});
  }
  return cells;
}

void ForEachLine(RowReader& rows, const std::filesystem::path& records, const JobSettings& settings,
                 const std::function<void(const Cells&)>& take) {
  rows.Rewind();
  std::ifstream file(records, std::ios::binary);
  std::optional<Row> row;
  for (std::string line; std::getline(file, line);) {
    JsonObject record;
    record.Read(line, kRecordRules);
    if (!record.Has("sample") || record["sample"].text() == "0") {
      while ((row = rows.Next()) && !settings.shard.Has(row->number)) continue;
    }
    if (!row || DigestId(row->id) != DigestId(record["id"])) throw ChangedFile(records);
    take(CellsOf(*row, record, settings.defaults));
  }
  if (!file.eof()) throw UnreadableFile(records, LastSystemError());
}

}  // namespace

void WriteResultSheet(RowReader& rows, const std::filesystem::path& records, const JobSettings& settings,
                      char separator, const std::function<void(std::string_view)>& write) {
  constexpr size_t kMostColumns = 16384;  // Excel's.
  std::vector<Column> columns;
  std::map<Column, size_t> places;
  const auto note = [&](const Column& column) {
    if (columns.size() < kMostColumns && places.emplace(column, columns.size()).second) columns.push_back(column);
  };
  for (const char* name : {"answer", "finish_reason", "error"}) note({Group::kResult, name});
  if (const Json* schema = settings.defaults.constraint(); schema != nullptr && schema->contains("properties")) {
    for (const auto& property : (*schema)["properties"].items()) note({Group::kField, property.key()});
  }
  ForEachLine(rows, records, settings, [&](const Cells& cells) {
    for (const auto& [column, text] : cells) note(column);
  });
  if (columns.size() == kMostColumns) {
    throw InputError(
        fmt::format("a sheet would have {} columns or more; the results are in {}", kMostColumns, records.string()));
  }
  std::ranges::sort(columns, {}, [&](const Column& column) { return std::pair(column.group, places.at(column)); });

  const auto write_line = [&](const std::vector<std::string>& texts) {
    std::string line;
    for (const std::string& text : texts) line += Spell(text, separator) + separator;
    line.back() = '\r';
    write(line + '\n');
  };
  std::vector<std::string> header;
  std::set<std::string> taken;
  for (const Column& column : columns) {
    places[column] = header.size();
    std::string& name = header.emplace_back(column.name);
    while (!taken.insert(name).second && column.group != Group::kInput) name.insert(0, "rote_");
  }
  write(kByteOrderMark);  // Without it Excel takes the text for the system's own character set.
  write_line(header);
  ForEachLine(rows, records, settings, [&](const Cells& cells) {
    std::vector<std::string> texts(columns.size());
    for (const auto& [column, text] : cells) texts[places.at(column)] = text;
    write_line(texts);
  });
}

}  // namespace rote
