#ifndef ROTE_ENGINE_SCHEDULE_PAGE_ALLOCATOR_H_
#define ROTE_ENGINE_SCHEDULE_PAGE_ALLOCATOR_H_

#include <array>
#include <compare>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "engine/schedule/image_span.h"
#include "kernels/step.h"

namespace rote {

// Names everything before a page of a prompt. Numbers are never reused, so equal numbers mean equal text.
using PrefixId = int64_t;
inline constexpr PrefixId kEmptyPrefix = 0;

// All that decides a full prompt page's KV. It is compared whole, so no hash collision can confuse two prompts.
struct PageContent {
  PrefixId before = kEmptyPrefix;
  std::array<int32_t, kPageTokens> tokens{};
  std::vector<ImageSpan> images;  // Those that overlap it, whole: its KV may depend on the part beyond its end.

  auto operator<=>(const PageContent&) const = default;
};

struct CachedPage {
  int32_t page = 0;
  PrefixId prefix = kEmptyPrefix;  // The text up to this page's end.
};

// Counts each KV page's users, and keeps released prompt pages findable until their memory is needed.
class PageAllocator {
 public:
  explicit PageAllocator(int pages);

  // Pages that nobody uses, cached or not.
  [[nodiscard]] int available() const { return static_cast<int>(free_.size() + evictable_.size()); }
  [[nodiscard]] bool IsUsed(int32_t page) const { return pages_[page].users > 0; }

  // Takes a free page, or else the cached one that was released longest ago.
  int32_t Allocate();
  void Share(int32_t page);
  void Release(int32_t page);

  [[nodiscard]] std::optional<CachedPage> Find(const PageContent& content) const;
  // Offers a page, which is never written again, to later prompts. If another has this content, that one stays.
  PrefixId Publish(int32_t page, const PageContent& content);

 private:
  using Cache = std::map<PageContent, CachedPage>;
  struct Page {
    int users = 0;
    std::optional<Cache::iterator> cache_entry;
    std::list<int32_t>::iterator eviction_slot;  // Valid while it is cached and has no users.
  };

  std::vector<Page> pages_;
  std::vector<int32_t> free_;
  std::list<int32_t> evictable_;
  Cache cache_;
  PrefixId last_prefix_ = kEmptyPrefix;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_PAGE_ALLOCATOR_H_
