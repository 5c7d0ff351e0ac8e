#include "engine/schedule/page_allocator.h"

#include <numeric>

#include "kernels/error.h"

namespace rote {

PageAllocator::PageAllocator(int pages) : pages_(pages), free_(pages) { std::iota(free_.rbegin(), free_.rend(), 0); }

int32_t PageAllocator::Allocate() {
  Require(available() > 0, "a page is available");
  if (free_.empty()) {
    Page& oldest = pages_[evictable_.front()];
    cache_.erase(*oldest.cache_entry);
    oldest.cache_entry.reset();
    free_.push_back(evictable_.front());
    evictable_.pop_front();
  }
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  return page;
}

void PageAllocator::Share(int32_t page) {
  if (pages_[page].users++ == 0) evictable_.erase(pages_[page].eviction_slot);
}

void PageAllocator::Release(int32_t page) {
  Page& state = pages_[page];
  Require(state.users > 0, "a page is released once by each user");
  if (--state.users > 0) return;
  if (state.cache_entry) {
    state.eviction_slot = evictable_.insert(evictable_.end(), page);
  } else {
    free_.push_back(page);
  }
}

std::optional<CachedPage> PageAllocator::Find(const PageContent& content) const {
  const auto entry = cache_.find(content);
  if (entry == cache_.end()) return std::nullopt;
  return entry->second;
}

PrefixId PageAllocator::Publish(int32_t page, const PageContent& content) {
  const auto [entry, is_new] = cache_.try_emplace(content, CachedPage{.page = page, .prefix = ++last_prefix_});
  if (is_new) pages_[page].cache_entry = entry;
  return entry->second.prefix;
}

}  // namespace rote
