#include "kernels/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/error.h"
#include "kernels/tensor.h"

namespace rote {

void Buffer::ReturnToPool::operator()(void* block) const { pool->Return(block, bytes); }

BufferPool::BufferPool(Allocator allocator, size_t max_free_list_bytes)
    : allocator_(std::move(allocator)), max_free_list_bytes_(max_free_list_bytes) {}

BufferPool::~BufferPool() {
  Require(counters_.bytes_in_use == 0, "no buffer outlives its pool");
  Trim();
}

size_t BufferPool::SizeClass(size_t bytes) {
  constexpr size_t kFinestStep = 256;
  constexpr size_t kCoarsestStep = size_t{2} << 20;
  const size_t step = std::clamp(std::bit_floor(bytes) / 8, kFinestStep, kCoarsestStep);
  return RoundUp(std::max(bytes, size_t{1}), step);
}

Buffer BufferPool::Acquire(size_t bytes) {
  const size_t size = SizeClass(bytes);
  void* block = nullptr;
  if (const auto reusable = free_lists_.find(size); reusable != free_lists_.end()) {
    ++counters_.hits;
    block = reusable->second;
    free_lists_.erase(reusable);
    counters_.free_list_bytes -= size;
  } else {
    ++counters_.misses;
    block = allocator_.allocate(size);
    if (block == nullptr) {
      Trim();
      block = allocator_.allocate(size);
    }
    if (block == nullptr) {
      throw OutOfMemoryError("out of memory: cannot allocate " + FormatBytes(size) + " beside the " +
                             FormatBytes(counters_.bytes_in_use) + " in use");
    }
  }
  counters_.bytes_in_use += size;
  counters_.peak_bytes = std::max(counters_.peak_bytes, counters_.bytes_in_use);
  return {block, {.pool = this, .bytes = size}};
}

void BufferPool::Return(void* block, size_t bytes) {
  counters_.bytes_in_use -= bytes;
  if (counters_.free_list_bytes + bytes > max_free_list_bytes_) {
    allocator_.release(block, bytes);
    return;
  }
  free_lists_.emplace(bytes, block);
  counters_.free_list_bytes += bytes;
}

void BufferPool::Trim() {
  for (const auto& [bytes, block] : free_lists_) allocator_.release(block, bytes);
  free_lists_.clear();
  counters_.free_list_bytes = 0;
}

}  // namespace rote
