#ifndef ROTE_ENGINE_SCHEDULE_STATE_GROUP_H_
#define ROTE_ENGINE_SCHEDULE_STATE_GROUP_H_

#include <span>
#include <utility>
#include <vector>

#include "engine/schedule/cache_group.h"
#include "engine/schedule/page_pool.h"
#include "kernels/step.h"

namespace rote {

// The states of recurrent layers. A state cannot be cut back, so a sequence resumes or rewinds only where one was kept.
// Keeping one copies nothing: the sequence's next step reads that slot, and writes another.
class StateGroup final : public CacheGroup {
 public:
  // A sequence that runs alone needs no more.
  static constexpr int kFewestSlots = 2;

  explicit StateGroup(PagePool pool) : pool_(std::move(pool)) {}

  // With so many slots, that many sequences are admitted, unless some have branched.
  static int SlotsFor(int sequences) { return sequences + 1 + SpareSlots(sequences, /*branches=*/false); }

  [[nodiscard]] int available() const override { return pool_.available(); }
  [[nodiscard]] bool Fits(int /*length*/) const override { return true; }

  bool Grow(Holding& holding, int computed, int length) override;
  void Trim(Holding& /*holding*/, int /*computed*/) override {}
  int Rewind(Holding& holding, int length) override;
  void Release(Holding& holding) override;

  // Only Snapshot offers a state.
  void Publish(const Holding& /*holding*/, std::span<const Prefix> /*prefixes*/, int /*first*/) override {}
  [[nodiscard]] int LongestResumable(std::span<const Prefix> prefixes) const override;
  [[nodiscard]] int SlotsToStart(std::span<const Prefix> resumable, int length, int running) const override;
  Holding Share(std::span<const Prefix> resumable) override;

  // For a piece in the step that is being planned.
  StateSlots Advance(Holding& holding);
  // Frees the slots that this step reads for the last time.
  void EndStep();
  // Offers later steps the sequence's present state, which is that after `prefix`.
  void Snapshot(Holding& holding, const Prefix& prefix);
  // Keeps the present state, which is that after `length` tokens, for Rewind. 0 keeps none.
  void Checkpoint(Holding& holding, int length);

 private:
  // A Holding's slots. Its `first` is the checkpoint's length.
  enum Use : uint8_t { kPresent, kNext, kCheckpoint, kUses };

  // For the checkpoints and snapshots of those that run.
  static int SpareSlots(int running, bool branches) { return CeilDiv(running, branches ? 4 : 32); }

  // Each use of a slot counts as one of its users.
  void Set(Holding& holding, Use use, int32_t slot);

  PagePool pool_;
  std::vector<int32_t> spent_;
  bool has_branched_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_STATE_GROUP_H_
