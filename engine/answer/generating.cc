#include "engine/answer/generating.h"

#include <algorithm>
#include <utility>

namespace rote {

Generation StartGeneration(const Request& request, const Model& model, int kv_tokens, Generation::TextListener on_text,
                           Generation::TextListener on_reasoning) {
  Generation generation(request, model.tokenizer.get(), model.defaults.end_tokens, kv_tokens, std::move(on_text));
  if (model.thinking) generation.SeparateThinking(request, *model.thinking, std::move(on_reasoning));
  return generation;
}

LabelSearch::Settings SearchSettings(const Request& request, const AnswerRoom& room) {
  return {.context = room.context,
          .kv_tokens = room.kv_tokens,
          .top_logprobs = request.logprobs,
          .temperature = request.sampling.temperature,
          .lists_scores = request.constraint != nullptr && request.constraint->is_choices(),
          .biases = request.biases};
}

Generating::Generating(const Request& request, const AnswerRoom& room, Generation generation)
    : loaded_(room.loaded),
      prompt_(request.prompt),
      prompt_length_(static_cast<int>(prompt_.size())),
      grows_to_(std::min(prompt_length_ + request.max_tokens, room.kv_tokens + 1)),
      search_settings_(SearchSettings(request, room)),
      generation_(std::move(generation)) {}

Turn Generating::Start() {
  return GoOn({.kind = Turn::Kind::kFeed, .tokens = std::move(prompt_), .first_scored = prompt_length_ - 1});
}

LabelSearch& Generating::StartSearch(std::shared_ptr<const Labels> labels) {
  search_settings_.length = prompt_length_ + generation_.token_count();
  search_settings_.fitting = generation_.Fitting(*labels);
  return search_.emplace(std::move(labels), search_settings_);
}

// Returns whether a choice comes next.
bool Generating::StartSearchForChoice() {
  search_.reset();
  if (auto choices = generation_.NextChoices(loaded_->model())) StartSearch(std::move(choices));
  return search_.has_value();
}

Turn Generating::GoOn(Turn feed) {
  if (!StartSearchForChoice()) feed.grows_to = grows_to_;
  return feed;
}

// A search's first row samples too, if the model may yet think or break the line before its choice.
void Generating::Ask(SampleBatch& batch) {
  if (!search_ || (search_->is_at_first_row() && generation_.may_lead_in())) {
    generation_.Ask(batch);
  } else {
    batch.Add({});
  }
  if (search_) search_->Probe(batch);
}

Turn Generating::Take(const Sampled& sampled) {
  if (search_) return TakeInSearch(*search_, sampled);
  if (auto values = generation_.ValuesOpenedBy(sampled.token, *loaded_)) {
    StartSearch(std::move(values)).StartAfter(sampled);
    return {.kind = Turn::Kind::kPause};
  }
  ++generated_tokens_;
  if (generation_.Accept(sampled.token, sampled.logprobs)) return Turn::End();
  return {.kind = StartSearchForChoice() ? Turn::Kind::kPause : Turn::Kind::kAsBefore};
}

Turn Generating::TakeInSearch(LabelSearch& search, const Sampled& sampled) {
  if (search.is_at_first_row() && generation_.LeadsIn(sampled.token)) {
    ++generated_tokens_;
    return generation_.Accept(sampled.token, sampled.logprobs) ? Turn::End()
                                                               : GoOn(search.Feed({&sampled.token, 1}, 0));
  }
  if (std::optional<Turn> turn = search.Take(sampled)) return *std::move(turn);
  if (const std::optional<Error>& error = search.error()) {
    generation_.Fail(*error);
    return Turn::End();
  }
  std::vector<SeenToken> unused;
  const Labels& labels = search.labels();
  const Label& label =
      labels.labels[ChooseLabel(labels, search.scores(), search_settings_.biases, generation_.NextSample(unused))];
  if (search_settings_.lists_scores) choice_scores_ = ChoiceScoresOf(labels, search.scores());
  const int count = static_cast<int>(label.tokens.size());
  generated_tokens_ += count;
  if (generation_.AcceptLabel(label, search.TokenLogprobsOf(label))) return Turn::End();
  return GoOn(search.Feed(label.tokens, count - 1));
}

Result Generating::TakeResult() {
  Result result = generation_.TakeResult();
  result.choice_scores = std::move(choice_scores_);
  return result;
}

}  // namespace rote
