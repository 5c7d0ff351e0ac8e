#include "engine/constraint/mask_cache.h"

#include <algorithm>
#include <utility>

#include "kernels/error.h"

namespace rote {

MaskCache::MaskCache(Vocabulary vocabulary, Backend& backend, int rows, Limits limits)
    : vocabulary_(std::move(vocabulary)),
      backend_(&backend),
      limits_(limits),
      masks_(backend.pool().Acquire(limits.mask_bytes + rows * vocabulary_.mask_words() * sizeof(uint32_t))) {}

// Steps run in order, so a new mask cannot overwrite one that an earlier step has yet to read.
void MaskCache::StartStep() {
  if (work_ > limits_.automaton_work) {
    for (const auto& [weak, masks] : by_constraint_) {
      if (const std::shared_ptr<Constraint> constraint = weak.lock()) constraint->Forget();
    }
    by_constraint_.clear();
    work_ = 0;
  }
  if (stored_bytes_ > limits_.mask_bytes) {
    for (auto& [weak, masks] : by_constraint_) masks.clear();
    by_content_.clear();
    stored_bytes_ = 0;
  }
}

const uint32_t* MaskCache::Find(const Allowed& allowed) {
  const uint64_t key = uint64_t{allowed.state} << 2 | (allowed.end_tokens ? 2 : 0) | (allowed.opening_thought ? 1 : 0);
  const auto [entry, is_new] = by_constraint_[allowed.constraint].try_emplace(key);
  if (is_new) {
    const size_t work_before = allowed.constraint->pool().work();
    entry->second = Store(vocabulary_.MaskOf(allowed));
    work_ += 1 + allowed.constraint->pool().work() - work_before;
  }
  return entry->second;
}

const uint32_t* MaskCache::Store(const TokenMask& mask) {
  if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) return nullptr;
  std::string bytes(reinterpret_cast<const char*>(mask.data()), mask.size() * sizeof(uint32_t));
  const uint32_t* next = masks_.data<uint32_t>() + stored_bytes_ / sizeof(uint32_t);
  const auto [entry, is_new] = by_content_.try_emplace(std::move(bytes), next);
  if (is_new) {
    not_uploaded_ += entry->first;
    stored_bytes_ += entry->first.size();
    Require(stored_bytes_ <= masks_.bytes(), "a step has one mask for each row at most");
  }
  return entry->second;
}

void MaskCache::Upload() {
  if (not_uploaded_.empty()) return;
  backend_->Upload(masks_.data<char>() + stored_bytes_ - not_uploaded_.size(), std::as_bytes(std::span(not_uploaded_)));
  not_uploaded_.clear();
}

}  // namespace rote
