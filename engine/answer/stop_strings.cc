#include "engine/answer/stop_strings.h"

#include <algorithm>
#include <cstddef>

namespace rote {

std::string StopStrings::PushHidden(std::string_view token, bool may_stop) {
  const auto spells_it = [&](const std::string& stop) { return stop.find(token) != std::string::npos; };
  return std::ranges::any_of(stops_, spells_it) ? Add(token, /*is_shown=*/false, may_stop) : "";
}

std::string StopStrings::Add(std::string_view text, bool is_shown, bool may_stop) {
  if (stopped_) return {};
  const size_t earlier = held_.size();
  held_ += text;
  is_shown_.resize(held_.size(), is_shown);
  size_t first_stop = std::string::npos;
  for (const std::string& stop : stops_) {
    first_stop = std::min(first_stop, held_.find(stop, earlier - std::min(earlier, stop.size() - 1)));
  }
  if (may_stop && first_stop != std::string::npos) {
    stopped_ = true;
    held_.resize(first_stop);
    return Finish();
  }

  const auto may_start_a_stop = [&](size_t at) {
    const std::string_view tail = std::string_view(held_).substr(at);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  size_t clear = 0;
  while (clear < held_.size() && !may_start_a_stop(clear)) ++clear;
  return Release(clear);
}

std::string StopStrings::Release(size_t bytes) {
  std::string released;
  for (size_t i = 0; i < bytes; ++i) {
    if (is_shown_[i]) released += held_[i];
  }
  held_.erase(0, bytes);
  is_shown_.erase(is_shown_.begin(), is_shown_.begin() + static_cast<std::ptrdiff_t>(bytes));
  return released;
}

}  // namespace rote
