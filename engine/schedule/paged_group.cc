#include "engine/schedule/paged_group.h"

#include <algorithm>

namespace rote {

int PagedGroup::FirstPageSeenFrom(int position) const {
  return VisibleKeys({.position = position}, window_).first / kPageTokens;
}

// Without a window it takes all of a prompt's pages at once, so that a prompt that has started can end.
int PagedGroup::PagesForNextStep(int computed, int length) const {
  return PagesFor(window_ > 0 ? std::min(length, computed + longest_piece_) : length);
}

bool PagedGroup::Fits(int length) const {
  return PagesFor(length) <= size_ || (window_ > 0 && WindowPages(window_, longest_piece_) <= size_);
}

bool PagedGroup::Grow(Holding& holding, int computed, int length) {
  const int pages = PagesForNextStep(computed, length);
  if (pages - std::ssize(holding.slots) > pool_.available()) return false;
  while (std::ssize(holding.slots) < pages) holding.slots.push_back(pool_.Allocate());
  return true;
}

void PagedGroup::Trim(Holding& holding, int computed) {
  for (const int kept = FirstPageSeenFrom(computed - kRewindTokens); holding.first < kept; ++holding.first) {
    pool_.Release(std::exchange(holding.slots[holding.first], 0));
  }
}

int PagedGroup::Rewind(Holding& holding, int length) {
  if (FirstPageSeenFrom(length) < holding.first) return 0;
  for (; std::ssize(holding.slots) > PagesFor(length); holding.slots.pop_back()) pool_.Release(holding.slots.back());
  return length;
}

void PagedGroup::Release(Holding& holding) {
  // Last page first, so that the cache forgets a prompt from its end.
  for (; std::ssize(holding.slots) > holding.first; holding.slots.pop_back()) pool_.Release(holding.slots.back());
  holding = {};
}

void PagedGroup::Publish(const Holding& holding, std::span<const Prefix> prefixes, int first) {
  for (size_t index = first; index < prefixes.size(); ++index) pool_.Publish(holding.slots[index], prefixes[index]);
}

int PagedGroup::LongestResumable(std::span<const Prefix> prefixes) const {
  int longest = 0;
  int cached_from = 0;  // Where the run of cached pages that ends at `count` starts.
  for (int count = 1; count <= std::ssize(prefixes); ++count) {
    if (!pool_.Find(prefixes[count - 1])) {
      if (window_ == 0) break;
      cached_from = count;
    }
    if (cached_from <= FirstPageSeenFrom(count * kPageTokens)) longest = count;
  }
  return longest;
}

int PagedGroup::SlotsToStart(std::span<const Prefix> resumable, int length, int running) const {
  const int count = static_cast<int>(resumable.size());
  const auto is_idle = [&](const Prefix& prefix) { return !pool_.IsUsed(*pool_.Find(prefix)); };
  const auto idle = std::ranges::count_if(resumable.subspan(FirstPageSeenFrom(count * kPageTokens)), is_idle);
  return static_cast<int>(idle) + PagesForNextStep(count * kPageTokens, length) - count + running;
}

Holding PagedGroup::Share(std::span<const Prefix> resumable) {
  const int first = FirstPageSeenFrom(static_cast<int>(resumable.size()) * kPageTokens);
  Holding holding{.slots = std::vector<int32_t>(first), .first = first};
  for (const Prefix& prefix : resumable.subspan(first)) pool_.Share(holding.slots.emplace_back(*pool_.Find(prefix)));
  return holding;
}

}  // namespace rote
