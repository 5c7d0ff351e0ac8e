#include "engine/request/tool_results.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace rote {
namespace {

using CallPlaces = std::unordered_map<std::string, size_t>;  // By id, as JSON.

// Empty unless there are several calls, and their ids tell them apart.
CallPlaces PlacesOfCalls(const Json& message) {
  if (!message.contains("tool_calls") || message["tool_calls"].size() < 2) return {};
  CallPlaces places;
  for (const Json& call : message["tool_calls"]) {
    if (!call.contains("id") || !places.emplace(DumpJson(call["id"]), places.size()).second) return {};
  }
  return places;
}

std::string IdOf(const Json& result) { return DumpJson(result.value("tool_call_id", Json())); }

bool AreInOrder(std::span<const Json> results, const CallPlaces& places) {
  for (size_t index = 0; index < results.size(); ++index) {
    const auto place = places.find(IdOf(results[index]));
    if (place != places.end() && place->second != index) return false;
  }
  return true;
}

// Such a part takes its picture from a list, by its position.
bool HasBareImage(const Json& result) {
  const Json bare = {{"type", "image"}};
  return std::ranges::any_of(result["content"], [&](const Json& part) { return part == bare; });
}

void OrderResults(std::span<Json> results, const CallPlaces& places, size_t caller) {
  const auto refuse = [&](std::string_view advice) {
    throw InputError(
        fmt::format("the tools' results do not line up with the calls of messages[{}]; {}", caller, advice));
  };
  std::vector<Json> ordered(results.size());
  for (Json& result : results) {
    const auto place = places.find(IdOf(result));
    if (place == places.end() || place->second >= ordered.size() || !ordered[place->second].is_null()) {
      refuse("give each call one result, with its id as tool_call_id");
    }
    if (HasBareImage(result)) refuse("put them in the calls' order, as they have images with no source");
    ordered[place->second] = std::move(result);
  }
  std::ranges::move(ordered, results.begin());
}

}  // namespace

void OrderToolResults(Json& messages) {
  const std::span<Json> all = messages.get_ref<Json::array_t&>();
  for (size_t caller = 0; caller < all.size(); ++caller) {
    const CallPlaces places = PlacesOfCalls(all[caller]);
    if (places.empty()) continue;
    const std::span later = all.subspan(caller + 1);
    const std::span results(later.begin(),
                            std::ranges::find_if(later, [](const Json& any) { return any["role"] != "tool"; }));
    if (!AreInOrder(results, places)) OrderResults(results, places, caller);
  }
}

}  // namespace rote
