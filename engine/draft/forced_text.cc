#include "engine/draft/forced_text.h"

#include <optional>
#include <string>

#include "model/support/unicode.h"

namespace rote {
namespace {

std::string TextForcedBy(const Allowed& allowed) {
  constexpr size_t kLongest = 128;
  Expressions& pool = allowed.constraint->pool();
  std::string text;
  for (Expression state = allowed.state; text.size() < kLongest && !pool.MatchesEmpty(state);) {
    const std::optional<uint8_t> byte = pool.OnlyFirstByte(state);
    if (!byte) break;
    text += static_cast<char>(*byte);
    state = pool.After(state, *byte);
  }
  return text.substr(0, ValidUtf8Size(text));
}

}  // namespace

void ForcedText::Extend(std::span<Draft> drafts) {
  for (Draft& draft : drafts) {
    const Allowed allowed = draft.generation->NextAllowed(draft.tokens);
    const std::string text = allowed.constraint != nullptr ? TextForcedBy(allowed) : "";
    if (text.empty()) continue;
    const std::vector<int32_t> tokens = EncodeAnswer(*tokenizer_, text, /*continues_text=*/true);
    for (const int32_t& token : tokens) draft.Add(token, &token == &tokens.back() ? last_odds_ : inner_odds_);
  }
}

}  // namespace rote
