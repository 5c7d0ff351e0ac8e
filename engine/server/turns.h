#ifndef ROTE_ENGINE_SERVER_TURNS_H_
#define ROTE_ENGINE_SERVER_TURNS_H_

#include <condition_variable>
#include <mutex>

namespace rote {

// A lock that several threads may hold at once. libstdc++ 12's counting_semaphore can miss a wake-up.
class Turns {
 public:
  explicit Turns(unsigned at_once) : free_(at_once) {}

  void lock() {
    std::unique_lock lock(mutex_);
    has_free_.wait(lock, [&] { return free_ > 0; });
    --free_;
  }

  void unlock() {
    const std::scoped_lock lock(mutex_);
    ++free_;
    has_free_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable has_free_;
  unsigned free_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_TURNS_H_
