#ifndef ROTE_TOOLS_BENCH_TIMING_H_
#define ROTE_TOOLS_BENCH_TIMING_H_

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

namespace rote {

inline constexpr int kTimedRounds = 5;

inline double Seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Measures once to warm up, then kTimedRounds times.
inline double Median(const std::function<double()>& measure) {
  measure();
  std::array<double, kTimedRounds> rounds = {};
  std::ranges::generate(rounds, measure);
  std::ranges::sort(rounds);
  return rounds[kTimedRounds / 2];
}

inline double MedianSeconds(const std::function<void()>& work) {
  return Median([&] { return Seconds(work); });
}

}  // namespace rote

#endif  // ROTE_TOOLS_BENCH_TIMING_H_
