#ifndef ROTE_ENGINE_CONSTRAINT_FLAT_MAP_H_
#define ROTE_ENGINE_CONSTRAINT_FLAT_MAP_H_

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

namespace rote {

// A hash map that only grows, in one array. With an automaton for each row few entries are in the cache, so a look-up
// should follow no pointers. Key{} marks a free slot, so it is no key.
template <typename Key, typename Value, typename Hash>
class FlatMap {
 public:
  [[nodiscard]] std::optional<Value> Find(const Key& key) const {
    const auto& [found, value] = slots_[SlotOf(key)];
    return found == key ? std::optional(value) : std::nullopt;
  }

  // The key must be new.
  void Add(const Key& key, Value value) {
    if (2 * ++size_ > slots_.size()) {
      for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.first != Key{}) slots_[SlotOf(slot.first)] = slot;
      }
    }
    slots_[SlotOf(key)] = {key, value};
  }

 private:
  using Slot = std::pair<Key, Value>;

  [[nodiscard]] size_t SlotOf(const Key& key) const {
    const size_t last = slots_.size() - 1;
    size_t slot = Hash()(key) & last;
    while (slots_[slot].first != key && slots_[slot].first != Key{}) slot = (slot + 1) & last;
    return slot;
  }

  std::vector<Slot> slots_ = std::vector<Slot>(256);  // A power of two.
  size_t size_ = 0;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_FLAT_MAP_H_
