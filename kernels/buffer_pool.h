#ifndef ROTE_KERNELS_BUFFER_POOL_H_
#define ROTE_KERNELS_BUFFER_POOL_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>

namespace rote {

class BufferPool;

// A block of a back end's memory that returns to its pool when the handle dies. The pool must outlive it.
class Buffer {
 public:
  Buffer() = default;

  template <typename T = void>
  [[nodiscard]] T* data() const {
    return static_cast<T*>(block_.get());
  }
  // At least the size that was asked for.
  [[nodiscard]] size_t bytes() const { return block_ ? block_.get_deleter().bytes : 0; }

 private:
  friend class BufferPool;
  struct ReturnToPool {
    BufferPool* pool;
    size_t bytes;
    void operator()(void* block) const;
  };
  Buffer(void* block, ReturnToPool deleter) : block_(block, deleter) {}

  std::unique_ptr<void, ReturnToPool> block_;
};

struct PoolCounters {
  int64_t hits = 0;    // Requests served from a free list.
  int64_t misses = 0;  // Requests that went to the allocator.
  size_t bytes_in_use = 0;
  size_t peak_bytes = 0;
  size_t free_list_bytes = 0;
};

// Keeps returned blocks in free lists by size class. A block is handed out again at once: all of a back end's work is
// on one stream, so the new owner's work runs after the old owner's. Not thread-safe.
class BufferPool {
 public:
  struct Allocator {
    std::function<void*(size_t bytes)> allocate;  // Returns null when memory has run out.
    std::function<void(void* block, size_t bytes)> release;
  };

  explicit BufferPool(Allocator allocator, size_t max_free_list_bytes = size_t{256} << 20);
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;
  ~BufferPool();

  // The contents are unspecified. Throws OutOfMemoryError if emptying the free lists does not make room.
  Buffer Acquire(size_t bytes);

  // Gives the free lists back to the allocator.
  void Trim();

  [[nodiscard]] const PoolCounters& counters() const { return counters_; }

  // The size that a request is rounded up to: by at most an eighth, and by at most 2 MiB.
  static size_t SizeClass(size_t bytes);

 private:
  friend class Buffer;
  void Return(void* block, size_t bytes);

  Allocator allocator_;
  size_t max_free_list_bytes_;
  std::multimap<size_t, void*> free_lists_;
  PoolCounters counters_;
};

inline void Grow(BufferPool& pool, Buffer& buffer, size_t bytes) {
  if (buffer.bytes() < bytes) buffer = pool.Acquire(bytes);
}

}  // namespace rote

#endif  // ROTE_KERNELS_BUFFER_POOL_H_
