#include "engine/check/near_match.h"

#include <algorithm>
#include <limits>

#include "engine/generation.h"
#include "engine/request_json.h"

namespace rote {
namespace {

void KeepAllowed(const TokenMask& mask, std::span<const int32_t> recorded, std::span<float> logits) {
  const auto is_allowed = [&](int token) { return token < std::ssize(logits) && HasToken(mask.data(), token); };
  if (std::ranges::none_of(recorded, is_allowed)) throw InputError("the recorded answer breaks the schema or choices");
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (!is_allowed(token)) logits[token] = std::numeric_limits<float>::lowest();
  }
}

}  // namespace

Gap WidestGap(const Request& request, std::span<const int32_t> answer, const Model& model, Scorer& scorer) {
  const auto impossible = [] { return InputError("the recorded answer goes on past this request's end"); };
  if (std::ssize(answer) > request.max_tokens) throw impossible();
  CheckVocabulary(answer, model.spec);
  std::vector<int32_t> tokens = request.prompt;
  tokens.insert(tokens.end(), answer.begin(), answer.end());

  // It follows the recorded answer, to know the penalties and the end.
  Request without_logprobs = request;
  without_logprobs.logprobs = -1;
  const auto end_tokens = request.ignore_eos ? std::span<const int32_t>() : model.defaults.end_tokens;
  Generation generation(without_logprobs, model.tokenizer.get(), end_tokens, static_cast<int>(tokens.size()) + 1,
                        nullptr);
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
    for (const auto [token, times] : seen) logits[token] = Penalise(logits[token], request.sampling, times);
    if (const std::optional<Allowed> allowed = generation.NextAllowed(); allowed && token_index) {
      KeepAllowed(token_index->MaskOf(token_index->Find(*allowed)), at_end ? end_tokens : answer.subspan(position, 1),
                  logits);
    }

    float recorded = std::numeric_limits<float>::lowest();
    for (const int32_t token : at_end ? end_tokens : answer.subspan(position, 1)) {
      if (token < model.spec.vocab) recorded = std::max(recorded, logits[token]);
    }
    if (const float nats = std::ranges::max(logits) - recorded; nats > widest.nats) widest = {nats, position};
    if (at_end && end_tokens.empty()) throw InputError("the recorded answer ends before this request can");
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
