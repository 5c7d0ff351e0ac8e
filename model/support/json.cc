#include "model/support/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "model/support/ascii.h"
#include "model/support/file.h"
#include "model/support/json_events.h"

namespace rote {
namespace {

// A sink that makes a value. Adding keys to an object one by one would take quadratic time, as each is searched for.
class Builder {
 public:
  explicit Builder(bool exact_integers) : exact_integers_(exact_integers) {}

  Json TakeResult() { return std::move(open_.front().values.front()); }

  void Open(char /*bracket*/) { open_.emplace_back(); }
  void Key(std::string_view name) { open_.back().keys.emplace_back(name); }
  void String(std::string_view text) { open_.back().values.emplace_back(text); }
  void Literal(std::string_view text) { open_.back().values.push_back(LiteralValue(text)); }

  void Close(char bracket) {
    Container container = std::move(open_.back());
    open_.pop_back();
    open_.back().values.push_back(bracket == ']' ? Json(std::move(container.values)) : ObjectOf(container));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  static Json ObjectOf(Container& container) {
    Json::object_t members;
    members.reserve(container.keys.size());
    MoveMembers(container.keys, container.values,
                [&](std::string&& key, Json&& value) { members.emplace_back(std::move(key), std::move(value)); });
    return members;
  }

  [[nodiscard]] Json LiteralValue(std::string_view text) const {
    if (text == "null") return nullptr;
    if (text == "true" || text == "false") return text == "true";
    if (const auto natural = ParseWhole<uint64_t>(text)) return *natural;
    if (const auto negative = ParseWhole<int64_t>(text)) return *negative;
    if (exact_integers_ && text.find_first_not_of("-0123456789") == std::string_view::npos) {
      throw InputError(fmt::format("the integer {:.40} does not fit in 64 bits; write it as a string", text));
    }
    return std::strtod(std::string(text).c_str(), nullptr);
  }

  bool exact_integers_;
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

// Sorting by hash seldom reads the keys, and stays quick if their hashes collide.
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

Json ParseJson(std::string_view text, const JsonRules& rules) {
  Builder builder(rules.exact_integers);
  JsonEvents(text, rules, builder).Read();
  return builder.TakeResult();
}

JsonSize SizeOf(const Json& value) {
  JsonSize size;
  AddSize(value, size);
  return size;
}

std::string DumpJson(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string AbridgeJson(const Json& value) {
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    return std::isnan(value.get<double>()) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
  }
  constexpr size_t kMaxLength = 100;
  size_t room = 2 * kMaxLength;  // The cut may split a character, so it must lie beyond what is shown.
  const std::string text = StartOf(value, room).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kMaxLength ? text : text.substr(0, kMaxLength) + "...";
}

Json FloatJson(float value) {
  std::array<char, 32> digits = {};
  double shortest = 0;
  std::from_chars(digits.begin(), std::to_chars(digits.begin(), digits.end(), value).ptr, shortest);
  return shortest;
}

Json ParseModelJsonObject(std::string_view text) {
  Json value = ParseJson(text, {.non_finite = true});
  if (!value.is_object()) throw InputError("expected a JSON object");
  return value;
}

Json ReadModelJsonObject(const std::filesystem::path& path, size_t max_bytes) {
  try {
    return ParseModelJsonObject(ReadWholeFile(path, max_bytes));
  } catch (const InputError& error) {
    throw ModelError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

}  // namespace rote
