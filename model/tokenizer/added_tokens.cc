#include "model/tokenizer/added_tokens.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "model/support/unicode.h"

namespace rote {
namespace {

std::span<const MarkedSpan> UserSpansFrom(const MarkedText& text, size_t offset) {
  return {std::ranges::upper_bound(text.user_spans, offset, {}, &MarkedSpan::end), text.user_spans.end()};
}

// Whether those who wrote these bytes may spell the token.
bool MayMatch(const AddedToken& token, const MarkedText& text, size_t offset) {
  for (const MarkedSpan& span : UserSpansFrom(text, offset)) {
    if (span.begin >= offset + token.content.size()) break;
    if (token.special || (token.marks_tool && span.author == Author::kOutsider)) return false;
  }
  return true;
}

MarkedText Slice(const MarkedText& text, size_t begin, size_t end) {
  MarkedText slice{.text = text.text.substr(begin, end - begin)};
  for (const MarkedSpan& span : UserSpansFrom(text, begin)) {
    if (span.begin >= end) break;
    slice.user_spans.push_back({std::max(span.begin, begin) - begin, std::min(span.end, end) - begin, span.author});
  }
  return slice;
}

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && IsWordCharacter(LastCharacter(text.substr(0, begin)).code)) ||
         (end < text.size() && IsWordCharacter(FirstCharacter(text.substr(end)).code));
}

size_t SkipSpaceBackwards(std::string_view text, size_t offset, size_t limit) {
  while (offset > limit) {
    const Character character = LastCharacter(text.substr(0, offset));
    if (!IsWhiteSpace(character.code)) break;
    offset -= character.size;
  }
  return offset;
}

size_t SkipSpace(std::string_view text, size_t offset) {
  while (offset < text.size()) {
    const Character character = FirstCharacter(text.substr(offset));
    if (!IsWhiteSpace(character.code)) break;
    offset += character.size;
  }
  return offset;
}

}  // namespace

bool LooksLikeEnd(std::string_view token) {
  constexpr auto kEnds = std::to_array<std::string_view>({"<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>",
                                                          "<|endoftext|>", "<|end|>", "<end_of_turn>", "<eos>"});
  return std::ranges::count(kEnds, token) > 0;
}

bool AddedToken::IsControl() const {
  constexpr auto kTurnMarkers = std::to_array<std::string_view>(
      {"<|im_start|>", "<|im_sep|>", "<start_of_turn>", "<|start_header_id|>", "<|end_header_id|>", "<|system|>",
       "<|user|>", "<|assistant|>", "<｜System｜>", "<｜User｜>", "<｜Assistant｜>", "[INST]", "[/INST]"});
  return special || LooksLikeEnd(content) || std::ranges::count(kTurnMarkers, content) > 0;
}

AddedTokenMatcher::AddedTokenMatcher(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) first_bytes_.set(static_cast<uint8_t>(token.content[0]));
}

const AddedToken* AddedTokenMatcher::LongestAt(const MarkedText& text, size_t offset) const {
  const std::string_view rest = std::string_view(text.text).substr(offset);
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> candidates = tokens_;  // Those that start with the bytes read so far, and go on.
  for (size_t size = 1; size <= rest.size() && !candidates.empty(); ++size) {
    const auto last_byte = [size](const AddedToken& token) { return static_cast<uint8_t>(token.content[size - 1]); };
    candidates = std::ranges::equal_range(candidates, static_cast<uint8_t>(rest[size - 1]), {}, last_byte);
    for (; !candidates.empty() && candidates.front().content.size() == size; candidates = candidates.subspan(1)) {
      if (MayMatch(candidates.front(), text, offset)) longest = &candidates.front();
    }
  }
  return longest;
}

void AddedTokenMatcher::Split(const MarkedText& text, const std::function<void(int32_t)>& on_token,
                              const std::function<void(const MarkedText&, size_t)>& on_text) const {
  const std::string_view bytes = text.text;
  size_t done = 0;
  size_t space_end = 0;  // Keeps a run of white space from being read again for each token in it.
  const auto emit_text = [&](size_t end) {
    if (done >= end) return;
    if (end - done == bytes.size()) return on_text(text, 0);  // Spares a copy.
    on_text(Slice(text, done, end), done);
  };
  // As in the tokenizers library, the search resumes after the token itself, not after the space it took.
  for (size_t offset = 0; offset < bytes.size();) {
    const size_t begin = offset;
    const AddedToken* token = first_bytes_[static_cast<uint8_t>(bytes[begin])] ? LongestAt(text, begin) : nullptr;
    offset += token == nullptr ? 1 : token->content.size();
    if (token == nullptr || (token->single_word && TouchesWord(bytes, begin, offset))) continue;
    emit_text(token->lstrip ? SkipSpaceBackwards(bytes, begin, done) : begin);
    on_token(token->id);
    if (token->rstrip) space_end = SkipSpace(bytes, std::max(offset, space_end));
    done = token->rstrip ? space_end : offset;
  }
  emit_text(bytes.size());
}

}  // namespace rote
