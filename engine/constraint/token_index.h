#ifndef ROTE_ENGINE_CONSTRAINT_TOKEN_INDEX_H_
#define ROTE_ENGINE_CONSTRAINT_TOKEN_INDEX_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/constraint/constraint.h"
#include "model/model.h"

namespace rote {

// As SampleRow::allowed.
using TokenMask = std::vector<uint32_t>;

// What decides which tokens a constrained answer may take next.
struct Allowed {
  std::shared_ptr<Constraint> constraint;  // Null for a free answer.
  Expression state = kNoText;
  bool end_tokens = false;
  bool opening_thought = false;
};

// A mask in short: the tokens that stay inside a JSON string and have up to `room` characters, and the listed ones.
struct TokenSet {
  uint32_t room = 0;
  std::vector<int32_t> listed;

  auto operator<=>(const TokenSet&) const = default;
};

// Tokens by their bytes, laid out depth first so that a walk skips a dead branch in one jump.
class TokenTrie {
 public:
  struct Token {
    std::string_view bytes;
    int32_t id = 0;
  };

  TokenTrie() = default;
  explicit TokenTrie(std::vector<Token> tokens);

  // The tokens that `from` can start with.
  std::vector<int32_t> Walk(Expressions& pool, Expression from) const;

 private:
  struct Node {
    uint32_t depth = 0;        // Of its parent.
    uint32_t end = 0;          // Of its subtree, in nodes_.
    uint32_t first_token = 0;  // Those that end here run up to the next node's first.
    uint8_t byte = 0;
  };

  std::vector<Node> nodes_;  // The last is only there for its first_token.
  std::vector<int32_t> tokens_;
  size_t longest_ = 0;
};

// Finds the tokens that a constraint allows. Control tokens never count as text.
class TokenIndex {
 public:
  // The model has a tokenizer.
  explicit TokenIndex(const Model& model);

  [[nodiscard]] TokenSet Find(const Allowed& allowed) const;
  [[nodiscard]] TokenMask MaskOf(const TokenSet& tokens) const;
  // The tokens that start with `tail` and a quote.
  [[nodiscard]] std::span<const TokenTrie::Token> ClosingAfter(std::string_view tail) const;
  [[nodiscard]] size_t mask_words() const { return inside_up_to_.begin()->second.size(); }

 private:
  std::vector<int32_t> end_tokens_;
  std::optional<int32_t> opening_thought_;
  TokenTrie all_;
  std::vector<TokenTrie::Token> with_quote_;  // In the order of their bytes.
  // Inside a JSON string nearly every token is allowed, and a walk would visit them all. But there only the count of
  // characters matters. So tokens that stay inside are in masks by that count, and those that close the string are
  // walked with each character before the quote spelled as "a".
  std::map<uint32_t, TokenMask> inside_up_to_;
  TokenTrie closing_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_TOKEN_INDEX_H_
