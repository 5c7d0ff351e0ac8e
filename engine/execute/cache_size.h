#ifndef ROTE_ENGINE_EXECUTE_CACHE_SIZE_H_
#define ROTE_ENGINE_EXECUTE_CACHE_SIZE_H_

#include <cstdint>
#include <vector>

#include "engine/execute/loaded_model.h"

namespace rote {

struct CacheNeeds {
  int sequences = 0;      // Running at once.
  int longest_piece = 0;  // The tokens of one sequence in a step.
  int longest_sequence = 0;
  int64_t tokens = 0;       // Of all sequences together.
  bool may_shrink = false;  // Takes fewer tokens if the device has no room for them all.
};

struct CacheSize {
  int tokens = 0;
  std::vector<int> pages;  // By cache group. A window group gets no more than the sequences' windows can use.
  int states = 0;          // Slots for recurrent states.
  size_t bytes = 0;
};

// Sizes the KV cache and the recurrent states from what the device has free now. Throws OutOfMemoryError.
CacheSize SizeCache(const LoadedModel& loaded, const CacheNeeds& needs);

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_CACHE_SIZE_H_
