#include "engine/rows/row_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>
#include <tuple>

#include "engine/request/message_images.h"
#include "model/support/ascii.h"

namespace rote {

void RowSurvey::Add(const Row& row) {
  ++rows;
  has_image_cells |= !row.pictures.cell.is_null();
  has_other_images |= HasImages(row.fields);
  may_mask_tokens |= row.fields.may_mask_tokens();
  has_openai_rows |= row.endpoint.has_value();
  sets_sampling |= row.fields.asks_to_sample() || row.fields.samples || row.fields.continuation;
}

RowReader::RowReader(const std::string& path, const RowOptions& options)
    : stream_(path, options.encoding), format_(FormatOf(path)), parser_(options) {
  CheckOptions();
  if (stream_.can_rewind()) Survey();
}

RowReader::Format RowReader::FormatOf(const std::string& path) {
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
  stream_.Peek();  // It knows some that are no text.
  throw InputError(
      fmt::format("cannot tell the format of {}; its name must end in .jsonl, .json, .csv, .tsv or .txt", path));
}

void RowReader::CheckOptions() const {
  const RowOptions& options = parser_.options();
  const bool is_json = format_ == Format::kJsonLines || format_ == Format::kJson;
  if (!is_json && options.keys == RowOptions::Keys::kSettings) {
    throw InputError(fmt::format("--row-keys settings is for JSON rows; the columns of {} are data", stream_.name()));
  }
  if (is_json && options.keys == RowOptions::Keys::kData && !parser_.makes_prompts()) {
    throw InputError("--row-keys data needs --column or --prompt-template to say which keys make the prompt");
  }
  if (format_ != Format::kText) return;
  std::vector<std::string> names = parser_.prompt_template().names();
  if (options.names_image_column()) names.push_back(parser_.image_column());
  for (const std::string& name : names) {
    if (name == "text" || name == "prompt") continue;
    throw InputError(
        fmt::format("{} is plain text, so it has no column \"{}\"; its line is {{text}}", stream_.name(), name));
  }
}

void RowReader::Survey() {
  const std::string& name = stream_.name();
  Rewind();
  if (sheet_) {
    if (sheet_->has_title()) {
      warnings_.push_back(fmt::format("{}: skipping the text above the header on line {}", name, stream_.line()));
    }
    std::ignore = sheet_->FindColumn("id");  // Throws if there are two.
  }
  RowSurvey survey;
  while (const std::optional<Row> row = Next()) survey.Add(*row);
  if (survey.rows == 0) warnings_.push_back(fmt::format("{} has no rows", name));
  if (sheet_ && !sheet_->repeated_headers().empty()) {
    constexpr size_t kMostShown = 10;
    const std::span lines = sheet_->repeated_headers();
    warnings_.push_back(fmt::format("{}: skipping what repeats the header, on line {}{}", name,
                                    fmt::join(lines.first(std::min(lines.size(), kMostShown)), ", "),
                                    lines.size() > kMostShown ? " and others" : ""));
  }
  if (survey.rows > 0 && !survey.has_image_cells) {
    if (parser_.options().names_image_column()) {
      throw InputError(fmt::format("no row of {} has anything under \"{}\", which --image-column names", name,
                                   parser_.image_column()));
    }
    if (parser_.prompt_template().names().empty() && !survey.has_other_images) {
      throw InputError(fmt::format("{}; if the rows name images, add --image-column", kConstantTemplateFault));
    }
  }
  survey.rows = std::min(survey.rows, parser_.options().limit);
  survey_ = survey;
  Rewind();
}

void RowReader::Rewind() {
  stream_.Rewind();
  rows_ = 0;
  in_array_ = false;
  if (format_ != Format::kCsv && format_ != Format::kTsv) return;
  std::vector<std::string> needed = parser_.prompt_template().names();
  std::string advice = "add one, or name yours with --column or --prompt-template";
  if (needed.empty()) {
    needed = {parser_.image_column()};
    advice = fmt::format("{} without images, whose column --image-column names", kConstantTemplateFault);
  }
  sheet_.emplace(stream_, format_ == Format::kCsv ? ',' : '\t', needed, advice);
}

std::optional<Row> RowReader::Next() {
  if (rows_ == parser_.options().limit && (survey_ || !stream_.can_rewind())) return std::nullopt;
  Row row{.number = rows_ + 1, .id = JsonText::Verbatim(std::to_string(rows_ + 1))};
  if (sheet_) {
    const std::optional<SheetRow> cells = sheet_->Next();
    if (!cells) return std::nullopt;
    row.line = cells->line;
    parser_.ReadCells(*sheet_, *cells, row);
  } else {
    const std::optional<std::string> text = format_ == Format::kJson ? NextJsonValue(row.line) : NextLine(row.line);
    if (!text) return std::nullopt;
    try {
      format_ == Format::kText ? parser_.ReadLine(*text, row) : parser_.ReadJson(*text, row);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}, line {}: {}", stream_.name(), row.line, error.what()));
    }
  }
  ++rows_;
  return row;
}

std::optional<std::string> RowReader::NextLine(int64_t& line) {
  std::optional<std::string> text;
  do {
    // JSON is Unicode by its standard, so other bytes there are faults of their rows.
    text = format_ == Format::kText ? stream_.ReadUtf8Line() : stream_.ReadLine();
  } while (text && Trimmed(*text).empty());
  line = stream_.line();
  if (text && format_ == Format::kJsonLines && rows_ == 0 && Trimmed(*text) == "[") {
    throw InputError(
        fmt::format("{} is a JSON array, not JSON Lines; save it with a name that ends in .json", stream_.name()));
  }
  return text;
}

// The next element of the array, or the next object of a file that has no array.
std::optional<std::string> RowReader::NextJsonValue(int64_t& line) {
  const auto broken = [&](std::string_view fault) {
    return InputError(
        fmt::format("{} is not a JSON array of requests: line {}: {}", stream_.name(), stream_.next_line(), fault));
  };
  for (std::string_view rest; !(rest = stream_.Peek()).empty(); stream_.Take(1)) {
    if (rest[0] == (in_array_ ? ']' : '[')) {
      in_array_ = !in_array_;
    } else if (std::string_view(" \t\r\n,").find(rest[0]) == std::string_view::npos) {
      break;
    }
  }
  if (stream_.Peek().empty()) {
    if (in_array_) throw broken("the file ends before the array does");
    return std::nullopt;
  }
  if (!in_array_ && !stream_.Peek().starts_with('{')) throw broken("there is other text");

  line = stream_.next_line();
  std::string text;
  const auto take = [&](size_t bytes) {
    text += stream_.Peek().substr(0, bytes);
    stream_.Take(bytes);
    stream_.CheckRowSize(text.size(), line);
    ReserveIfLong(text);
  };
  const std::optional<std::string> fault = SkipJsonValue([&] { return stream_.Peek(); }, take);
  if (!fault) return text;
  throw broken(stream_.Peek().empty() ? fmt::format("the file ends inside what starts on line {}", line) : *fault);
}

}  // namespace rote
