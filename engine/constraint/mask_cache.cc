#include "engine/constraint/mask_cache.h"

#include <utility>

#include "kernels/error.h"

namespace rote {

MaskCache::MaskCache(TokenIndex token_index, Backend& backend, int rows, int threads, Limits limits)
    : token_index_(std::move(token_index)),
      backend_(&backend),
      limits_(limits),
      threads_(threads),
      masks_(backend.pool().Acquire(limits.mask_bytes + rows * token_index_.mask_words() * sizeof(uint32_t))) {}

// Steps run in order, so a new mask cannot overwrite one that an earlier step has yet to read.
void MaskCache::EndStep() {
  if (work_ <= limits_.host_work && stored_words_ * sizeof(uint32_t) <= limits_.mask_bytes) return;
  for (const auto& [weak, masks] : by_constraint_) {
    if (const std::shared_ptr<Constraint> constraint = weak.lock()) constraint->Forget();
  }
  by_constraint_.clear();
  by_content_.clear();
  work_ = stored_words_ = 0;
}

std::vector<const uint32_t*> MaskCache::Find(std::span<const Allowed> rows) {
  struct Search {
    const uint32_t** mask = nullptr;
    TokenSet tokens;
    size_t work = 0;
  };
  std::vector<Search> searches(rows.size());
  std::vector<const Constraint*> unknown(rows.size());  // Of the first row in each state that has no mask yet.
  for (size_t row = 0; row < rows.size(); ++row) {
    const Allowed& allowed = rows[row];
    if (allowed.constraint == nullptr) continue;
    const uint64_t key =
        uint64_t{allowed.state} << 2 | (allowed.end_tokens ? 2 : 0) | (allowed.opening_thought ? 1 : 0);
    auto& [epoch, known] = by_constraint_[allowed.constraint];
    if (std::exchange(epoch, allowed.constraint->epoch()) != allowed.constraint->epoch()) known.clear();
    const auto [entry, is_new] = known.try_emplace(key);
    searches[row].mask = &entry->second;
    if (is_new) unknown[row] = allowed.constraint.get();
  }

  threads_.ForEachRow(unknown, [&](size_t row) {
    const Expressions& pool = rows[row].constraint->pool();
    const size_t work_before = pool.work();
    searches[row].tokens = token_index_.Find(rows[row]);
    searches[row].work = 1 + pool.work() - work_before;
  });

  std::vector<const uint32_t*> masks(rows.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    Search& search = searches[row];
    work_ += search.work;
    if (unknown[row] != nullptr) *search.mask = Store(std::move(search.tokens));
    if (search.mask != nullptr) masks[row] = *search.mask;
  }
  Upload();
  return masks;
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
