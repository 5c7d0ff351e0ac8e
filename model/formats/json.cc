#include "model/formats/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "model/formats/file.h"

namespace rote {
namespace {

// The place of the quote that closes the string, or the text's size.
size_t EndOfString(std::string_view text, size_t opening_quote) {
  const size_t first = text.find('"', opening_quote + 1);
  if (first != std::string_view::npos && text[first - 1] != '\\') return first;
  for (size_t at = opening_quote + 1; at < text.size(); ++at) {
    if (text[at] == '"') return at;
    if (text[at] == '\\') ++at;
  }
  return text.size();
}

// Copying and printing a value recurse, and an item of three bytes can take a hundred in memory. This pass bounds both
// before anything is allocated.
void CheckLimits(std::string_view text, size_t max_items) {
  int64_t depth = 0;
  size_t items = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char byte = text[i];
    const bool opens = byte == '[' || byte == '{';
    if (byte == '"') {
      i = EndOfString(text, i);
    } else if (byte == ']' || byte == '}') {
      --depth;
    } else if (opens && ++depth > kMaxJsonDepth) {
      throw InputError(fmt::format("JSON is nested over {} levels deep", kMaxJsonDepth));
    } else if ((opens || byte == ',' || byte == ':') && ++items > max_items) {
      throw InputError(fmt::format("JSON has over {} keys and values", max_items));
    }
  }
}

// For each key, where it first appears. Sorting by hash seldom reads the keys, and stays quick if their hashes collide.
std::vector<size_t> FirstPlaces(std::span<const std::string> keys) {
  std::vector<std::tuple<size_t, std::string_view, size_t>> sorted;  // Hash, key and place.
  sorted.reserve(keys.size());
  for (const std::string& key : keys) sorted.emplace_back(std::hash<std::string>()(key), key, sorted.size());
  std::ranges::sort(sorted);

  std::vector<size_t> first_places(keys.size());
  const auto* first = sorted.data();
  for (const auto& entry : sorted) {
    const auto& [hash, key, place] = entry;
    if (hash != std::get<0>(*first) || key != std::get<1>(*first)) first = &entry;
    first_places[place] = std::get<2>(*first);
  }
  return first_places;
}

// Makes a value from the parser's events. The library's own builder takes quadratic time, as it searches an object for
// each new key.
class Builder final : public Json::json_sax_t {
 public:
  Json TakeResult() { return std::move(open_.front().values.front()); }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool string(std::string& value) override { return Add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }  // JSON text has none.
  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_array() override { return Add(Close().values); }
  bool start_object(size_t /*size*/) override { return Open(); }

  bool key(std::string& name) override {
    open_.back().keys.push_back(name);
    return true;
  }

  // As in Python, a repeated key keeps its first place and its last value.
  bool end_object() override {
    auto [keys, values] = Close();
    const std::vector<size_t> first_places = FirstPlaces(keys);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (first_places[i] != i) values[first_places[i]] = std::move(values[i]);
    }
    Json::object_t members;
    members.reserve(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) {
      if (first_places[i] == i) members.emplace_back(std::move(keys[i]), std::move(values[i]));
    }
    return Add(std::move(members));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find("] ") + 2);
    // The library goes on to quote what it read, which may be long, or not be text.
    constexpr size_t kMaxLength = 300;
    throw InputError(
        fmt::format("not valid JSON: {}", reason.substr(0, std::min(reason.find("; last read"), kMaxLength))));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool Add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool Open() {
    open_.emplace_back();
    return true;
  }

  Container Close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::vector<Container> open_ = std::vector<Container>(1);  // The first receives the whole value.
};

void AddSize(const Json& value, JsonSize& size) {
  ++size.items;
  if (value.is_string()) size.text_bytes += value.get_ref<const std::string&>().size();
  if (!value.is_structured()) return;
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (value.is_object()) {
      ++size.items;
      size.text_bytes += item.key().size();
    }
    AddSize(*item, size);
  }
}

// A copy that ends once it has `room` values and bytes of text, each of which prints as a character or more.
Json StartOf(const Json& value, size_t& room) {
  const auto cut = [&](const std::string& text) {
    std::string start = text.substr(0, room);
    room -= start.size();
    return start;
  };
  if (room > 0) --room;
  if (value.is_string()) return cut(value.get_ref<const std::string&>());
  if (!value.is_structured()) return value;
  Json start(value.type());
  for (auto item = value.begin(); item != value.end() && room > 0; ++item) {
    if (value.is_array()) {
      start.push_back(StartOf(*item, room));
    } else {
      std::string key = cut(item.key());
      // Once cut it may equal an earlier key, whose value operator[] would replace.
      start.get_ref<Json::object_t&>().emplace_back(std::move(key), StartOf(*item, room));
    }
  }
  return start;
}

}  // namespace

Json ParseJson(std::string_view text, size_t max_items) {
  CheckLimits(text, max_items);
  Builder builder;
  Json::sax_parse(text, &builder);
  return builder.TakeResult();
}

JsonSize SizeOf(const Json& value) {
  JsonSize size;
  AddSize(value, size);
  return size;
}

void MakeRoom(Json& object, size_t count) {
  if (object.is_null()) object = Json::object();
  auto& members = object.get_ref<Json::object_t&>();
  Json::object_t roomy;
  roomy.reserve(members.size() + count);
  for (auto& [key, value] : members) roomy.emplace_back(key, std::move(value));
  members.swap(roomy);
}

std::string DumpJson(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string AbridgeJson(const Json& value) {
  constexpr size_t kMaxLength = 100;
  size_t room = 2 * kMaxLength;  // The cut may split a character, so it must lie beyond what is shown.
  const std::string text = StartOf(value, room).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kMaxLength ? text : text.substr(0, kMaxLength) + "...";
}

Json ReadModelJsonObject(const std::filesystem::path& path, size_t max_bytes) {
  try {
    Json value = ParseJson(ReadWholeFile(path, max_bytes));
    if (!value.is_object()) throw InputError("expected a JSON object");
    return value;
  } catch (const InputError& error) {
    throw ModelError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace rote
