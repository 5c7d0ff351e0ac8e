#include "engine/constraint/token_index.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <string>

#include "engine/constraint/json_strings.h"
#include "kernels/tensor.h"

namespace rote {
namespace {

constexpr size_t kMostCharactersInMasks = 256;  // Bounds the count of masks. Longer tokens are walked.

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

// A token, read from inside a JSON string.
struct InString {
  size_t characters = 0;     // With one that it only starts, as that needs room too.
  std::string_view closing;  // The quote that ends the string and all after it, or nothing.
};

// `content` is any count of a string's characters. Nothing if the token cannot be in a string.
std::optional<InString> ReadInString(std::string_view bytes, Expressions& pool, Expression content) {
  InString read;
  Expression state = content;
  for (; !bytes.empty() && (state != content || bytes[0] != '"'); bytes.remove_prefix(1)) {
    read.characters += state == content ? 1 : 0;
    state = pool.After(state, bytes[0]);
    if (state == kNoText) return std::nullopt;
  }
  read.closing = bytes;
  return read;
}

}  // namespace

TokenTrie::TokenTrie(std::vector<Token> tokens) {
  SortByBytes(tokens);
  std::vector<uint32_t> open;  // The nodes that spell the last token.
  const auto close_from = [&](size_t depth) {
    for (; open.size() > depth; open.pop_back()) nodes_[open.back()].end = nodes_.size();
  };
  std::string_view last;
  for (const auto& [bytes, id] : tokens) {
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

std::vector<int32_t> TokenTrie::Walk(Expressions& pool, Expression from) const {
  std::vector<int32_t> found;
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
    found.insert(found.end(), tokens_.begin() + node.first_token, tokens_.begin() + nodes_[index].first_token);
  }
  return found;
}

TokenIndex::TokenIndex(const Model& model) {
  const Tokenizer& tokenizer = *model.tokenizer;
  const int size = model.spec.vocab;
  const std::vector<int32_t>& end_tokens = model.defaults.end_tokens;
  const std::optional<ThinkingMarks>& thinking = model.thinking;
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
  all_ = TokenTrie(tokens);
  std::ranges::copy_if(tokens, std::back_inserter(with_quote_),
                       [](const TokenTrie::Token& token) { return token.bytes.find('"') != std::string_view::npos; });
  SortByBytes(with_quote_);

  Expressions pool;
  const Expression string_content = pool.Repeat(StringCharacter(pool), 0, kUnbounded);
  const TokenMask none(CeilDiv(size, 32));
  inside_up_to_[0] = none;
  std::deque<std::string> spellings;
  std::vector<TokenTrie::Token> closing;
  for (const auto& [bytes, id] : tokens) {
    const std::optional<InString> read = ReadInString(bytes, pool, string_content);
    if (!read) continue;
    if (read->closing.empty() && read->characters <= kMostCharactersInMasks) {
      Allow(id, inside_up_to_.try_emplace(read->characters, none).first->second);
    } else {
      closing.push_back({spellings.emplace_back(read->characters, 'a').append(read->closing), id});
    }
  }
  closing_ = TokenTrie(closing);
  const TokenMask* shorter = &none;
  for (auto& [characters, mask] : inside_up_to_) {
    std::ranges::transform(mask, *shorter, mask.begin(), std::bit_or());
    shorter = &mask;
  }
}

TokenSet TokenIndex::Find(const Allowed& allowed) const {
  Expressions& pool = allowed.constraint->pool();
  const std::optional<uint32_t> room = pool.LeadingRepeats(allowed.state, allowed.constraint->string_character());
  TokenSet tokens{.room = std::prev(inside_up_to_.upper_bound(room.value_or(0)))->first,
                  .listed = (room ? closing_ : all_).Walk(pool, allowed.state)};
  if (allowed.end_tokens) tokens.listed.insert(tokens.listed.end(), end_tokens_.begin(), end_tokens_.end());
  if (allowed.opening_thought && opening_thought_) tokens.listed.push_back(*opening_thought_);
  return tokens;
}

std::span<const TokenTrie::Token> TokenIndex::ClosingAfter(std::string_view tail) const {
  const std::string start = std::string(tail) + '"';
  return std::ranges::equal_range(with_quote_, std::string_view(start), {},
                                  [&](const TokenTrie::Token& token) { return token.bytes.substr(0, start.size()); });
}

TokenMask TokenIndex::MaskOf(const TokenSet& tokens) const {
  TokenMask mask = inside_up_to_.at(tokens.room);
  for (const int32_t token : tokens.listed) Allow(token, mask);
  return mask;
}

}  // namespace rote
