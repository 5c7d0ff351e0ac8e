#include "engine/check/near_match.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "engine/request/resolver.h"

namespace rote {
namespace {

constexpr std::string_view kGoesOn = "goes on past this request's end";

// Returns whether one of `given` is allowed.
bool KeepAllowed(const TokenMask& mask, std::span<const int32_t> given, std::span<float> logits) {
  const auto is_allowed = [&](int token) { return token < std::ssize(logits) && HasToken(mask.data(), token); };
  for (int token = 0; token < std::ssize(logits); ++token) {
    if (!is_allowed(token)) logits[token] = std::numeric_limits<float>::lowest();
  }
  return std::ranges::any_of(given, is_allowed);
}

// Follows the answer with a Generation, to know the penalties, the constraint and the end at each of its tokens.
class Judge final : public Responder {
 public:
  Judge(const Request& request, std::span<const int32_t> answer, std::string_view name, const AnswerRoom& room,
        Gap& widest)
      : request_(&request),
        answer_(answer),
        name_(name),
        loaded_(room.loaded),
        search_settings_(SearchSettings(request, room)),
        generation_(StartGeneration(request, room.loaded->model(), room.kv_tokens)),
        widest_(&widest) {
    search_settings_.lists_scores = true;
  }

  Turn Start() override {
    StartSearch();
    return {.kind = Turn::Kind::kFeed, .tokens = request_->prompt, .first_scored = length() - 1};
  }

  [[nodiscard]] bool sees_logits() const override { return !search_; }
  void See(std::span<const float> logits) override { logits_.assign(logits.begin(), logits.end()); }

  void Ask(SampleBatch& batch) override {
    batch.Add({});
    if (search_) search_->Probe(batch);
  }

  Turn Take(const Sampled& sampled) override {
    if (sampled.token == kNonFiniteLogits) return Fail(NonFiniteLogitsError());
    if (!search_) return WeighToken();
    if (std::optional<Turn> turn = search_->Take(sampled)) return *std::move(turn);
    const std::optional<Error> error = search_->error();
    return error ? Fail(*error) : WeighLabel(*search_);
  }

  Result TakeResult() override { return std::move(result_); }

 private:
  [[nodiscard]] int length() const { return static_cast<int>(request_->prompt.size()) + generation_.token_count(); }
  [[nodiscard]] std::span<const int32_t> rest() const { return answer_.subspan(generation_.token_count()); }

  void StartSearch() {
    search_.reset();
    if (!rest().empty() && generation_.LeadsIn(rest().front())) return;
    std::shared_ptr<const Labels> labels = generation_.NextChoices(loaded_->model());
    if (labels == nullptr && !rest().empty()) labels = generation_.ValuesOpenedBy(rest().front(), *loaded_);
    if (labels == nullptr) return;
    search_settings_.length = length();
    search_settings_.fitting = generation_.Fitting(*labels);
    search_.emplace(std::move(labels), search_settings_);
  }

  Turn WeighToken() {
    std::vector<SeenToken> seen;
    if (const int32_t forced = generation_.NextSample(seen).forced_token; forced >= 0) {
      return rest().empty() || rest().front() != forced ? Refuse("thinks past its budget") : Follow(forced);
    }
    for (const SeenToken& entry : seen) {
      logits_[entry.token] = Penalise(logits_[entry.token], request_->sampling, entry);
    }
    const bool at_end = rest().empty();
    const std::span<const int32_t> end_tokens = generation_.end_tokens();
    const std::span<const int32_t> given = at_end ? end_tokens : rest().first(1);
    if (given.empty()) return Refuse("ends before this request can");
    if (const Allowed allowed = generation_.NextAllowed(); allowed.constraint != nullptr) {
      const TokenIndex& index = loaded_->token_index();
      if (!KeepAllowed(index.MaskOf(index.Find(allowed)), given, logits_)) {
        return Refuse("breaks the schema or choices");
      }
    }
    float logit = std::numeric_limits<float>::lowest();
    for (const int32_t token : given) logit = std::max(logit, logits_[token]);
    Note(std::ranges::max(logits_) - logit);
    if (at_end) return Turn::End();
    if (std::ranges::count(end_tokens, given[0]) > 0) return Refuse(kGoesOn);
    return Follow(given[0]);
  }

  Turn Follow(int32_t token) {
    Turn feed{.kind = Turn::Kind::kFeed, .kept = length(), .tokens = {token}, .first_scored = length()};
    return GoOn(generation_.Accept(token, nullptr), std::move(feed));
  }

  Turn WeighLabel(LabelSearch& search) {
    const Labels& labels = search.labels();
    const Label* given = nullptr;
    std::vector<double> by_value(labels.values, std::numeric_limits<float>::lowest());
    for (size_t index = 0; index < labels.labels.size(); ++index) {
      const Label& label = labels.labels[index];
      if (const std::optional<double>& score = search.scores()[index]) {
        by_value[label.value] = *score + BiasOf(label, request_->biases);
      }
      const auto [own, others] = std::ranges::mismatch(label.tokens, rest());
      const bool is_next = own == label.tokens.end() && (others == rest().end() || !request_->constraint->is_choices());
      if (is_next && search_settings_.fitting[index] &&
          (given == nullptr || given->tokens.size() < label.tokens.size())) {
        given = &label;
      }
    }
    if (given == nullptr) {
      return Refuse(
          "breaks the schema or choices, or has a label in other tokens than its own and must be recorded again");
    }
    Note(static_cast<float>(std::ranges::max(by_value) - by_value[given->value]));
    Turn feed = search.Feed(given->tokens, static_cast<int>(given->tokens.size()) - 1);
    return GoOn(generation_.AcceptLabel(*given, search.TokenLogprobsOf(*given)), std::move(feed));
  }

  Turn GoOn(bool has_ended, Turn feed) {
    if (has_ended) return rest().empty() ? Turn::End() : Refuse(kGoesOn);
    StartSearch();
    return feed;
  }

  void Note(float nats) {
    if (nats > widest_->nats) *widest_ = {nats, generation_.token_count()};
  }

  Turn Refuse(std::string_view fault) { return Fail(InputError(fmt::format("{} {}", name_, fault))); }

  Turn Fail(Error error) {
    result_.error = std::move(error);
    return Turn::End();
  }

  const Request* request_;
  std::span<const int32_t> answer_;
  std::string_view name_;
  const LoadedModel* loaded_;
  LabelSearch::Settings search_settings_;
  Generation generation_;
  std::optional<LabelSearch> search_;
  std::vector<float> logits_;
  Gap* widest_;
  Result result_;
};

}  // namespace

Gap WidestGap(const Request& request, std::span<const int32_t> answer, std::string_view name, Engine& engine) {
  if (std::ssize(answer) > request.max_tokens) throw InputError(fmt::format("{} {}", name, kGoesOn));
  CheckVocabulary(answer, engine.room().loaded->model().spec);
  Request without_logprobs = request;
  without_logprobs.logprobs = -1;
  Gap widest;
  const Result result =
      engine.Run(std::make_unique<Judge>(without_logprobs, answer, name, engine.room(), widest), request.tiles);
  if (result.error) throw InputError(result.error->what());
  return widest;
}

}  // namespace rote
