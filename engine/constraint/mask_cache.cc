#include "engine/constraint/mask_cache.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "kernels/cpu/machine.h"
#include "kernels/error.h"

namespace rote {

// The states of one constraint that have no mask yet.
struct MaskCache::Search {
  struct State {
    const Allowed* allowed;
    const uint32_t** mask;
    TokenSet tokens;
  };

  std::vector<State> states;
  size_t work = 0;
  std::exception_ptr failure;
};

MaskCache::MaskCache(TokenIndex token_index, Backend& backend, int rows, int threads, Limits limits)
    : token_index_(std::move(token_index)),
      backend_(&backend),
      limits_(limits),
      threads_(threads),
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

std::vector<const uint32_t*> MaskCache::Find(std::span<const std::optional<Allowed>> rows) {
  std::vector<const uint32_t* const*> entries;
  std::vector<Search> searches;
  std::unordered_map<const Constraint*, size_t> search_of;
  for (const std::optional<Allowed>& row : rows) {
    entries.push_back(nullptr);
    if (!row) continue;
    const uint64_t key = uint64_t{row->state} << 2 | (row->end_tokens ? 2 : 0) | (row->opening_thought ? 1 : 0);
    const auto [entry, is_new] = by_constraint_[row->constraint].try_emplace(key);
    entries.back() = &entry->second;
    if (!is_new) continue;
    const auto [search, is_first] = search_of.try_emplace(row->constraint.get(), searches.size());
    if (is_first) searches.emplace_back();
    searches[search->second].states.push_back({.allowed = &*row, .mask = &entry->second});
  }

  threads_.Run(static_cast<int>(searches.size()), [&](int search, int) { Run(searches[search]); });
  for (Search& search : searches) {
    if (search.failure) std::rethrow_exception(search.failure);
    work_ += search.work;
    for (Search::State& state : search.states) *state.mask = Store(std::move(state.tokens));
  }
  Upload();

  std::vector<const uint32_t*> masks;
  masks.reserve(entries.size());
  for (const uint32_t* const* entry : entries) masks.push_back(entry != nullptr ? *entry : nullptr);
  return masks;
}

void MaskCache::Run(Search& search) const {
  const Expressions& pool = search.states.front().allowed->constraint->pool();
  const size_t work_before = pool.work();
  try {
    for (Search::State& state : search.states) state.tokens = token_index_.Find(*state.allowed);
  } catch (...) {
    search.failure = std::current_exception();
  }
  search.work = search.states.size() + pool.work() - work_before;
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

// Beside a GPU the cores are idle, and masks must be ready before its short forward pass ends.
int MaskThreads(int rows, const Backend& backend) {
  constexpr int kRowsPerThread = 16;
  constexpr int kMostThreads = 12;
  if (!backend.Info().queues_work) return 1;
  return std::clamp(std::min(cpu::UsableCores(cpu::AllowedCpus()), rows / kRowsPerThread), 1, kMostThreads);
}

}  // namespace rote
