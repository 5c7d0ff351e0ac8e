#include "engine/request/tool_results.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace rote {
namespace {

using CallPlaces = std::multimap<std::string, size_t>;  // By id. Those with the same id stay in order.

constexpr const char* kNoId = "null";

std::string IdOf(const Json& holder, const char* key) { return holder.contains(key) ? DumpJson(holder[key]) : kNoId; }

std::string CallIdOf(const Json& result) { return IdOf(result, "tool_call_id"); }

CallPlaces PlacesOfCalls(const Json& message) {
  CallPlaces places;
  if (!message.contains("tool_calls")) return places;
  for (const Json& call : message["tool_calls"]) places.emplace(IdOf(call, "id"), places.size());
  return places;
}

// Such a part takes its picture from a list, by its position.
bool HasBareImage(const Json& result) {
  const Json bare = {{"type", "image"}};
  return std::ranges::any_of(result["content"], [&](const Json& part) { return part == bare; });
}

void OrderResults(std::span<Json> results, CallPlaces unanswered, size_t caller) {
  const auto refuse_if = [&](bool is_wrong, std::string_view advice) {
    if (!is_wrong) return;
    throw InputError(
        fmt::format("the tools' results do not line up with the calls of messages[{}]; {}", caller, advice));
  };
  constexpr std::string_view kOneEach = "follow it at once with one result for each call, whose id is the tool_call_id";
  refuse_if(results.size() != unanswered.size(), kOneEach);
  std::vector<Json> ordered(results.size());
  for (size_t index = 0; index < results.size(); ++index) {
    const auto [call, end] = unanswered.equal_range(CallIdOf(results[index]));
    refuse_if(call == end, kOneEach);
    refuse_if(call->second != index && HasBareImage(results[index]),
              "put them in the calls' order, as they have images with no source");
    ordered[call->second] = std::move(results[index]);
    unanswered.erase(call);
  }
  std::ranges::move(ordered, results.begin());
}

}  // namespace

void OrderToolResults(Json& messages) {
  const std::span<Json> all = messages.get_ref<Json::array_t&>();
  std::set<std::string> called;
  for (size_t caller = 0; caller < all.size();) {
    const std::span later = all.subspan(caller + 1);
    const std::span results(later.begin(),
                            std::ranges::find_if(later, [](const Json& any) { return any["role"] != "tool"; }));
    const CallPlaces places = PlacesOfCalls(all[caller]);
    for (const auto& [id, place] : places) called.insert(id);
    bool names_calls = false;
    for (size_t index = 0; index < results.size(); ++index) {
      const std::string id = CallIdOf(results[index]);
      if (id == kNoId || !called.contains(id)) continue;
      names_calls = true;
      if (places.contains(id)) continue;
      throw InputError(
          fmt::format("messages[{}] is a tool's result, which must come right after the message with its call",
                      caller + 1 + index));
    }
    if (names_calls) OrderResults(results, places, caller);
    caller += 1 + results.size();
  }
}

}  // namespace rote
