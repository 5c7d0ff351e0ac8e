#include "model/tokenizer/pipeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "kernels/error.h"
#include "model/support/unicode.h"
#include "model/tokenizer/file_limits.h"

namespace rote {
namespace {

AddedTokenMatcher MakeMatcher(const TokenizerParts& parts, bool normalized) {
  std::vector<AddedToken> tokens;
  for (AddedToken token : parts.added_tokens) {
    if (token.normalized != normalized) continue;
    CheckAtMost(token.content.size(), kMaxAddedTokenBytes, fmt::format("added token {}", token.id), "bytes");
    token.special = token.IsControl();  // Normalising may change its looks.
    token.marks_tool = LooksLikeToolMarker(token.content);
    if (normalized) token.content = parts.normalizer.Apply({.text = token.content}).text;
    tokens.push_back(std::move(token));
  }
  return AddedTokenMatcher(std::move(tokens));
}

void CheckText(std::string_view text) {
  constexpr size_t kMaxBytes = size_t{256} << 20;  // Positions in a word are 32-bit, and normalising can triple it.
  if (text.size() > kMaxBytes) {
    throw InputError(fmt::format("the text has {}; the limit is {}", FormatBytes(text.size()), FormatBytes(kMaxBytes)));
  }
  if (const size_t offset = ValidUtf8Size(text); offset < text.size()) {
    throw InputError(fmt::format("the text is not valid UTF-8 at byte {}", offset));
  }
}

class Pipeline final : public Tokenizer {
 public:
  explicit Pipeline(TokenizerParts parts)
      : parts_(std::move(parts)),
        raw_tokens_(MakeMatcher(parts_, /*normalized=*/false)),
        normalized_tokens_(MakeMatcher(parts_, /*normalized=*/true)),
        special_(parts_.token_bytes.size()),
        control_(parts_.token_bytes.size()) {
    for (const AddedToken& token : parts_.added_tokens) {
      if (token.special) special_[token.id] = true;
      if (token.IsControl() || LooksLikeToolMarker(token.content)) control_[token.id] = true;
    }
  }

  [[nodiscard]] std::vector<int32_t> Encode(const MarkedText& text, bool add_special) const override {
    CheckText(text.text);
    std::vector<int32_t> ids;
    const auto on_token = [&](int32_t id) { ids.push_back(id); };
    raw_tokens_.Split(text, on_token, [&](const MarkedText& raw, size_t raw_offset) {
      normalized_tokens_.Split(parts_.normalizer.Apply(raw), on_token, [&](const MarkedText& plain, size_t offset) {
        EncodePlain(plain, raw_offset == 0 && offset == 0, ids);
      });
    });
    if (add_special) {
      const std::vector<int32_t>& before = parts_.ids_before;
      const bool has_start = std::ranges::mismatch(before, ids).in1 == before.end();
      if (!has_start) ids.insert(ids.begin(), before.begin(), before.end());
      ids.insert(ids.end(), parts_.ids_after.begin(), parts_.ids_after.end());
    }
    return ids;
  }

  [[nodiscard]] int size() const override { return static_cast<int>(parts_.token_bytes.size()); }
  [[nodiscard]] std::optional<int32_t> end_token() const override { return parts_.end_token; }
  [[nodiscard]] bool IsSpecial(int32_t token) const override { return Contains(token) && special_[token]; }
  [[nodiscard]] bool strips_leading_space() const override { return parts_.strips_leading_space; }

  [[nodiscard]] std::string_view TokenBytes(int32_t token) const override {
    return Contains(token) ? parts_.token_bytes[token] : std::string_view();
  }

 private:
  [[nodiscard]] bool Contains(int32_t token) const { return token >= 0 && token < size(); }

  void EncodePlain(const MarkedText& text, bool starts_text, std::vector<int32_t>& ids) const {
    // A control token may be in the vocabulary too, where merges or a whole-word match would reach it.
    const std::vector<bool> none;
    const std::vector<bool>& banned = text.user_spans.empty() ? none : control_;
    PreTokenize(parts_.pre_tokenizers, {text.text, starts_text},
                [&](Fragment word) { parts_.encode_word(word, banned, ids); });
  }

  TokenizerParts parts_;
  AddedTokenMatcher raw_tokens_;
  AddedTokenMatcher normalized_tokens_;
  std::vector<bool> special_;  // [size]
  std::vector<bool> control_;  // [size]
};

}  // namespace

// Normalises each user span apart from its surroundings, to learn where it lands.
MarkedText Normalizer::Apply(const MarkedText& text) const {
  const std::string_view bytes = text.text;
  MarkedText result{.text = prefix};
  size_t done = 0;
  const auto append_until = [&](size_t end) {
    const std::string_view part = bytes.substr(done, end - done);
    const std::string composed = nfc ? ToNfc(part) : "";
    const std::string_view normal = nfc ? composed : part;
    result.text += mark_spaces ? ReplaceAll(normal, " ", kSpaceMark) : normal;
    done = end;
    return result.text.size();
  };
  for (auto [begin, end, author] : text.user_spans) {
    if (end <= done) continue;
    // A character composed with a user's is the user's.
    while (nfc && begin > done && !IsNfcBoundary(bytes, begin)) --begin;
    while (nfc && !IsNfcBoundary(bytes, end)) ++end;
    const size_t normalized_begin = append_until(std::max(begin, done));
    result.user_spans.push_back({.begin = normalized_begin, .end = append_until(end), .author = author});
  }
  append_until(bytes.size());
  return result;
}

WordEncoder BpeEncoder(std::shared_ptr<const Bpe> bpe) {
  return [bpe = std::move(bpe)](Fragment word, const std::vector<bool>& banned, std::vector<int32_t>& ids) {
    bpe->Encode(word.text, banned, ids);
  };
}

void InsistOnBos(TokenizerParts& parts) {
  const auto bos = std::ranges::find(parts.added_tokens, "<bos>", &AddedToken::content);
  if (parts.ids_before.empty() && bos != parts.added_tokens.end()) parts.ids_before = {bos->id};
}

std::unique_ptr<Tokenizer> AssembleTokenizer(TokenizerParts parts) {
  return std::make_unique<Pipeline>(std::move(parts));
}

std::string PieceBytes(std::string_view piece, bool byte_fallback) {
  if (byte_fallback && piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>')) {
    uint8_t byte = 0;
    if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr == &piece[5]) return {static_cast<char>(byte)};
  }
  return ReplaceAll(piece, kSpaceMark, " ");
}

}  // namespace rote
