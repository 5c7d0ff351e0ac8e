#include "engine/stop_strings.h"

#include <algorithm>

namespace rote {

std::string StopStrings::Push(std::string_view text) {
  if (stopped_) return {};
  held_ += text;
  size_t first_stop = std::string::npos;
  for (const std::string& stop : stops_) first_stop = std::min(first_stop, held_.find(stop));
  if (first_stop != std::string::npos) {
    stopped_ = true;
    return std::exchange(held_, {}).substr(0, first_stop);
  }

  const auto may_start_a_stop = [&](size_t at) {
    const std::string_view tail = std::string_view(held_).substr(at);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  size_t clear = 0;
  while (clear < held_.size() && !may_start_a_stop(clear)) ++clear;
  std::string released = held_.substr(0, clear);
  held_.erase(0, clear);
  return released;
}

}  // namespace rote
