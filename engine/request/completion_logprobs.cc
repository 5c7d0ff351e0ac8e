#include "engine/request/completion_logprobs.h"

#include <algorithm>
#include <utility>

#include "engine/request/result_json.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

Json EmptyLists() {
  Json lists = Json::object();
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"}) lists[key] = Json::array();
  return lists;
}

}  // namespace

CompletionLogprobs::CompletionLogprobs(const Tokenizer& tokenizer)
    : tokenizer_(&tokenizer), answer_(tokenizer, {.continues_text = true}), lists_(EmptyLists()) {}

void CompletionLogprobs::AddPrompt(std::string_view text, int32_t first, std::span<const TokenLogprobs> rest) {
  TextDecoder decoder(*tokenizer_, {.keep_special = true});
  const bool is_added_bos = tokenizer_->IsSpecial(first) && !text.starts_with(tokenizer_->TokenBytes(first));
  // A tokenizer may add a space, and drop or normalise characters, so a token's text is sought a little way ahead.
  constexpr size_t kReach = 16;
  size_t reach = kReach;
  const auto take = [&](std::string_view piece) {
    if (piece.starts_with(' ') && !text.starts_with(piece) && text.starts_with(piece.substr(1))) piece.remove_prefix(1);
    const size_t skipped = text.substr(0, reach + piece.size()).find(piece);
    if (skipped == std::string_view::npos || piece.empty()) {
      reach += 3 * piece.size();  // As a syllable's letters are, when apart.
      return std::string_view();
    }
    reach = kReach;
    characters_ += CountCharacters(text.substr(0, skipped));
    const std::string_view taken = text.substr(skipped, piece.size());
    text.remove_prefix(skipped + piece.size());
    return taken;
  };
  Add(first, nullptr, nullptr, is_added_bos ? "" : take(decoder.Push(first)));
  for (const TokenLogprobs& scored : rest) Add(scored, take(decoder.Push(scored.chosen.token)));
  characters_ += CountCharacters(text);
}

void CompletionLogprobs::AddAnswer(std::span<const TokenLogprobs> tokens) {
  for (const TokenLogprobs& scored : tokens) Add(scored, answer_.Push(scored.chosen.token));
}

Json CompletionLogprobs::Take() { return std::exchange(lists_, EmptyLists()); }

void CompletionLogprobs::Add(const TokenLogprobs& scored, std::string_view text) {
  const auto& [chosen, likeliest] = scored;
  Json top = Json::object();
  for (const auto& [token, logprob] : likeliest) top.emplace(TokenText(token, *tokenizer_), FloatJson(logprob));
  top.emplace(TokenText(chosen.token, *tokenizer_), FloatJson(chosen.logprob));
  Add(chosen.token, FloatJson(chosen.logprob), std::move(top), text);
}

void CompletionLogprobs::Add(int32_t token, Json logprob, Json top, std::string_view text) {
  lists_["tokens"].push_back(TokenText(token, *tokenizer_));
  lists_["token_logprobs"].push_back(std::move(logprob));
  lists_["top_logprobs"].push_back(std::move(top));
  lists_["text_offset"].push_back(characters_);
  characters_ += CountCharacters(text);
}

}  // namespace rote
