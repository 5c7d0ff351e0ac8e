#ifndef ROTE_ENGINE_BATCH_CHANNEL_H_
#define ROTE_ENGINE_BATCH_CHANNEL_H_

#include <chrono>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

namespace rote {

// A bounded queue between threads. Either end may close it; what it holds can still be taken. An item with a
// bytes() member takes room by its size, so that large ones do not fill memory.
template <typename T>
class Channel {
 public:
  // Waits for room. Returns false, and drops the item, if the channel is closed.
  bool Push(T item) {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [&] { return closed_ || places_taken_ < kCapacity; });
    if (closed_) return false;
    places_taken_ += Places(item);
    items_.push_back(std::move(item));
    has_item_.notify_one();
    return true;
  }

  // Empty if nothing came in time, or if the channel has ended.
  std::optional<T> Pop(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (patience.count() > 0) has_item_.wait_for(lock, patience, [&] { return closed_ || !items_.empty(); });
    if (items_.empty()) return std::nullopt;
    T item = std::move(items_.front());
    items_.pop_front();
    places_taken_ -= Places(item);
    // Waking a producer for each free place would cost the consumer a system call for each item.
    if (places_taken_ <= kCapacity / 2) has_room_.notify_all();
    return item;
  }

  void Close() {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
    has_room_.notify_all();
    has_item_.notify_all();
  }

  // Closes the channel when it goes out of scope.
  [[nodiscard]] auto Closer() {
    const auto close = [](Channel* channel) { channel->Close(); };
    return std::unique_ptr<Channel, decltype(close)>(this, close);
  }

  [[nodiscard]] bool closed() const {
    const std::scoped_lock lock(mutex_);
    return closed_;
  }

  [[nodiscard]] bool ended() const {
    const std::scoped_lock lock(mutex_);
    return closed_ && items_.empty();
  }

 private:
  static constexpr size_t kCapacity = 512;
  static constexpr size_t kBytesPerPlace = 128 << 10;

  static size_t Places(const T& item) {
    if constexpr (requires { item.bytes(); }) return 1 + item.bytes() / kBytesPerPlace;
    return 1;
  }

  mutable std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_item_;
  std::deque<T> items_;
  size_t places_taken_ = 0;
  bool closed_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_CHANNEL_H_
