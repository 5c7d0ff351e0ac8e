#include "model/tokenizer/bpe.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <queue>

#include "kernels/error.h"
#include "model/support/unicode.h"
#include "model/tokenizer/file_limits.h"
#include "model/tokenizer/setting.h"
#include "model/tokenizer/windows.h"

namespace rote {
namespace {

// A power of two that leaves at least a third of the slots free.
size_t SlotCount(size_t entries) { return std::bit_ceil(entries + entries / 2 + 1); }

// The first slot, from the one that `hash` picks, at which `stops`. Chance makes runs of a few hundred at the most.
template <typename Stops>
size_t Probe(size_t hash, size_t slots, Stops stops) {
  constexpr size_t kMaxCollisions = 1024;
  size_t collisions = 0;
  while (!stops((hash + collisions) & (slots - 1))) {
    CheckAtMost(++collisions, kMaxCollisions, "the tokenizer", "tokens or merges whose hashes collide");
  }
  return (hash + collisions) & (slots - 1);
}

bool IsUsable(int32_t id, const std::vector<bool>& banned) { return id != kNoToken && (banned.empty() || !banned[id]); }

}  // namespace

Vocabulary::Vocabulary(std::vector<std::string> tokens)
    : tokens_(std::move(tokens)), slots_(SlotCount(2 * tokens_.size()), kNoToken) {
  for (size_t id = 0; id < tokens_.size(); ++id) {
    if (tokens_[id].empty()) continue;
    int32_t& slot = slots_[SlotOf(tokens_[id])];
    if (slot != kNoToken) throw ModelError(fmt::format("the vocabulary has {} twice", Quote(tokens_[id])));
    slot = static_cast<int32_t>(id);
  }
}

size_t Vocabulary::SlotOf(std::string_view token) const {
  return Probe(std::hash<std::string_view>()(token), slots_.size(),
               [&](size_t slot) { return slots_[slot] == kNoToken || tokens_[slots_[slot]] == token; });
}

std::string ByteToken(uint8_t byte) { return fmt::format("<0x{:02X}>", byte); }

Bpe::Bpe(Vocabulary vocabulary, std::span<const MergeRule> rules, Options options)
    : vocabulary_(std::move(vocabulary)), options_(options), merges_(SlotCount(rules.size())) {
  // Two passes, because a loop that only stores lets the processor overlap its cache misses.
  std::vector<Merge> ranked;
  ranked.reserve(rules.size());
  std::string joined;
  for (const auto& [left, right] : rules) {
    const Merge merge{.left = vocabulary_.Find(left),
                      .right = vocabulary_.Find(right),
                      .result = vocabulary_.Find(joined.assign(left).append(right)),
                      .rank = static_cast<uint32_t>(ranked.size())};
    if (merge.left == kNoToken || merge.right == kNoToken || merge.result == kNoToken) {
      throw ModelError(
          fmt::format("the merge of {} and {} needs a token that the vocabulary lacks", Quote(left), Quote(right)));
    }
    ranked.push_back(merge);
  }
  for (const Merge& merge : ranked) merges_[SlotOf(merge.left, merge.right)] = merge;
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] = options.byte_fallback ? vocabulary_.Find(ByteToken(byte)) : kNoToken;
  }
}

size_t Bpe::SlotOf(int32_t left, int32_t right) const {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const uint64_t product = (static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right)) * kGoldenRatio;
  return Probe((product ^ product >> 32) * kGoldenRatio >> 32, merges_.size(), [&](size_t slot) {
    return merges_[slot].left == kNoToken || (merges_[slot].left == left && merges_[slot].right == right);
  });
}

void Bpe::AppendCharacters(std::string_view word, const std::vector<bool>& banned, std::vector<int32_t>& ids) const {
  // As in the tokenizers library, an unknown token waits for the next known character, even behind byte tokens.
  bool unknown_waits = false;
  while (!word.empty()) {
    const std::string_view character = word.substr(0, FirstCharacter(word).size);
    word.remove_prefix(character.size());
    if (const int32_t id = vocabulary_.Find(character); IsUsable(id, banned)) {
      if (std::exchange(unknown_waits, false)) ids.push_back(options_.unknown);
      ids.push_back(id);
    } else if (std::ranges::all_of(character, [&](uint8_t byte) { return IsUsable(byte_tokens_[byte], banned); })) {
      for (const uint8_t byte : character) ids.push_back(byte_tokens_[byte]);
    } else if (options_.unknown != kNoToken) {
      if (std::exchange(unknown_waits, true) && !options_.fuse_unknown) ids.push_back(options_.unknown);
    }
  }
  if (unknown_waits) ids.push_back(options_.unknown);
}

void Bpe::ApplyMerges(std::span<int32_t> symbols, const std::vector<bool>& banned) const {
  struct Link {
    int32_t previous;
    int32_t next;
  };
  const auto count = static_cast<int32_t>(symbols.size());
  std::vector<Link> links(count);
  using Candidate = std::pair<uint32_t, int32_t>;  // A merge's rank, and the position of its left symbol.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;

  const auto merge_at = [&](int32_t left) -> const Merge* {
    if (left < 0 || symbols[left] == kNoToken || links[left].next == count) return nullptr;
    const Merge& merge = merges_[SlotOf(symbols[left], symbols[links[left].next])];
    return IsUsable(merge.result, banned) ? &merge : nullptr;
  };
  const auto offer = [&](int32_t left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left);
  };

  for (int32_t position = 0; position < count; ++position) {
    links[position] = {.previous = position - 1, .next = position + 1};
    offer(position);
  }
  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // One of the two has since been merged.
    const int32_t right = links[left].next;
    symbols[left] = merge->result;
    symbols[right] = kNoToken;
    links[left].next = links[right].next;
    if (links[left].next != count) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
}

void Bpe::Encode(std::string_view word, const std::vector<bool>& banned, std::vector<int32_t>& ids) const {
  if (const int32_t id = options_.ignore_merges ? vocabulary_.Find(word) : kNoToken; IsUsable(id, banned)) {
    ids.push_back(id);
    return;
  }
  const size_t start = ids.size();
  // Growing by doubling would copy a very long word several times over.
  if (word.size() > ids.capacity()) ids.reserve(start + word.size());
  AppendCharacters(word, banned, ids);
  const std::span<int32_t> symbols = std::span(ids).subspan(start);
  if (symbols.size() <= kWindowSize) {
    ApplyMerges(symbols, banned);
    ids.erase(std::remove(ids.begin() + start, ids.end(), kNoToken), ids.end());
    return;
  }
  const std::vector<int32_t> merged = EncodeInWindows(symbols.size(), [&](size_t begin, size_t end) {
    std::vector<int32_t> window(symbols.begin() + begin, symbols.begin() + end);
    ApplyMerges(window, banned);
    std::vector<PlacedToken> tokens;
    for (size_t i = 0; i < window.size(); ++i) {
      if (window[i] != kNoToken) tokens.push_back({.id = window[i], .begin = begin + i});
    }
    return tokens;
  });
  ids.resize(start);
  ids.insert(ids.end(), merged.begin(), merged.end());
}

}  // namespace rote
