#ifndef ROTE_TOOLS_BUILD_PRECOMPILED_H_
#define ROTE_TOOLS_BUILD_PRECOMPILED_H_

// Sanitised builds compile these headers once rather than for each file, which about halves their time.
// See sanitized.sh.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <ranges>
#include <span>
#include <variant>

// Never called. The templates that it uses are instantiated once too.
inline std::string InstantiateJson(std::string_view text) {
  using Json = nlohmann::ordered_json;
  Json parsed = Json::parse(text);
  parsed["made"] = {{"key", 1}};
  for (const auto& [key, value] : Json(parsed).items()) {
    if (parsed.contains(key) && value.get<double>() > value.get<int64_t>()) parsed.update(parsed.at(key)[0]);
  }
  parsed.push_back(Json::array({text, std::string(text), 0.5, true, size_t{1}, int64_t{1}}));
  parsed.erase("key");
  return parsed == parsed.value("made", Json()) ? parsed.dump() : parsed.get<std::string>();
}

#endif  // ROTE_TOOLS_BUILD_PRECOMPILED_H_
