#ifndef ROTE_TOOLS_BENCH_TIMING_H_
#define ROTE_TOOLS_BENCH_TIMING_H_

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

namespace rote {

inline constexpr int kTimedRounds = 5;

// Runs `work` once to warm up, then kTimedRounds times.
inline double MedianSeconds(const std::function<void()>& work) {
  work();
  std::array<double, kTimedRounds> seconds = {};
  for (double& round : seconds) {
    const auto start = std::chrono::steady_clock::now();
    work();
    round = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return seconds[kTimedRounds / 2];
}

}  // namespace rote

#endif  // ROTE_TOOLS_BENCH_TIMING_H_
