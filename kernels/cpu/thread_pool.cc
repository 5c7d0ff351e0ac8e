#include "kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>
#include <string>
#include <system_error>

#include "kernels/error.h"

namespace rote::cpu {
namespace {

// Returns the first value for which `is_ready` holds. It sleeps rather than yields: on a shared core a yield gives away
// a whole time slice, while a thread that wakes is scheduled at once.
template <typename Predicate>
int Await(const std::atomic<int>& watched, Predicate is_ready) {
  constexpr std::chrono::microseconds kSpinTime(100);  // Longer than the gaps between the loops of a step.
  const auto sleep_at = std::chrono::steady_clock::now() + kSpinTime;
  for (;;) {
    const int value = watched.load();
    if (is_ready(value)) return value;
    if (std::chrono::steady_clock::now() < sleep_at) {
      hwy::Pause();
    } else {
      watched.wait(value);
    }
  }
}

}  // namespace

ThreadPool::ThreadPool(int threads) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      workers_.emplace_back([this, thread] {
        while (Await(unclaimed_, [](int tasks) { return tasks != 0; }) != kStopping) RunUnclaimedTasks(thread);
      });
    }
  } catch (const std::system_error& error) {
    Stop();
    throw SystemError("cannot start " + std::to_string(threads) + " threads (" + error.what() + "); ask for fewer");
  }
}

ThreadPool::~ThreadPool() { Stop(); }

void ThreadPool::Stop() {
  unclaimed_ = kStopping;
  unclaimed_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::RunLoop(const Loop& loop) {
  if (loop.tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < loop.tasks; ++task) loop.call(loop.body, task, 0);
    return;
  }
  loop_ = loop;
  unfinished_ = loop.tasks;
  unclaimed_ = loop.tasks;
  unclaimed_.notify_all();
  RunUnclaimedTasks(0);
  Await(unfinished_, [](int tasks) { return tasks == 0; });
}

void ThreadPool::RunUnclaimedTasks(int thread) {
  int unclaimed = unclaimed_.load();
  while (unclaimed > 0) {
    if (!unclaimed_.compare_exchange_weak(unclaimed, unclaimed - 1)) continue;
    loop_.call(loop_.body, loop_.tasks - unclaimed, thread);
    if (--unfinished_ == 0) unfinished_.notify_one();
    unclaimed = unclaimed_.load();
  }
}

}  // namespace rote::cpu
