#include "engine/batch/row_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>
#include <utility>

#include "engine/batch/json_row.h"
#include "model/formats/ascii.h"
#include "model/tokenizer/unicode.h"

namespace rote {
namespace {

void CheckText(std::string_view text) {
  CheckUtf8(text, "the row");
  if (text.find('\0') != std::string_view::npos) throw InputError("the row has a NUL byte, so it is not text");
}

// With U+FFFD for bytes that are not UTF-8, as a record will show it.
std::string AsRecorded(const std::string& text) {
  return IsUtf8(text) ? text : ParseJson(DumpJson(text)).get<std::string>();
}

// Each cell under its column's name, with a number where that is missing or taken.
Json CellsByName(const std::vector<std::string>& header, const std::vector<std::string>& cells) {
  Json::object_t members;
  members.reserve(cells.size());
  std::set<std::string> taken = {""};
  for (size_t i = 0; i < cells.size(); ++i) {
    std::string name = i < header.size() ? AsRecorded(header[i]) : "";
    if (name.empty() && cells[i].empty()) continue;
    while (!taken.insert(name).second) name += fmt::format("{}column {}", name.empty() ? "" : ", ", i + 1);
    members.emplace_back(name, AsRecorded(cells[i]));  // operator[] would search all the others.
  }
  return members;
}

// Some or all of the line's bytes, up to the one that closes the outermost string or bracket.
std::string_view GetInside(TextStream& stream, JsonNesting& nesting) {
  return stream.GetWhile([&](char byte) {
    if (!nesting.inside()) return false;
    nesting.Step(byte);
    return true;
  });
}

}  // namespace

size_t Row::bytes() const {
  constexpr size_t kBytesPerItem = 64;
  const JsonSize size = SizeOf(request);
  return size.text_bytes + (size.items * kBytesPerItem);
}

RowReader::RowReader(const std::string& path, const RowOptions& options) : stream_(path), format_(FormatOf(path)) {
  ParseTemplate(options);
  if (!stream_.can_rewind()) return;
  // JSON is Unicode by its standard, so other bytes there are faults of their rows.
  if (!is_json() && stream_.DetectWindows1252()) {
    warnings_.push_back(fmt::format("{} is not UTF-8; reading it as Windows-1252", path));
  }
  Rewind();
  if (sheet_) {
    if (sheet_->has_title()) {
      warnings_.push_back(fmt::format("{}: skipping the text above the header on line {}", path, stream_.line()));
    }
    for (const char* name : {"id", "image"}) std::ignore = sheet_->FindColumn(name);  // Throws if there are two.
  }
  while (Skim()) {
  }
  if (rows_ == 0) warnings_.push_back(fmt::format("{} has no rows", path));
  Rewind();
}

RowReader::Format RowReader::FormatOf(const std::string& path) const {
  const std::string extension = AsciiLowerCase(std::filesystem::path(path).extension().string());
  if (extension == ".jsonl" || extension == ".ndjson" || path == "-") return Format::kJsonLines;
  if (!stream_.can_rewind()) {
    if (extension.empty()) return Format::kJsonLines;
    throw InputError(fmt::format("{} is a pipe, which can carry only JSON Lines; save it to a file first", path));
  }
  if (extension == ".json") return Format::kJson;
  if (extension == ".csv") return Format::kCsv;
  if (extension == ".tsv" || extension == ".tab") return Format::kTsv;
  if (extension == ".txt") return Format::kText;
  throw InputError(
      fmt::format("cannot tell the format of {}; its name must end in .jsonl, .json, .csv, .tsv or .txt", path));
}

void RowReader::ParseTemplate(const RowOptions& options) {
  const std::string& text = options.prompt_template;
  if (!text.empty() && !options.column.empty()) throw InputError("give only one of --column and --prompt-template");
  CheckUtf8(text, "--prompt-template");
  literals_ = {""};
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_brace = text[i] == '{' || text[i] == '}';
    if (!is_brace || text[i + 1] == text[i]) {
      literals_.back() += text[is_brace ? ++i : i];
      continue;
    }
    const size_t end = text.find_first_of("{}", i + 1);
    if (text[i] == '}' || end == std::string::npos || text[end] == '{' || end == i + 1) {
      throw InputError(fmt::format(
          "--prompt-template has a stray {} at byte {}; write {{name}} for a column, and {{{{ or }}}} for a brace",
          text[i], i));
    }
    names_.emplace_back(Trimmed(std::string_view(text).substr(i + 1, end - i - 1)));
    literals_.emplace_back();
    i = end;
  }
  if (names_.empty() && !text.empty()) {
    throw InputError("--prompt-template has no {name}, so all prompts would be the same");
  }
  if (text.empty() && !(is_json() && options.column.empty())) {
    names_ = {options.column.empty() ? "prompt" : options.column};
    literals_.emplace_back();
  }
  for (const std::string& name : names_) {
    if (format_ != Format::kText || name == "text" || name == "prompt") continue;
    throw InputError(
        fmt::format("{} is plain text, so it has no column \"{}\"; its line is {{text}}", stream_.name(), name));
  }
}

void RowReader::Rewind() {
  stream_.Rewind();
  rows_ = 0;
  in_array_ = false;
  if (format_ == Format::kCsv || format_ == Format::kTsv) {
    sheet_.emplace(stream_, format_ == Format::kCsv ? ',' : '\t', names_);
  }
}

std::optional<Row> RowReader::Next() {
  Row row{.number = rows_ + 1};
  std::optional<SheetRow> cells;
  std::optional<std::string> text;
  if (sheet_) {
    cells = sheet_->Next();
  } else {
    text = format_ == Format::kJson ? NextJsonValue(row.line) : NextLine(row.line);
  }
  try {
    if (sheet_ && cells) {
      row.line = cells->line;
      ReadSheetRow(*sheet_, *cells, row.request);
    } else if (!text) {
      return std::nullopt;
    } else if (format_ == Format::kText) {
      CheckText(*text);
      row.request["prompt"] = FillTemplate([&](const std::string& /*name*/) { return *text; });
    } else {
      ReadJsonRow(*text, row.request);
    }
  } catch (const InputError& error) {
    row.error = error;
  }
  ++rows_;
  return row;
}

std::optional<RowSketch> RowReader::Skim() {
  RowSketch sketch;
  if (sheet_) {
    const std::optional<SheetRow> row = sheet_->Next();
    if (!row) return std::nullopt;
    for (const std::string& cell : row->cells) sketch.bytes += cell.size();
    sketch.has_image_column = sheet_->FindColumn("image").has_value();
  } else {
    int64_t line = 0;
    std::optional<std::string> text = format_ == Format::kJson ? NextJsonValue(line) : NextLine(line);
    if (!text) return std::nullopt;
    sketch.bytes = text->size();
    if (is_json()) sketch.json = *std::move(text);
  }
  for (const std::string& literal : literals_) sketch.bytes += literal.size();
  ++rows_;
  return sketch;
}

std::optional<std::string> RowReader::NextLine(int64_t& line) {
  std::optional<std::string> text = stream_.ReadLine();
  while (text && Trimmed(*text).empty()) text = stream_.ReadLine();
  line = stream_.line();
  if (text && format_ == Format::kJsonLines && line == 1 && Trimmed(*text) == "[") {
    throw InputError(
        fmt::format("{} is a JSON array, not JSON Lines; save it with a name that ends in .json", stream_.name()));
  }
  return text;
}

// Cuts out the next element of the array, or the next object of a file that has no array, by brackets and quotes alone.
std::optional<std::string> RowReader::NextJsonValue(int64_t& line) {
  const auto broken = [&](std::string_view fault, int64_t on_line) {
    return InputError(fmt::format("{} is not a JSON array of requests: {} on line {}", stream_.name(), fault, on_line));
  };
  int byte = stream_.Get();
  for (;; byte = stream_.Get()) {
    if (byte == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
    } else if (byte != ' ' && byte != '\t' && byte != '\r' && byte != '\n' && byte != ',') {
      break;
    }
  }
  if (byte == EOF && !in_array_) return std::nullopt;
  line = stream_.line();
  if (!in_array_ && byte != '{') throw broken("there is other text", line);

  std::string text;
  for (JsonNesting nesting; byte != EOF; byte = stream_.Get()) {
    if (nesting.in_string && byte == '\n') throw broken("a string is not closed", stream_.line());
    if (!nesting.inside() && (byte == ',' || byte == ']')) {
      in_array_ = byte == ',';
      return text;
    }
    text += static_cast<char>(byte);
    nesting.Step(text.back());
    text += GetInside(stream_, nesting);
    stream_.CheckRowSize(text.size(), line);
    ReserveIfLong(text);
    if (nesting.depth < 0) throw broken("there is a stray }", stream_.line());
    if (!nesting.inside() && (text.back() == '}' || text.back() == ']')) return text;
  }
  throw broken("the file ends inside what starts", line);
}

void RowReader::ReadJsonRow(const std::string& text, Json& request) const {
  try {
    CheckText(text);
    request = ParseJsonRow(text);
  } catch (const InputError&) {
    request = SalvageIdentity(text);
    throw;
  }
  if (names_.empty()) return;
  std::string prompt = FillTemplate([&](const std::string& name) {
    const auto value = request.find(name);
    if (value == request.end() || value->is_null()) {
      throw InputError(fmt::format("the row has no {} for its prompt", AbridgeJson(name)));
    }
    return value->is_string() ? value->get<std::string>() : DumpJson(*value);
  });
  // What went into the prompt is data, even if its name is like a setting's. So is a prompt that is replaced.
  std::vector<std::string> data_keys = names_;
  data_keys.emplace_back("prompt");
  MakeRoom(request, 2);
  for (const std::string& key : data_keys) {
    const auto metadata = request.find("metadata");
    const bool has_room =
        metadata == request.end() || metadata->is_null() || (metadata->is_object() && !metadata->contains(key));
    if (key == "id" || key == "metadata" || !request.contains(key) || !has_room) continue;
    Json value = std::move(request[key]);
    request.erase(key);
    request["metadata"][key] = std::move(value);
  }
  request["prompt"] = std::move(prompt);
}

void RowReader::ReadSheetRow(const Sheet& sheet, const SheetRow& row, Json& request) const {
  const auto cell = [&](std::string_view name) {
    const std::optional<size_t> column = sheet.FindColumn(name);
    return column ? std::string_view(row.cells[*column]) : "";
  };
  MakeRoom(request, 4);
  if (const std::string_view id = Trimmed(cell("id")); !id.empty()) request["id"] = AsRecorded(std::string(id));
  request["metadata"] = CellsByName(sheet.header(), row.cells);
  if (!row.fault.empty()) throw InputError(row.fault);
  for (const std::string& text : row.cells) CheckText(text);

  if (std::ranges::all_of(names_, [&](const std::string& name) { return Trimmed(cell(name)).empty(); })) {
    throw InputError(fmt::format("the prompt is empty: there is nothing in the column {}", AbridgeJson(names_[0])));
  }
  request["prompt"] = FillTemplate([&](const std::string& name) { return std::string(cell(name)); });
  if (const std::string_view image = Trimmed(cell("image")); !image.empty()) request["images"] = Json::array({image});
}

std::string RowReader::FillTemplate(const std::function<std::string(const std::string& name)>& value_of) const {
  std::string prompt = literals_[0];
  for (size_t i = 0; i < names_.size(); ++i) {
    prompt = std::move(prompt) + value_of(names_[i]) + literals_[i + 1];
    if (prompt.size() > kMaxRowBytes) throw InputError(fmt::format("the prompt is over {}", FormatBytes(kMaxRowBytes)));
  }
  return prompt;
}

}  // namespace rote
