#include "engine/generation.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace rote {

Generation::Generation(const Request& request, const Tokenizer* tokenizer, std::span<const int32_t> end_tokens,
                       int kv_tokens, TextListener on_text)
    : sample_{.settings = request.sampling, .seed = request.seed, .top_logprobs = request.logprobs},
      max_tokens_(request.max_tokens),
      tokens_that_fit_(kv_tokens + 1 - static_cast<int>(request.prompt.size())),  // The last token needs no KV.
      kv_tokens_(kv_tokens),
      end_tokens_(request.ignore_eos ? std::span<const int32_t>() : end_tokens),
      stops_(request.stop),
      on_text_(std::move(on_text)) {
  if (tokenizer != nullptr) {
    decoder_.emplace(*tokenizer, TextDecoder::Options{.continues_text = request.continues_text});
    result_.text.emplace();
  }
  if (request.sampling.repetition_penalty != 1) {
    for (const int32_t token : request.prompt) NoteSeen(token, 0);
  }
}

void Generation::NoteSeen(int32_t token, int times_generated) {
  const auto [entry, is_new] = seen_index_.try_emplace(token, seen_.size());
  if (is_new) seen_.push_back({.token = token});
  seen_[entry->second].times_generated += times_generated;
}

SampleRow Generation::NextSample(std::vector<SeenToken>& seen) const {
  SampleRow row = sample_;
  row.output_position = static_cast<int32_t>(result_.tokens.size());
  row.first_seen = static_cast<int32_t>(seen.size());
  row.seen_count = static_cast<int32_t>(seen_.size());
  seen.insert(seen.end(), seen_.begin(), seen_.end());
  return row;
}

bool Generation::Accept(int32_t token, const SampleLogprobs* logprobs) {
  if (token == kNonFiniteLogits) {
    result_.error = ModelError("the model's logits are not finite; its weights are damaged or overflow their type");
    return End(FinishReason::kStop);
  }
  if (std::ranges::find(end_tokens_, token) != end_tokens_.end()) return End(FinishReason::kStop);

  result_.tokens.push_back(token);
  if (sample_.settings.has_penalties()) NoteSeen(token, 1);
  if (sample_.top_logprobs >= 0) {
    result_.logprobs.push_back({.chosen = {.token = token, .logprob = logprobs->chosen},
                                .top = {logprobs->top, logprobs->top + sample_.top_logprobs}});
  }
  if (decoder_) Emit(stops_.Push(decoder_->Push(token)));

  if (stops_.stopped()) return End(FinishReason::kStop);
  if (std::ssize(result_.tokens) == max_tokens_) return End(FinishReason::kLength);
  if (std::ssize(result_.tokens) == tokens_that_fit_) {
    result_.error = OutOfMemoryError(fmt::format(
        "the answer outgrew the KV cache of {} tokens; raise --kv-tokens, free memory or lower --max-tokens",
        kv_tokens_));
    return End(FinishReason::kLength);
  }
  return false;
}

void Generation::Emit(std::string_view text) {
  if (text.empty()) return;
  *result_.text += text;
  if (on_text_) on_text_(text);
}

bool Generation::End(FinishReason reason) {
  if (decoder_) {
    Emit(stops_.Push(decoder_->Finish()));
    Emit(stops_.Finish());
  }
  result_.finish_reason = stops_.stopped() ? FinishReason::kStop : reason;
  return true;
}

}  // namespace rote
