#include "engine/schedule/state_group.h"

namespace rote {
namespace {

constexpr int32_t kNone = StateSlots::kNone;

}  // namespace

void StateGroup::Set(Holding& holding, Use use, int32_t slot) {
  holding.slots.resize(kUses, kNone);
  if (slot != kNone) pool_.Share(slot);
  if (const int32_t old = std::exchange(holding.slots[use], slot); old != kNone) pool_.Release(old);
}

bool StateGroup::Grow(Holding& holding, int /*computed*/, int /*length*/) {
  holding.slots.resize(kUses, kNone);
  if (holding.slots[kNext] != kNone) return true;
  if (pool_.available() == 0) return false;
  holding.slots[kNext] = pool_.Allocate();
  return true;
}

int StateGroup::Rewind(Holding& holding, int length) {
  if (holding.first == 0 || holding.first > length) return 0;
  Set(holding, kPresent, holding.slots[kCheckpoint]);
  Set(holding, kNext, kNone);
  return holding.first;
}

void StateGroup::Release(Holding& holding) {
  for (const Use use : {kPresent, kNext, kCheckpoint}) Set(holding, use, kNone);
  holding = {};
}

int StateGroup::LongestResumable(std::span<const Prefix> prefixes) const {
  int count = static_cast<int>(prefixes.size());
  while (count > 0 && !pool_.Find(prefixes[count - 1])) --count;
  return count;
}

int StateGroup::SlotsToStart(std::span<const Prefix> resumable, int /*length*/, int running) const {
  const bool wakes_snapshot = !resumable.empty() && !pool_.IsUsed(*pool_.Find(resumable.back()));
  return (wakes_snapshot ? 2 : 1) + SpareSlots(running, has_branched_);
}

Holding StateGroup::Share(std::span<const Prefix> resumable) {
  Holding holding;
  if (!resumable.empty()) Set(holding, kPresent, *pool_.Find(resumable.back()));
  return holding;
}

StateSlots StateGroup::Advance(Holding& holding) {
  const StateSlots slots = {.from = holding.slots[kPresent], .to = holding.slots[kNext]};
  // No other piece of this step may be given the slot that this one reads.
  if (slots.from != kNone) spent_.push_back(std::exchange(holding.slots[kPresent], kNone));
  Set(holding, kPresent, slots.to);
  return slots;
}

void StateGroup::EndStep() {
  for (const int32_t slot : spent_) pool_.Release(slot);
  spent_.clear();
}

void StateGroup::Snapshot(Holding& holding, const Prefix& prefix) {
  pool_.Publish(holding.slots[kPresent], prefix);
  Set(holding, kNext, kNone);
}

void StateGroup::Checkpoint(Holding& holding, int length) {
  holding.first = length;
  has_branched_ |= length > 0;
  Set(holding, kCheckpoint, length > 0 ? holding.slots[kPresent] : kNone);
  if (length > 0) Set(holding, kNext, kNone);
}

}  // namespace rote
