#include "engine/schedule/page_pool.h"

#include <algorithm>

#include "kernels/error.h"
#include "kernels/step.h"

namespace rote {

int32_t PagePool::Allocate() {
  Require(available() > 0, "a page is available");
  if (free_.empty()) FreeOnePage();
  const int32_t page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  most_used_ = std::max(most_used_, ++used_);
  return page;
}

void PagePool::FreeOnePage() {
  constexpr int kPagesAlwaysKept = 4096 / kPageTokens;
  const bool keeps_enough = frugal_ && std::ssize(evictable_) > std::max(most_used_, kPagesAlwaysKept);
  if (std::ssize(pages_) < size_ && !keeps_enough) {
    free_.push_back(static_cast<int32_t>(pages_.size()));
    pages_.emplace_back();
    return;
  }
  Page& oldest = pages_[evictable_.front()];
  cache_.erase(*oldest.cache_entry);
  oldest.cache_entry.reset();
  free_.push_back(evictable_.front());
  evictable_.pop_front();
}

void PagePool::Share(int32_t page) {
  if (pages_[page].users++ > 0) return;
  evictable_.erase(pages_[page].eviction_slot);
  ++used_;
}

void PagePool::Release(int32_t page) {
  Page& state = pages_[page];
  Require(state.users > 0, "a page is released once by each user");
  if (--state.users > 0) return;
  --used_;
  if (state.cache_entry) {
    state.eviction_slot = evictable_.insert(evictable_.end(), page);
  } else {
    free_.push_back(page);
  }
}

std::optional<int32_t> PagePool::Find(const Prefix& prefix) const {
  const auto entry = cache_.find(prefix);
  if (entry == cache_.end()) return std::nullopt;
  return entry->second;
}

void PagePool::Publish(int32_t page, const Prefix& prefix) {
  const auto [entry, is_new] = cache_.try_emplace(prefix, page);
  if (is_new) pages_[page].cache_entry = entry;
}

}  // namespace rote
