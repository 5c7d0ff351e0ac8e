#ifndef ROTE_ENGINE_REQUEST_FIELD_JSON_H_
#define ROTE_ENGINE_REQUEST_FIELD_JSON_H_

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/request/fields.h"
#include "engine/request/settings.h"

// Each type of RequestFields from JSON that its setting has accepted, and back.
namespace rote {

// Reads YYYY-MM-DD or "today".
inline std::optional<std::chrono::year_month_day> ParseDate(const std::string& text) {
  std::tm parts = {};
  if (text == "today") {
    const std::time_t now = std::time(nullptr);
    localtime_r(&now, &parts);
  } else if (text.size() != std::string_view("YYYY-MM-DD").size() ||
             strptime(text.c_str(), "%Y-%m-%d", &parts) != text.c_str() + text.size()) {
    return std::nullopt;
  }
  const auto date = std::chrono::year(parts.tm_year + 1900) / (parts.tm_mon + 1) / parts.tm_mday;
  return date.ok() ? std::optional(date) : std::nullopt;
}

template <typename T>
void Load(Json& value, std::optional<T>& field) {
  field = value.get<T>();
}
inline void Load(Json& value, SharedJson& field) { field = std::make_shared<const Json>(std::move(value)); }
inline void Load(Json& value, std::optional<std::chrono::year_month_day>& field) { field = ParseDate(value); }
inline void Load(Json& value, std::optional<Switch>& field) { field = Switch{value == true || value == "on"}; }
inline void Load(Json& value, std::optional<Seed>& field) {
  field = value.is_string() ? Seed{.is_random = true} : Seed{.value = value.get<uint64_t>()};
}
inline void Load(Json& value, std::optional<std::vector<std::string>>& field) {
  field.emplace();
  for (Json& text : value) field->push_back(std::move(text.get_ref<std::string&>()));  // A lone value iterates once.
}
inline void Load(Json& value, std::optional<std::vector<TokenBias>>& field) {
  field.emplace();
  for (const auto& [token, bias] : value.items()) field->push_back({std::stoi(token), bias.get<float>()});
}

template <typename T>
Json Save(const T& value) {
  return value;
}
inline Json Save(float value) { return FloatJson(value); }
inline Json Save(Switch setting) { return setting.is_on ? "on" : "off"; }
inline Json Save(Seed seed) { return seed.is_random ? Json("random") : Json(seed.value); }
inline Json Save(std::chrono::year_month_day date) {
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                     static_cast<unsigned>(date.day()));
}
inline Json Save(const std::vector<TokenBias>& biases) {
  Json::object_t members;
  for (const auto [token, bias] : biases) members.emplace_back(std::to_string(token), FloatJson(bias));
  return members;
}

template <auto kMember>
inline constexpr FieldAccess kField = {
    .load = [](Json value, RequestFields& fields) { Load(value, fields.*kMember); },
    .save = [](const RequestFields& fields) { return fields.*kMember ? Save(*(fields.*kMember)) : Json(); },
    .inherit =
        [](RequestFields& defaults, RequestFields& fields) {
          if (!(fields.*kMember)) fields.*kMember = std::move(defaults.*kMember);
        },
};

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_FIELD_JSON_H_
