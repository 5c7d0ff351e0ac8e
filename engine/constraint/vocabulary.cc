#include "engine/constraint/vocabulary.h"

#include <algorithm>
#include <iterator>
#include <tuple>

#include "engine/constraint/json_strings.h"
#include "kernels/tensor.h"
#include "model/tokenizer/unicode.h"

namespace rote {
namespace {

constexpr size_t kLongestPlainToken = 256;  // Bounds the count of masks. Longer tokens are walked.

void Allow(int32_t token, TokenMask& mask) { mask[token / 32] |= 1U << token % 32; }

// Most comparisons are settled by the first eight bytes, without a look at the tokenizer's memory.
void SortByBytes(std::vector<TokenTrie::Token>& tokens) {
  std::vector<std::pair<uint64_t, TokenTrie::Token>> keyed;
  keyed.reserve(tokens.size());
  for (const TokenTrie::Token& token : tokens) {
    uint64_t key = 0;
    for (size_t i = 0; i < sizeof(key); ++i) {
      key = key << 8 | (i < token.bytes.size() ? static_cast<uint8_t>(token.bytes[i]) : 0);
    }
    keyed.emplace_back(key, token);
  }
  std::ranges::sort(keyed, [](const auto& a, const auto& b) {
    return a.first != b.first ? a.first < b.first : a.second.bytes < b.second.bytes;
  });
  std::ranges::transform(keyed, tokens.begin(), [](const auto& entry) { return entry.second; });
}

}  // namespace

TokenTrie::TokenTrie(std::span<const Token> sorted) {
  std::vector<uint32_t> open;  // The nodes that spell the last token.
  const auto close_from = [&](size_t depth) {
    for (; open.size() > depth; open.pop_back()) nodes_[open.back()].end = nodes_.size();
  };
  std::string_view last;
  for (const auto& [bytes, id] : sorted) {
    close_from(std::ranges::mismatch(bytes, last).in1 - bytes.begin());
    for (auto depth = static_cast<uint32_t>(open.size()); depth < bytes.size(); ++depth) {
      open.push_back(nodes_.size());
      nodes_.push_back({.depth = depth,
                        .first_token = static_cast<uint32_t>(tokens_.size()),
                        .byte = static_cast<uint8_t>(bytes[depth])});
    }
    tokens_.push_back(id);
    longest_ = std::max(longest_, bytes.size());
    last = bytes;
  }
  close_from(0);
  nodes_.push_back({.first_token = static_cast<uint32_t>(tokens_.size())});
}

void TokenTrie::Mark(Expressions& pool, Expression from, TokenMask& mask) const {
  std::vector<Expression> states(longest_ + 1, from);  // By depth.
  for (size_t index = 0; index + 1 < nodes_.size();) {
    const Node& node = nodes_[index];
    const Expression state = pool.After(states[node.depth], node.byte);
    if (state == kNoText) {
      index = node.end;
      continue;
    }
    states[node.depth + 1] = state;
    ++index;
    for (uint32_t token = node.first_token; token < nodes_[index].first_token; ++token) Allow(tokens_[token], mask);
  }
}

Vocabulary::Vocabulary(const Model& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const int size = model.spec.vocab;
  const std::vector<int32_t>& end_tokens = model.defaults.end_tokens;
  const std::optional<ThinkingTokens>& thinking = model.thinking;
  std::ranges::copy_if(end_tokens, std::back_inserter(end_tokens_), [&](int32_t id) { return id >= 0 && id < size; });
  if (thinking && thinking->open < size) opening_thought_ = thinking->open;
  std::vector<TokenTrie::Token> tokens;
  for (int32_t id = 0; id < std::min(size, tokenizer.size()); ++id) {
    const bool is_control = tokenizer.IsSpecial(id) || std::ranges::count(end_tokens, id) > 0 ||
                            (thinking && (id == thinking->open || id == thinking->close));
    if (const std::string_view bytes = tokenizer.TokenBytes(id); !is_control && !bytes.empty()) {
      tokens.push_back({bytes, id});
    }
  }
  SortByBytes(tokens);
  all_ = TokenTrie(tokens);

  Expressions pool;
  const Expression string_content = pool.Repeat(StringCharacter(pool), 0, kUnbounded);
  const TokenMask none(CeilDiv(size, 32));
  plain_up_to_[0] = none;
  std::vector<TokenTrie::Token> not_plain;
  for (const auto& [bytes, id] : tokens) {
    const auto* special = std::ranges::find_if(bytes, [](char byte) { return byte == '"' || byte == '\\'; });
    if (pool.After(string_content, {bytes.begin(), special}) == kNoText) continue;
    if (special != bytes.end() || bytes.size() > kLongestPlainToken) {
      not_plain.push_back({bytes, id});
    } else {
      // A character that the token only starts needs room too.
      const size_t characters = bytes.size() - std::ranges::count_if(bytes, IsContinuation);
      Allow(id, plain_up_to_.try_emplace(characters, none).first->second);
    }
  }
  not_plain_ = TokenTrie(not_plain);
  const TokenMask* shorter = &none;
  for (auto& [characters, mask] : plain_up_to_) {
    std::ranges::transform(mask, *shorter, mask.begin(), std::bit_or());
    shorter = &mask;
  }
}

TokenMask Vocabulary::MaskOf(const Allowed& allowed) const {
  Expressions& pool = allowed.constraint->pool();
  const std::optional<uint32_t> room = pool.LeadingRepeats(allowed.state, allowed.constraint->string_character());
  TokenMask mask = std::prev(plain_up_to_.upper_bound(room.value_or(0)))->second;
  (room ? not_plain_ : all_).Mark(pool, allowed.state, mask);
  if (allowed.end_tokens) {
    for (const int32_t token : end_tokens_) Allow(token, mask);
  }
  if (allowed.opening_thought && opening_thought_) Allow(*opening_thought_, mask);
  return mask;
}

}  // namespace rote
