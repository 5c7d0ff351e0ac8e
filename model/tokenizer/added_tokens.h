#ifndef ROTE_MODEL_TOKENIZER_ADDED_TOKENS_H_
#define ROTE_MODEL_TOKENIZER_ADDED_TOKENS_H_

#include <bitset>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "model/tokenizer/marked_text.h"

namespace rote {

// Whether a token is known by sight to end a turn or a text, whatever its file says.
bool LooksLikeEnd(std::string_view token);

// A token that is found in the text as a whole, before the rest is split and merged.
struct AddedToken {
  // Whether a user's text must never become this token: it is special, or a turn marker that its file forgot to flag.
  [[nodiscard]] bool IsControl() const;

  int32_t id = 0;
  std::string content;  // Valid UTF-8, not empty.
  bool special = false;
  bool normalized = false;   // Is sought after normalisation.
  bool single_word = false;  // Does not match next to a word character.
  bool lstrip = false;       // Takes the white space before it.
  bool rstrip = false;       // Takes the white space after it.
  bool marks_tool = false;   // Set for the matcher.
};

class AddedTokenMatcher {
 public:
  explicit AddedTokenMatcher(std::vector<AddedToken> tokens);

  // Walks the text in order, taking the leftmost, then longest, token each time. `on_text` gets the stretches between
  // tokens, with their offsets.
  void Split(const MarkedText& text, const std::function<void(int32_t)>& on_token,
             const std::function<void(const MarkedText&, size_t)>& on_text) const;

 private:
  [[nodiscard]] const AddedToken* LongestAt(const MarkedText& text, size_t offset) const;

  std::vector<AddedToken> tokens_;  // Sorted by content.
  std::bitset<256> first_bytes_;
};

}  // namespace rote

#endif  // ROTE_MODEL_TOKENIZER_ADDED_TOKENS_H_
