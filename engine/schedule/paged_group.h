#ifndef ROTE_ENGINE_SCHEDULE_PAGED_GROUP_H_
#define ROTE_ENGINE_SCHEDULE_PAGED_GROUP_H_

#include <span>
#include <utility>

#include "engine/schedule/cache_group.h"
#include "engine/schedule/page_pool.h"
#include "kernels/step.h"

namespace rote {

constexpr int PagesFor(int tokens) { return CeilDiv(tokens, kPageTokens); }

// Keys and values in pages: those of every token or, with a window, those that a later token can see.
class PagedGroup final : public CacheGroup {
 public:
  // A window group keeps this many tokens more, so that a short rewind computes nothing again.
  static constexpr int kRewindTokens = 32;

  // A step has at most `longest_piece` tokens of one sequence.
  PagedGroup(int window, int longest_piece, PagePool pool)
      : window_(window), longest_piece_(longest_piece), size_(pool.available()), pool_(std::move(pool)) {}

  // The most pages that a sequence holds for a window while it takes a piece of this length.
  static int WindowPages(int window, int piece) { return PagesFor(window + kRewindTokens + piece) + 1; }

  [[nodiscard]] int available() const override { return pool_.available(); }
  [[nodiscard]] bool Fits(int length) const override;

  bool Grow(Holding& holding, int computed, int length) override;
  void Trim(Holding& holding, int computed) override;
  int Rewind(Holding& holding, int length) override;
  void Release(Holding& holding) override;

  void Publish(const Holding& holding, std::span<const Prefix> prefixes, int first) override;
  [[nodiscard]] int LongestResumable(std::span<const Prefix> prefixes) const override;
  [[nodiscard]] int SlotsToStart(std::span<const Prefix> resumable, int length, int running) const override;
  Holding Share(std::span<const Prefix> resumable) override;

 private:
  [[nodiscard]] int FirstPageSeenFrom(int position) const;
  [[nodiscard]] int PagesForNextStep(int computed, int length) const;

  int window_;  // 0: none.
  int longest_piece_;
  int size_;
  PagePool pool_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_PAGED_GROUP_H_
