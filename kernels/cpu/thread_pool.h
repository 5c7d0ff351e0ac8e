#ifndef ROTE_KERNELS_CPU_THREAD_POOL_H_
#define ROTE_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <thread>
#include <vector>

namespace rote::cpu {

// Runs loops that take microseconds. Threads claim tasks one at a time, and a loop ends when its tasks have, so nothing
// waits for a thread that the system has not scheduled unless it holds a task. Idle threads spin briefly, then sleep.
class ThreadPool {
 public:
  // The caller of Run counts as one of `threads`.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] int threads() const { return static_cast<int>(workers_.size()) + 1; }

  // Calls body(task, thread) for each task in [0, tasks), with thread in [0, threads()). One caller at a time; `body`
  // must not throw.
  template <typename Body>
  void Run(int tasks, const Body& body) {
    RunLoop({.tasks = tasks, .body = &body, .call = [](const void* erased, int task, int thread) {
               (*static_cast<const Body*>(erased))(task, thread);
             }});
  }

 private:
  struct Loop {
    int tasks = 0;
    const void* body = nullptr;
    void (*call)(const void* body, int task, int thread) = nullptr;
  };
  static constexpr int kStopping = -1;

  void RunLoop(const Loop& loop);
  void RunUnclaimedTasks(int thread);
  void Stop();

  Loop loop_;  // Read only while holding a task, which keeps the next loop from starting.
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  std::vector<std::thread> workers_;
};

}  // namespace rote::cpu

#endif  // ROTE_KERNELS_CPU_THREAD_POOL_H_
