#ifndef ROTE_ENGINE_CONSTRAINT_MASK_CACHE_H_
#define ROTE_ENGINE_CONSTRAINT_MASK_CACHE_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/constraint/constraint_threads.h"
#include "engine/constraint/token_index.h"
#include "kernels/backend.h"

namespace rote {

// Keeps masks in the back end's memory, by matcher state. Equal masks are stored once, so a step uploads only masks
// that no row has needed before.
class MaskCache {
 public:
  struct Limits {
    size_t mask_bytes = 16 << 20;
    size_t host_work = 1 << 21;  // As Expressions::work, over all constraints, and listed tokens: up to 100 MB.

    // After starting again each answer is matched anew, so a large batch needs room for a few hundred tokens of each.
    static Limits ForBatch(size_t sequences) { return {.host_work = std::max(Limits().host_work, sequences << 14)}; }
  };

  // A step has at most `rows` rows. Masks of different constraints are made on up to `threads` threads.
  MaskCache(TokenIndex token_index, Backend& backend, int rows, int threads, Limits limits);

  // Starts again if a limit is passed, which voids earlier masks and matcher states.
  void EndStep();
  // Each row's mask, in the back end's memory. Null for a free row, and if no token is allowed.
  std::vector<const uint32_t*> Find(std::span<const Allowed> rows);

  ConstraintThreads& threads() { return threads_; }

 private:
  const uint32_t* Store(TokenSet tokens);
  void Upload();

  struct MasksByState {
    int64_t epoch = 0;  // A draft model's cache may start a new one.
    std::unordered_map<uint64_t, const uint32_t*> masks;
  };

  TokenIndex token_index_;
  Backend* backend_;
  Limits limits_;
  ConstraintThreads threads_;
  Buffer masks_;
  std::map<std::weak_ptr<Constraint>, MasksByState, std::owner_less<>> by_constraint_;
  std::map<TokenSet, const uint32_t*> by_content_;
  TokenMask not_uploaded_;
  size_t stored_words_ = 0;
  size_t work_ = 0;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_MASK_CACHE_H_
