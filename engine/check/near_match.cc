#include "engine/check/near_match.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "engine/answer/generation.h"
#include "engine/request/resolver.h"

namespace rote {
namespace {

// Returns whether one of `given` is allowed.
bool KeepAllowed(const TokenMask& mask, std::span<const int32_t> given, std::span<float> logits) {
  const auto is_allowed = [&](int token) { return token < std::ssize(logits) && HasToken(mask.data(), token); };
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (!is_allowed(token)) logits[token] = std::numeric_limits<float>::lowest();
  }
  return std::ranges::any_of(given, is_allowed);
}

}  // namespace

Gap WidestGap(const Request& request, std::span<const int32_t> answer, std::string_view name, const Model& model,
              Scorer& scorer) {
  const auto impossible = [&] { return InputError(fmt::format("{} goes on past this request's end", name)); };
  if (std::ssize(answer) > request.max_tokens) throw impossible();
  CheckVocabulary(answer, model.spec);
  std::vector<int32_t> tokens = request.prompt;
  tokens.insert(tokens.end(), answer.begin(), answer.end());

  // It follows the answer, to know the penalties and the end.
  Request without_logprobs = request;
  without_logprobs.logprobs = -1;
  Generation generation(without_logprobs, model.tokenizer.get(), model.defaults.end_tokens,
                        static_cast<int>(tokens.size()) + 1, nullptr);
  const std::span<const int32_t> end_tokens = generation.end_tokens();
  if (model.thinking) generation.SeparateThinking(request, *model.thinking, nullptr);
  std::optional<TokenIndex> token_index;
  if (request.constraint != nullptr) token_index.emplace(model);
  bool ended = false;

  Gap widest;
  int position = 1 - static_cast<int>(request.prompt.size());
  const auto weigh = [&](std::span<const float> row) {
    const bool at_end = position == std::ssize(answer);
    if (ended && at_end) return;
    if (ended) throw impossible();
    std::vector<float> logits(row.begin(), row.end());
    std::vector<SeenToken> seen;
    generation.NextSample(seen);
    for (const SeenToken& entry : seen) logits[entry.token] = Penalise(logits[entry.token], request.sampling, entry);
    const std::span<const int32_t> given = at_end ? end_tokens : answer.subspan(position, 1);
    if (given.empty()) throw InputError(fmt::format("{} ends before this request can", name));
    const Allowed allowed = generation.NextAllowed();
    if (token_index && allowed.constraint &&
        !KeepAllowed(token_index->MaskOf(token_index->Find(allowed)), given, logits)) {
      throw InputError(fmt::format("{} breaks the schema or choices", name));
    }

    float logit = std::numeric_limits<float>::lowest();
    for (const int32_t token : given) logit = std::max(logit, logits[token]);
    if (const float nats = std::ranges::max(logits) - logit; nats > widest.nats) widest = {nats, position};
    if (at_end) return;
    if (std::ranges::find(end_tokens, answer[position]) != end_tokens.end()) throw impossible();
    ended = generation.Accept(answer[position], nullptr);
  };
  // Score throws for logits that are not finite.
  scorer.Score(tokens, static_cast<int>(request.prompt.size()), request.tiles, [&](std::span<const float> rows) {
    for (; !rows.empty(); rows = rows.subspan(model.spec.vocab), ++position) {
      if (position >= 0) weigh(rows.first(model.spec.vocab));
    }
  });
  return widest;
}

}  // namespace rote
