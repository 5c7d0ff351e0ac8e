#include "engine/scorer.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace rote {

Scorer::Scorer(const Model& model, Backend& backend, const EngineOptions& options, int longest_text)
    : vocab_(model.spec.vocab),
      short_length_(model.spec.ropes.front().short_length),
      chunk_(std::min(std::max(PrefillChunk(options, backend), LongestUnsplitSpan(model)), longest_text)),
      executor_(model, backend,
                {.prompt_rows = chunk_,
                 .generated_rows = 1,
                 .sampled_rows = chunk_,
                 .sequence_length = longest_text,
                 .kv_tokens = longest_text,
                 .general_attention = options.general_attention}) {}

std::vector<TokenLogprobs> Scorer::Score(std::span<const int32_t> tokens, int prompt_length, const PromptTiles& tiles,
                                         const LogitsListener& on_logits) {
  const int length = static_cast<int>(tokens.size());
  StepPlan plan;
  plan.pages.resize(CeilDiv(length, kPageTokens));
  std::iota(plan.pages.begin(), plan.pages.end(), 0);

  std::vector<TokenLogprobs> scores;
  std::vector<float> logits;
  int rope_offset = RopeOffset(std::min(prompt_length, length), short_length_);
  for (int first = 0; first < length;) {
    if (RopeOffset(first + 1, short_length_) > rope_offset) {
      rope_offset = short_length_;
      first = 0;
    }
    const Role role = first < prompt_length ? Role::kPrompt : Role::kGenerated;
    int count = role == Role::kPrompt ? std::min(chunk_, prompt_length - first) : 1;
    if (const ImageSpan* span = SpanAcross(tiles.spans, first + count)) count = span->first - first;
    plan.pieces = {{.role = role, .first_position = first, .count = count, .rope_offset = rope_offset}};
    const bool is_repeat = first < std::ssize(scores);
    if (!is_repeat) plan.pieces.front().sampled = count;
    plan.tokens.assign(tokens.begin() + first, tokens.begin() + first + count);
    executor_.Forward(plan, [&](SequenceId /*sequence*/) { return &tiles; });
    if (is_repeat) {
      first += count;
      continue;
    }
    if (on_logits) {
      logits.resize(static_cast<size_t>(count) * vocab_);
      executor_.DownloadLogits(logits);
      on_logits(logits);
    }

    // The text's last row has nothing to score, nor has one before an image token beyond the vocabulary. They are
    // checked like the others.
    std::vector<SampleRow> rows(count, {.top_logprobs = 1});
    for (int row = 0; row < count && first + row + 1 < length; ++row) {
      if (const int32_t next = tokens[first + row + 1]; next < vocab_) rows[row].forced_token = next;
    }
    executor_.StartSampling(rows, {});
    const SampledTokens& sampled = executor_.FinishSampling();
    for (int row = 0; row < count; ++row) {
      if (sampled.tokens[row] == kNonFiniteLogits) {
        throw ModelError(fmt::format("the model's logits are not finite at position {}", first + row));
      }
      const SampleLogprobs& logprobs = sampled.logprobs[row];
      scores.push_back(
          {.chosen = {.token = sampled.tokens[row], .logprob = logprobs.chosen}, .top = {logprobs.top[0]}});
    }
    first += count;
  }
  scores.pop_back();
  return scores;
}

}  // namespace rote
