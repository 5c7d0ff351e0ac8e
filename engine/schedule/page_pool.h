#ifndef ROTE_ENGINE_SCHEDULE_PAGE_POOL_H_
#define ROTE_ENGINE_SCHEDULE_PAGE_POOL_H_

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "engine/schedule/prefix.h"

namespace rote {

// Counts each KV page's users, and keeps released prompt pages findable until their memory is needed.
class PagePool {
 public:
  // A frugal pool is for memory that costs nothing until it is touched. Rather than take a page that was never used, it
  // forgets a cached one, once it keeps more of those than it ever had in use.
  PagePool(int pages, bool frugal) : size_(pages), frugal_(frugal) {}

  // Pages that nobody uses, cached or not.
  [[nodiscard]] int available() const { return size_ - used_; }
  [[nodiscard]] bool IsUsed(int32_t page) const { return pages_[page].users > 0; }

  // Takes a free page, or else the cached one that was released longest ago.
  int32_t Allocate();
  void Share(int32_t page);
  void Release(int32_t page);

  [[nodiscard]] std::optional<int32_t> Find(const Prefix& prefix) const;
  // Offers a page, which is never written again, to later prompts. If another ends this prefix, that one stays.
  void Publish(int32_t page, const Prefix& prefix);

 private:
  using Cache = std::map<Prefix, int32_t>;
  struct Page {
    int users = 0;
    std::optional<Cache::iterator> cache_entry;
    std::list<int32_t>::iterator eviction_slot;  // Valid while it is cached and has no users.
  };

  void FreeOnePage();

  int size_;
  bool frugal_;
  int used_ = 0;
  int most_used_ = 0;
  std::vector<Page> pages_;  // Those that have ever been used.
  std::vector<int32_t> free_;
  std::list<int32_t> evictable_;
  Cache cache_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_PAGE_POOL_H_
