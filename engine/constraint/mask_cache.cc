#include "engine/constraint/mask_cache.h"

#include <utility>

#include "kernels/error.h"

namespace rote {

MaskCache::MaskCache(TokenIndex token_index, Backend& backend, int rows, Limits limits)
    : token_index_(std::move(token_index)),
      backend_(&backend),
      limits_(limits),
      masks_(backend.pool().Acquire(limits.mask_bytes + rows * token_index_.mask_words() * sizeof(uint32_t))) {}

// Steps run in order, so a new mask cannot overwrite one that an earlier step has yet to read.
void MaskCache::StartStep() {
  if (work_ <= limits_.host_work && stored_words_ * sizeof(uint32_t) <= limits_.mask_bytes) return;
  for (const auto& [weak, masks] : by_constraint_) {
    if (const std::shared_ptr<Constraint> constraint = weak.lock()) constraint->Forget();
  }
  by_constraint_.clear();
  by_content_.clear();
  work_ = stored_words_ = 0;
}

const uint32_t* MaskCache::Find(const Allowed& allowed) {
  const uint64_t key = uint64_t{allowed.state} << 2 | (allowed.end_tokens ? 2 : 0) | (allowed.opening_thought ? 1 : 0);
  const auto [entry, is_new] = by_constraint_[allowed.constraint].try_emplace(key);
  if (is_new) {
    const size_t work_before = allowed.constraint->pool().work();
    entry->second = Store(token_index_.Find(allowed));
    work_ += 1 + allowed.constraint->pool().work() - work_before;
  }
  return entry->second;
}

const uint32_t* MaskCache::Store(TokenSet tokens) {
  if (tokens == TokenSet()) return nullptr;
  const auto [entry, is_new] = by_content_.try_emplace(std::move(tokens), masks_.data<uint32_t>() + stored_words_);
  if (is_new) {
    const TokenMask mask = token_index_.MaskOf(entry->first);
    not_uploaded_.insert(not_uploaded_.end(), mask.begin(), mask.end());
    stored_words_ += mask.size();
    work_ += entry->first.listed.size();
    Require(stored_words_ * sizeof(uint32_t) <= masks_.bytes(), "a step has one mask for each row at most");
  }
  return entry->second;
}

void MaskCache::Upload() {
  if (not_uploaded_.empty()) return;
  rote::Upload<uint32_t>(*backend_, masks_.data<uint32_t>() + stored_words_ - not_uploaded_.size(), not_uploaded_);
  not_uploaded_.clear();
}

}  // namespace rote
