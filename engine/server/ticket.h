#ifndef ROTE_ENGINE_SERVER_TICKET_H_
#define ROTE_ENGINE_SERVER_TICKET_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/server/api_call.h"

namespace rote {

// What a sequence has made since it was last asked.
struct SequenceNews {
  std::string text;
  std::string reasoning;
  std::vector<TokenLogprobs> logprobs;
  std::optional<Result> result;  // Whole.
};

// A call, between its client's thread and the engine's. The engine never waits for the client: news piles up here.
class Ticket {
 public:
  using News = std::map<size_t, SequenceNews>;  // By the call's sequence.

  explicit Ticket(ApiCall call) : call_(std::move(call)) {}

  [[nodiscard]] const ApiCall& call() const { return call_; }

  void Post(size_t sequence, const std::function<void(SequenceNews& news)>& add) {
    {
      const std::scoped_lock lock(mutex_);
      add(news_[sequence]);
    }
    has_news_.notify_one();
  }

  // Empty if none came in time.
  News Take(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    has_news_.wait_for(lock, patience, [&] { return !news_.empty(); });
    return std::exchange(news_, {});
  }

  // The client has all that it wants, or has left.
  void Close() { is_closed_ = true; }
  [[nodiscard]] bool is_closed() const { return is_closed_; }

 private:
  ApiCall call_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  News news_;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_TICKET_H_
