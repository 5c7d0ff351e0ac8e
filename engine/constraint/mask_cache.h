#ifndef ROTE_ENGINE_CONSTRAINT_MASK_CACHE_H_
#define ROTE_ENGINE_CONSTRAINT_MASK_CACHE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>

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
  };

  // A step has at most `rows` calls of Find.
  MaskCache(TokenIndex token_index, Backend& backend, int rows, Limits limits);

  // Starts again if a limit is passed, which voids earlier masks and matcher states.
  void StartStep();
  // In the back end's memory, once Upload has been called. Null if no token is allowed.
  const uint32_t* Find(const Allowed& allowed);
  void Upload();

 private:
  const uint32_t* Store(TokenSet tokens);

  using MasksByState = std::unordered_map<uint64_t, const uint32_t*>;

  TokenIndex token_index_;
  Backend* backend_;
  Limits limits_;
  Buffer masks_;
  std::map<std::weak_ptr<Constraint>, MasksByState, std::owner_less<>> by_constraint_;
  std::map<TokenSet, const uint32_t*> by_content_;
  TokenMask not_uploaded_;
  size_t stored_words_ = 0;
  size_t work_ = 0;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_MASK_CACHE_H_
