#include "engine/draft/step_times.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace rote {

void RecentSeconds::Add(double seconds) {
  last_.at(count_++ % last_.size()) = seconds;
  auto sorted = last_;
  const std::span taken = std::span(sorted).first(std::min(count_, sorted.size()));
  std::ranges::sort(taken);
  if (count_ > 1) typical_ = taken[(taken.size() - 1) / 2];
}

void StepTimes::Add(int rows, double seconds) {
  constexpr int kLifetime = 500;  // In steps.
  Entry& entry = by_rows_[rows];
  entry.seconds.Add(seconds);
  entry.last_step = ++steps_;
  std::erase_if(by_rows_, [&](const auto& any) { return any.second.last_step + kLifetime < steps_; });
}

bool StepTimes::Knows(int rows) const {
  const auto entry = by_rows_.find(rows);
  return entry != by_rows_.end() && entry->second.seconds.typical();
}

double StepTimes::Of(double rows) const {
  for (auto entry = std::prev(by_rows_.upper_bound(static_cast<int>(std::lround(rows))));; --entry) {
    if (const std::optional<double> seconds = entry->second.seconds.typical()) {
      return *seconds * (1 + row_share_ * rows) / (1 + row_share_ * entry->first);
    }
  }
}

}  // namespace rote
