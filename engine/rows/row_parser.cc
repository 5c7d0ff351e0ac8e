#include "engine/rows/row_parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/request/other_keys.h"
#include "engine/request/settings.h"
#include "model/support/ascii.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

// A record must be read back to resume, and it may hold a row's value two levels lower, in metadata.metadata.
constexpr JsonRules kRowRules = {
    .subject = "the row", .max_items = 1 << 21, .max_depth = kMaxJsonDepth - 2, .non_finite = true};

// A row keeps its first fault, and the rest of it is still read for the record.
void Attempt(Row& row, const auto& step) {
  try {
    step();
  } catch (const InputError& error) {
    if (!row.error) row.error = error;
  }
}

void RefuseNul(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) throw InputError("the row has a NUL byte, so it is not text");
}

bool NamesPicture(const JsonText& value) {
  constexpr size_t kEndBytes = 6;
  constexpr std::array kEnds = {".jpg\"", ".jpeg\"", ".png\"", ".webp\"", ".gif\"", ".bmp\"", ".tif\"", ".tiff\""};
  const std::string_view text = value.text();
  const std::string end = AsciiLowerCase(text.substr(text.size() - std::min(text.size(), kEndBytes)));
  return text.starts_with("\"data:image/") ||
         std::ranges::any_of(kEnds, [&](const char* any) { return end.ends_with(any); });
}

// The name that stands for a value: a list's last item's, and an object's "path", as data sets export their pictures.
JsonText NameIn(const JsonText& value) {
  if (value.is_object()) return JsonObject::Of(value)["path"];
  const std::string_view text = value.text();
  if (!text.ends_with("\"]") && !text.ends_with("}]")) return value;
  const Json last = value.Parse().back();
  return JsonText(last.is_object() ? last.value("path", Json()) : last);
}

// Metadata that the keys cannot join without loss moves down a level.
void JoinMetadata(JsonObject keys, JsonText& metadata) {
  if (keys.members().empty()) return;
  JsonObject joined = JsonObject::Of(metadata);
  std::set<std::string_view> names;
  for (const JsonMember& member : keys.members()) names.insert(member.key);
  const auto collides = [&](const JsonMember& member) { return names.contains(member.key); };
  if (!metadata.is_null() && (!metadata.is_object() || std::ranges::any_of(joined.members(), collides))) {
    joined = {};
    joined.Add("metadata", std::move(metadata));
  }
  joined.AddAll(std::move(keys));
  metadata = joined.Joined();
}

void MoveKey(std::string_view key, JsonObject& from, JsonObject& to) {
  if (from.Has(key)) to.Add(std::string(key), from.Take(key));
}

void DropIdAndMetadata(JsonObject& object) {
  std::erase_if(object.members(), [](const JsonMember& any) { return any.key == "id" || any.key == "metadata"; });
}

void NoteOtherKeys(const JsonObject& object, Row& row) {
  for (const JsonMember& member : object.members()) row.other_keys.push_back(member.key);
}

// Each cell under its column's name, with a number where that is missing or taken.
JsonObject CellsByName(const std::vector<std::string>& header, const std::vector<std::string>& cells) {
  JsonObject object;
  std::set<std::string> taken = {""};
  for (size_t i = 0; i < cells.size(); ++i) {
    std::string name = i < header.size() ? header[i] : "";
    if (name.empty() && cells[i].empty()) continue;
    while (!taken.insert(name).second) name += fmt::format("{}column {}", name.empty() ? "" : ", ", i + 1);
    object.Add(name, Json(cells[i]));
  }
  return object;
}

}  // namespace

void RowParser::ReadJson(const std::string& text, Row& row) const {
  JsonObject object;
  const bool is_utf8 = IsUtf8(text);
  if (!is_utf8) row.error = NotUtf8("the row", row.line);
  Attempt(row, [&] { RefuseNul(text); });
  // JsonText replaces the stray bytes, so that the id can still be read.
  const std::string repaired = is_utf8 ? "" : JsonText(text).Unquoted();
  Attempt(row, [&] { object.Read(is_utf8 ? text : repaired, kRowRules, kMaxColumns); });
  row.is_unreadable = row.error.has_value();
  row.text_bytes = text.size();
  if (options_.keeps_columns) row.columns = object.members();

  const bool has_prompt = object.Has("prompt") || object.Has("messages") || object.Has("prompt_token_ids");
  if (!makes_prompts() && !has_prompt && object.Has("custom_id")) row.endpoint = Endpoint::kChat;
  if (const JsonText& id = object[row.endpoint ? "custom_id" : "id"]; row.endpoint || !id.is_null()) row.id = id;
  row.metadata = object["metadata"];
  if (row.is_unreadable) return;

  TakeCommandKeys(object, row);
  if (makes_prompts()) {
    ReadDataRow(object, row);
  } else {
    DropIdAndMetadata(object);
    row.endpoint ? ReadOpenAiRow(object, row) : ReadRequestRow(object, row);
  }
  JoinMetadata(std::move(object), row.metadata);
}

void RowParser::TakeCommandKeys(JsonObject& object, Row& row) const {
  for (const std::string& key : options_.command_keys) MoveKey(key, object, row.command_keys);
}

// This and the next two leave in `object` what is to join the metadata.
void RowParser::ReadOpenAiRow(JsonObject& object, Row& row) const {
  object.Take("custom_id");
  const JsonText url = object.Take("url");
  const JsonText method = object.Take("method");
  const JsonText body_text = object.Take("body");
  Attempt(row, [&] {
    row.endpoint = EndpointOf(url);
    if (!method.is_null() && method.Unquoted() != "POST") {
      throw InputError(fmt::format("method is {}; expected POST", method.Abridged()));
    }
    if (!body_text.is_object()) throw InputError(fmt::format("body is {}; expected an object", body_text.Abridged()));
    JsonObject body;
    body.Read(body_text.text(), {.subject = "the body", .non_finite = true}, kMaxColumns);
    for (const auto& [key, value] : body.members()) {
      const bool is_second_metadata = key == "metadata" && !row.metadata.is_null() && !value.is_null();
      if (!object.Has(key) && !is_second_metadata) continue;
      throw InputError(fmt::format("{} is in both the row and its body; remove one", AbridgeJson(key)));
    }
    if (row.metadata.is_null()) row.metadata = body.Take("metadata");
    TakeCommandKeys(body, row);
    TakeSettings(object, row.fields);
    std::vector<Json> prompts;
    if (row.endpoint == Endpoint::kCompletions) prompts = TakeCompletionPrompts(body);
    TakeOpenAiSettings(body, *row.endpoint, row.fields);
    if (prompts.size() > 1) throw InputError("the body has several prompts; give each its own row");
    if (!prompts.empty()) SetCompletionPrompt(std::move(prompts.front()), row.fields);
    object.AddAll(std::move(body));
    row.model = object.Take("model");
  });
  NoteOtherKeys(object, row);
}

void RowParser::ReadRequestRow(JsonObject& object, Row& row) const {
  NoteStrayPicture(object, image_column_, /*has_settings=*/true, row);
  JsonObject data;
  MoveKey(image_column_.empty() ? kDefaultImageColumn : image_column_, object, data);
  if (!image_column_.empty() && !IsMissing(data[image_column_])) row.pictures.cell = data[image_column_];
  Attempt(row, [&] { TakeSettings(object, row.fields); });
  NoteOtherKeys(object, row);
  object.AddAll(std::move(data));
}

void RowParser::ReadDataRow(JsonObject& object, Row& row) const {
  NoteStrayPicture(object, image_column_, options_.keys == RowOptions::Keys::kSettings, row);
  if (!image_column_.empty() && !IsMissing(object[image_column_])) row.pictures.cell = object[image_column_];
  row.pictures.may_be_data = !options_.image_column;
  Attempt(row, [&] {
    row.fields.prompt = template_.Fill([&](const std::string& name) {
      if (IsMissing(object[name])) throw InputError(fmt::format("the row has no {} for its prompt", AbridgeJson(name)));
      return object[name].Unquoted();
    });
    row.text_bytes = std::max(row.text_bytes, row.fields.prompt->size());
  });
  DropIdAndMetadata(object);

  // What made the prompt is data, whatever its name. So is a prompt that is replaced.
  JsonObject data;
  for (const std::string& name : template_.names()) MoveKey(name, object, data);
  for (const std::string& name : {std::string("prompt"), image_column_, std::string(kDefaultImageColumn)}) {
    MoveKey(name, object, data);
  }
  if (options_.keys == RowOptions::Keys::kSettings) Attempt(row, [&] { TakeSettings(object, row.fields); });
  if (options_.keys != RowOptions::Keys::kData) NoteOtherKeys(object, row);
  for (const auto& [key, value] : object.members()) {
    const bool is_unsaid = options_.keys == RowOptions::Keys::kUnsaid && !value.is_null();
    if (!is_unsaid || (FindSetting(key) == nullptr && !FaultAsOtherKey(key))) continue;
    throw InputError(fmt::format(
        "the key {} could be data or a setting; add --row-keys data or --row-keys settings to say which the keys are",
        AbridgeJson(key)));
  }
  data.AddAll(std::move(object));
  object = std::move(data);
}

void RowParser::NoteStrayPicture(const JsonObject& object, std::string_view image_key, bool has_settings,
                                 Row& row) const {
  if (options_.image_column == "") return;
  for (const auto& [key, value] : object.members()) {
    if (key == image_key || key == "metadata" || (has_settings && FindSetting(key) != nullptr)) continue;
    if (JsonText name = NameIn(value); NamesPicture(name)) {
      row.pictures.stray = {key, std::move(name)};
      return;
    }
  }
}

void RowParser::ReadCells(const Sheet& sheet, const SheetRow& cells, Row& row) const {
  const auto cell = [&](std::string_view name) {
    const std::optional<size_t> column = name.empty() ? std::nullopt : sheet.FindColumn(name);
    return column ? std::string_view(cells.cells[*column]) : "";
  };
  if (const std::string_view id = Trimmed(cell("id")); !id.empty()) row.id = JsonText(id);
  for (size_t i = 0; options_.keeps_columns && i < cells.cells.size(); ++i) {
    const bool has_name = i < sheet.header().size();
    if (has_name || !cells.cells[i].empty()) {
      row.columns.push_back({has_name ? sheet.header()[i] : "", JsonText(cells.cells[i])});
    }
  }
  const JsonObject by_name = CellsByName(sheet.header(), cells.cells);
  row.metadata = by_name.Joined();
  if (const std::string_view image = Trimmed(cell(image_column_)); !image.empty()) row.pictures.cell = JsonText(image);
  row.pictures.may_be_data = !options_.image_column;
  const std::optional<size_t> image_column = image_column_.empty() ? std::nullopt : sheet.FindColumn(image_column_);
  NoteStrayPicture(by_name, image_column ? sheet.header()[*image_column] : "", /*has_settings=*/false, row);

  Attempt(row, [&] {
    if (!cells.fault.empty()) throw InputError(cells.fault);
    for (const std::string& text : cells.cells) RefuseNul(text);
    const std::vector<std::string>& names = template_.names();
    if (!names.empty() &&
        std::ranges::all_of(names, [&](const std::string& name) { return Trimmed(cell(name)).empty(); })) {
      throw InputError(fmt::format("the prompt is empty: there is nothing in the column {}", AbridgeJson(names[0])));
    }
    row.fields.prompt = template_.Fill([&](const std::string& name) { return std::string(cell(name)); });
    row.text_bytes = row.fields.prompt->size();
  });
  row.is_unreadable = row.error.has_value();
  row.text_bytes = std::max(row.text_bytes, row.metadata.text().size());
}

void RowParser::ReadLine(const std::string& text, Row& row) const {
  const JsonText trimmed(Trimmed(text));
  if (options_.keeps_columns) row.columns.push_back({"text", JsonText(text)});
  if (options_.names_image_column()) {
    row.pictures.cell = trimmed;
    row.metadata = JsonText(Json::object({{image_column_, Trimmed(text)}}));
  } else if (!options_.image_column && NamesPicture(trimmed)) {
    row.pictures.stray = {"text", trimmed};
  }
  Attempt(row, [&] {
    RefuseNul(text);
    row.fields.prompt = template_.Fill([&](const std::string& /*name*/) { return text; });
    row.text_bytes = row.fields.prompt->size();
  });
}

}  // namespace rote
