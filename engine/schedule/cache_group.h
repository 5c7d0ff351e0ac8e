#ifndef ROTE_ENGINE_SCHEDULE_CACHE_GROUP_H_
#define ROTE_ENGINE_SCHEDULE_CACHE_GROUP_H_

#include <cstdint>
#include <span>
#include <vector>

#include "engine/schedule/prefix.h"

namespace rote {

// What one sequence has of one group's memory.
struct Holding {
  std::vector<int32_t> slots;  // In a paged group, its page table.
  int first = 0;               // There, the pages before it were given back, and are 0.
};

// The memory of the layers that remember a sequence in the same way.
//
// Lengths count tokens. `computed` is how many the group has, or will have after the steps already scheduled.
class CacheGroup {
 public:
  virtual ~CacheGroup() = default;

  // Slots that no sequence holds.
  [[nodiscard]] virtual int available() const = 0;
  // Whether a sequence can reach this length when it runs alone.
  [[nodiscard]] virtual bool Fits(int length) const = 0;

  // Takes what the sequence's next step can need. False if that is not available.
  virtual bool Grow(Holding& holding, int computed, int length) = 0;
  // Gives back what no later token can see. Call it only between steps.
  virtual void Trim(Holding& holding, int computed) = 0;
  // Forgets the tokens from `length` on, and more if it must. Returns how many are left; with 0, Release comes next.
  virtual int Rewind(Holding& holding, int length) = 0;
  virtual void Release(Holding& holding) = 0;

  // Offers later sequences what this one has for `prefixes`, of which those before `first` were offered before.
  virtual void Publish(const Holding& holding, std::span<const Prefix> prefixes, int first) = 0;
  // The highest count of these prefixes after which a sequence can go on from what the group has cached.
  [[nodiscard]] virtual int LongestResumable(std::span<const Prefix> prefixes) const = 0;
  // How many available slots Share and then Grow would take, and enough spare ones for those that run that the newcomer
  // is not preempted at once.
  [[nodiscard]] virtual int SlotsToStart(std::span<const Prefix> resumable, int length, int running) const = 0;
  virtual Holding Share(std::span<const Prefix> resumable) = 0;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_CACHE_GROUP_H_
