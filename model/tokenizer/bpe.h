#ifndef ROTE_MODEL_TOKENIZER_BPE_H_
#define ROTE_MODEL_TOKENIZER_BPE_H_

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rote {

inline constexpr int32_t kNoToken = -1;

// Tokens by id and ids by token.
class Vocabulary {
 public:
  // An empty string is an unused id. Throws ModelError if a token appears twice.
  explicit Vocabulary(std::vector<std::string> tokens);

  [[nodiscard]] const std::vector<std::string>& tokens() const { return tokens_; }
  // kNoToken if there is none.
  [[nodiscard]] int32_t Find(std::string_view token) const { return slots_[SlotOf(token)]; }

 private:
  [[nodiscard]] size_t SlotOf(std::string_view token) const;

  std::vector<std::string> tokens_;
  std::vector<int32_t> slots_;  // Open addressing: a node per token would dominate the time to load.
};

// The token that stands for one byte where a vocabulary lacks a character, such as <0x0A>.
std::string ByteToken(uint8_t byte);

// Byte-pair encoding: a word starts as its characters, and the earliest merge that applies is made, leftmost first.
class Bpe {
 public:
  using MergeRule = std::pair<std::string_view, std::string_view>;

  struct Options {
    int32_t unknown = kNoToken;  // Without it, characters that have no token are dropped.
    bool fuse_unknown = false;
    bool byte_fallback = false;
    bool ignore_merges = false;  // A word that is itself a token is not merged.
  };

  // Throws ModelError if a rule's parts or result are not in the vocabulary.
  Bpe(Vocabulary vocabulary, std::span<const MergeRule> rules, Options options);

  [[nodiscard]] const Vocabulary& vocabulary() const { return vocabulary_; }

  // Appends the word's ids, as if the tokens set in `banned` (which may be empty) did not exist.
  void Encode(std::string_view word, const std::vector<bool>& banned, std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    int32_t left = kNoToken;
    int32_t right = kNoToken;
    int32_t result = kNoToken;
    uint32_t rank = 0;
  };

  [[nodiscard]] size_t SlotOf(int32_t left, int32_t right) const;
  void AppendCharacters(std::string_view word, const std::vector<bool>& banned, std::vector<int32_t>& ids) const;
  // Leaves kNoToken in the place of each symbol that joined the one to its left.
  void ApplyMerges(std::span<int32_t> symbols, const std::vector<bool>& banned) const;

  Vocabulary vocabulary_;
  Options options_;
  std::vector<Merge> merges_;  // Open addressing, by left and right.
  std::array<int32_t, 256> byte_tokens_{};
};

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_BPE_H_
