#ifndef ROTE_MODEL_WEIGHTS_SHARES_H_
#define ROTE_MODEL_WEIGHTS_SHARES_H_

#include <algorithm>
#include <cstdint>
#include <future>
#include <thread>
#include <vector>

#include "kernels/tensor.h"

namespace rote {

inline int LoadingThreads() { return static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 1U, 16U)); }

// Calls body(first, end) for shares of a matrix's rows, on as many of `threads` threads as it is worth.
template <typename Body>
void ShareRows(int rows, int cols, int threads, const Body& body) {
  constexpr int64_t kMinThreadElements = 1 << 16;
  const int64_t shares = std::clamp<int64_t>(CeilDiv(int64_t{rows} * cols, kMinThreadElements), 1, threads);
  const auto take = [&](int64_t share) {
    body(static_cast<int>(rows * share / shares), static_cast<int>(rows * (share + 1) / shares));
  };
  std::vector<std::future<void>> others;
  others.reserve(shares);
  for (int64_t share = 1; share < shares; ++share) others.push_back(std::async(std::launch::async, take, share));
  take(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_SHARES_H_
