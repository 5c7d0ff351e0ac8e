#include "engine/answer/generation.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "engine/answer/responder.h"
#include "model/support/unicode.h"

namespace rote {

Generation::Generation(const Request& request, const Tokenizer* tokenizer, std::span<const int32_t> end_tokens,
                       int kv_tokens, TextListener on_text)
    : tokenizer_(tokenizer),
      sample_{.settings = request.sampling, .seed = request.seed, .top_logprobs = request.logprobs},
      min_tokens_(request.min_tokens),
      max_tokens_(request.max_tokens),
      answer_tokens_(request.answer_tokens),
      tokens_that_fit_(kv_tokens + 1 - static_cast<int>(request.prompt.size())),  // The last token needs no KV.
      kv_tokens_(kv_tokens),
      model_end_tokens_(end_tokens),
      end_tokens_(request.stop_tokens),
      keeps_special_(request.keeps_special),
      continues_text_(request.continues_text),
      stops_(request.stop),
      on_text_(std::move(on_text)),
      may_think_first_(request.may_think_first) {
  if (!request.ignore_eos) end_tokens_.insert(end_tokens_.end(), end_tokens.begin(), end_tokens.end());
  if (request.tool_use) calls_.emplace(*request.tool_use);
  for (const auto [token, bias] : request.biases) EntryFor(token).bias = bias;
  if (min_tokens_ > 0) {
    for (const int32_t token : end_tokens_) EntryFor(token);
  }
  if (tokenizer != nullptr) {
    const bool continues = request.continues_text || request.continues_message;
    decoder_.emplace(*tokenizer, TextDecoder::Options{.keep_special = true, .continues_text = continues});
    result_.text.emplace();
    if (request.constraint != nullptr) {
      const bool drops_space = tokenizer->strips_leading_space() && !request.continues_text;
      matcher_.emplace(request.constraint, drops_space ? Matcher::Padding::kSpace : Matcher::Padding::kNone);
    }
  }
  if (request.sampling.repetition_penalty != 1) {
    // The image token is no text, and may have no logit.
    const int32_t image_token = request.tiles.spans.empty() ? -1 : request.prompt[request.tiles.spans.front().first];
    for (const int32_t token : request.prompt) {
      if (token != image_token) NoteSeen(token, 0);
    }
  }
}

void Generation::SeparateThinking(const Request& request, const ThinkingMarks& marks, TextListener on_reasoning) {
  if (request.continues_text || request.is_past_thinking) return;
  thinking_ = Thinking(request, *tokenizer_, marks, std::move(on_reasoning));
  Emit(thinking_.TakeRecipient());
}

int Generation::length_limit() const {
  if (!answer_tokens_ || !thinking_.is_at_answer()) return max_tokens_;
  return std::min(max_tokens_, thinking_.token_count() + *answer_tokens_);
}

SeenToken& Generation::EntryFor(int32_t token) {
  const auto [entry, is_new] = seen_index_.try_emplace(token, seen_.size());
  if (is_new) seen_.push_back({.token = token, .times_generated = SeenToken::kUnseen});
  return seen_[entry->second];
}

void Generation::NoteSeen(int32_t token, int times_generated) {
  SeenToken& entry = EntryFor(token);
  entry.times_generated = std::max(entry.times_generated, 0) + times_generated;
}

SampleRow Generation::NextSample(std::vector<SeenToken>& seen, std::span<const int32_t> drafts) const {
  SampleRow row = sample_;
  row.output_position = static_cast<int32_t>(result_.tokens.size() + drafts.size());
  row.forced_token = thinking_.forced_token();
  row.first_seen = static_cast<int32_t>(seen.size());
  seen.insert(seen.end(), seen_.begin(), seen_.end());
  for (const int32_t token : drafts.first(sample_.settings.has_penalties() ? drafts.size() : 0)) {
    auto entry = std::ranges::find(seen.begin() + row.first_seen, seen.end(), token, &SeenToken::token);
    if (entry == seen.end()) entry = seen.insert(entry, {.token = token});
    entry->times_generated = std::max(entry->times_generated, 0) + 1;
  }
  row.seen_count = static_cast<int32_t>(seen.size()) - row.first_seen;
  if (row.output_position < min_tokens_) {
    for (const int32_t token : end_tokens_) {
      seen[row.first_seen + seen_index_.at(token)].bias = -std::numeric_limits<float>::infinity();
    }
  }
  return row;
}

Allowed Generation::NextAllowed(std::span<const int32_t> drafts) {
  if (!matcher_ || !thinking_.is_at_answer()) return {};
  Expressions& pool = matcher_->constraint()->pool();
  Expression state = matcher_->state();
  for (const int32_t token : drafts) state = pool.After(state, tokenizer_->TokenBytes(token));
  return Allowed{
      .constraint = matcher_->constraint(),
      .state = state,
      .end_tokens = !end_tokens_.empty() && pool.MatchesEmpty(state),
      .opening_thought = may_think_first_ && thinking_.may_open() && result_.tokens.empty() && drafts.empty()};
}

bool Generation::Accept(int32_t token, const SampleLogprobs* logprobs) {
  if (token == kNonFiniteLogits) return Fail(NonFiniteLogitsError());
  TokenLogprobs entry{.chosen = {.token = token}};
  if (sample_.top_logprobs >= 0) {
    entry.chosen.logprob = logprobs->chosen;
    entry.top.assign(logprobs->top, logprobs->top + sample_.top_logprobs);
  }
  if (token != thinking_.forced_token() && std::ranges::count(end_tokens_, token) > 0) {
    if (sample_.top_logprobs >= 0) result_.end_token = std::move(entry);
    return End(FinishReason::kStop);
  }
  Record(std::move(entry));
  AddText(token);
  return EndIfOver();
}

std::shared_ptr<const Labels> Generation::NextChoices(const Model& model) {
  if (!matcher_ || !thinking_.is_at_answer() || !matcher_->constraint()->is_choices()) return nullptr;
  return matcher_->constraint()->ChoiceLabels(model, continues_text_ || token_count() > 0);
}

// A token that is the last that fits ends the answer, whatever value it starts.
std::shared_ptr<const Labels> Generation::ValuesOpenedBy(int32_t token, const LoadedModel& loaded) {
  if (!matcher_ || !thinking_.is_at_answer() || token == kNonFiniteLogits || room() == 1) return nullptr;
  Constraint& constraint = *matcher_->constraint();
  const std::string_view bytes = tokenizer_->TokenBytes(token);
  for (size_t quote = bytes.find('"'); quote != std::string_view::npos; quote = bytes.find('"', quote + 1)) {
    const std::string_view opening = bytes.substr(0, quote + 1);
    const Expression state = constraint.pool().After(matcher_->state(), opening);
    if (!constraint.pool().IsFork(state) || !IsUtf8(opening)) continue;
    return constraint.ValueLabels(state, opening, loaded.model(), loaded.token_index());
  }
  return nullptr;
}

std::vector<bool> Generation::Fitting(const Labels& labels) {
  std::vector<bool> fitting;
  fitting.reserve(labels.labels.size());
  for (const Label& label : labels.labels) fitting.push_back(!label.closes || EndsBeforeNextValue(label.text));
  return fitting;
}

// Whether the text, which opens a value, is allowed and opens no second one: that must be chosen whole too.
bool Generation::EndsBeforeNextValue(std::string_view text) {
  Expressions& pool = matcher_->constraint()->pool();
  Expression state = matcher_->state();
  int forks = 0;
  for (const char byte : text) {
    state = pool.After(state, byte);
    forks += pool.IsFork(state) ? 1 : 0;
  }
  return state != kNoText && forks == 1;
}

bool Generation::may_lead_in() const {
  return skips_line_breaks_ || (may_think_first_ && thinking_.may_open() && token_count() == 0);
}

bool Generation::LeadsIn(int32_t token) const {
  if (!may_lead_in() || token == kNonFiniteLogits) return false;
  const std::string_view bytes = tokenizer_->TokenBytes(token);
  return skips_line_breaks_ ? !bytes.empty() && bytes.find_first_not_of('\n') == std::string_view::npos
                            : thinking_.Opens(token);
}

bool Generation::AcceptLabel(const Label& label, std::vector<TokenLogprobs> logprobs) {
  const bool fits = std::ssize(logprobs) <= room();
  if (!fits) logprobs.resize(room());
  // The text is the user's own, whatever the tokenizer's normaliser made of it.
  const bool is_choice = matcher_->constraint()->is_choices();
  const bool takes_text =
      fits && (is_choice || Decode(*tokenizer_, label.tokens, {.continues_text = true}) != label.text);
  for (TokenLogprobs& entry : logprobs) {
    if (!takes_text) AddText(entry.chosen.token);
    Record(std::move(entry));
  }
  if (!fits) return EndIfFull();
  if (takes_text) AddToAnswer(label.text);
  if (is_choice) return End(FinishReason::kStop);
  if (takes_text) matcher_->Feed(label.text);
  if (!label.closes) matcher_->CloseString();
  return EndIfOver();
}

bool Generation::Fail(Error error) {
  result_.error = std::move(error);
  return End(FinishReason::kStop);
}

void Generation::Record(TokenLogprobs token) {
  result_.tokens.push_back(token.chosen.token);
  if (sample_.settings.has_penalties()) NoteSeen(token.chosen.token, 1);
  if (sample_.top_logprobs < 0) return;
  if (on_logprobs_) on_logprobs_(token);
  result_.logprobs.push_back(std::move(token));
}

bool Generation::EndIfOver() {
  const bool is_matched =
      matcher_ && thinking_.is_at_answer() && (matcher_->state() == kEmptyText || matcher_->state() == kNoText);
  const bool has_called = calls_ && thinking_.is_at_answer() && calls_->HasItsOneCall();
  return stops_.stopped() || is_matched || has_called ? End(FinishReason::kStop) : EndIfFull();
}

bool Generation::EndIfFull() {
  if (token_count() < length_limit()) {
    if (token_count() != tokens_that_fit_) return false;
    result_.error = OutgrewCacheError(kv_tokens_);
  }
  return End(FinishReason::kLength);
}

void Generation::AddText(int32_t token) {
  if (!decoder_) return;
  const std::string_view bytes = tokenizer_->TokenBytes(token);
  const bool was_in_thought = thinking_.is_in_thought();
  const Thinking::Part part = thinking_.Take(token);
  if (part == Thinking::Part::kMark) return PassMark(was_in_thought);
  // A mark that is out of place shows, so that what it encloses cannot pass for the answer.
  const auto must_show = [&] {
    return part == Thinking::Part::kAnswer && (thinking_.IsMark(token) || (calls_ && calls_->Reads(bytes)));
  };
  const bool is_hidden = tokenizer_->IsSpecial(token) && !must_show() &&
                         (!keeps_special_ || std::ranges::count(model_end_tokens_, token) > 0);
  std::string text = is_hidden ? "" : decoder_->Push(token);
  if (part == Thinking::Part::kThought) return thinking_.AddText(text);
  if (matcher_) matcher_->Feed(bytes);
  if (skips_line_breaks_) {
    text.erase(0, text.find_first_not_of('\n'));
    skips_line_breaks_ = text.empty();
  }
  if (thinking_.may_open() && !matcher_ && bytes.find_first_not_of(" \t\r\n") == std::string_view::npos) {
    leading_space_ += text;
    return;
  }
  AddToAnswer(text);
  if (is_hidden) Emit(stops_.PushHidden(bytes, may_stop()));
}

void Generation::PassMark(bool ends_thought) {
  leading_space_.clear();
  if (ends_thought) thinking_.EndText(decoder_->Finish());
  if (!thinking_.is_at_answer()) return;
  skips_line_breaks_ = thinking_.marks_take_line_breaks();
  if (matcher_ && skips_line_breaks_) matcher_ = Matcher(matcher_->constraint(), Matcher::Padding::kLineBreaks);
  const std::string recipient = thinking_.TakeRecipient();
  if (recipient.empty()) return;
  if (matcher_) {
    result_.error = ModelError("the model called a tool in place of an answer within the schema or choices");
  }
  AddToAnswer(recipient);
}

void Generation::AddToAnswer(std::string_view text) {
  thinking_.RuleOut();
  Emit(stops_.Push(std::exchange(leading_space_, {}).append(text), may_stop()));
}

void Generation::Emit(std::string_view text) { calls_ ? Show(calls_->Push(text)) : Show(text); }

void Generation::Show(std::string_view text) {
  if (text.empty()) return;
  *result_.text += text;
  if (on_text_) on_text_(text);
}

bool Generation::End(FinishReason reason) {
  if (decoder_) {
    if (thinking_.is_in_thought()) thinking_.EndText(decoder_->Finish());
    AddToAnswer(decoder_->Finish());
    Emit(stops_.Finish());
  }
  result_.finish_reason = stops_.stopped() ? FinishReason::kStop : reason;
  if (!result_.error) result_.error = FindUnfinished(reason);
  if (calls_) Show(calls_->Finish(result_, stops_.stopped()));
  thinking_.MoveTo(result_);
  return true;
}

std::optional<Error> Generation::FindUnfinished(FinishReason reason) const {
  // With channels, an answer may end between two messages.
  const bool was_thinking = !thinking_.is_at_answer() && (thinking_.is_in_thought() || result_.text == "");
  if (reason == FinishReason::kLength && (was_thinking || matcher_)) {
    return Error("truncated",
                 fmt::format("{} at the limit of {} tokens; raise --max-tokens{}",
                             was_thinking ? "the model was still thinking" : "the constrained answer was unfinished",
                             length_limit(), was_thinking ? ", or set a lower --thinking-budget" : ""));
  }
  if (was_thinking) {
    return Error("truncated", "the model stopped while thinking; try a --thinking-budget or another seed");
  }
  // The text itself is checked, so that no fault in a mask or a tokenizer can pass for a result.
  if (!matcher_ || matcher_->constraint()->Accepts(*result_.text)) return std::nullopt;
  return ModelError("the model's vocabulary has no tokens that finish an answer within the schema or choices");
}

}  // namespace rote
