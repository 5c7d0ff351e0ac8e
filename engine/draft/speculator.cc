#include "engine/draft/speculator.h"

#include <algorithm>
#include <utility>

#include "engine/draft/earlier_text.h"
#include "engine/draft/forced_text.h"

namespace rote {
namespace {

// For each guess that would take a row, the chance that it and all before it are right.
std::vector<double> ChancesOf(const Draft& draft) {
  std::vector<double> chances;
  double chance = 1;
  for (int i = 0; i < draft.size(); ++i) {
    chance *= draft.odds[i]->chance;
    if (i >= draft.in_flight) chances.push_back(chance);
  }
  return chances;
}

double GainOf(const Draft& draft) {
  double gain = 0;
  for (const double chance : ChancesOf(draft)) gain += chance;
  return gain;
}

}  // namespace

Speculator::Speculator(const Model& model, const Settings& settings, std::unique_ptr<ModelDrafter> model_drafter)
    : settings_(settings),
      replays_drafts_(model.spec.state_floats > 0),
      model_drafter_(std::move(model_drafter)),
      step_times_(settings.queues_work ? 0.02 : 0.15) {
  if (model.tokenizer != nullptr) text_drafters_.push_back(std::make_unique<ForcedText>(*model.tokenizer));
  text_drafters_.push_back(std::make_unique<EarlierText>());
}

void Speculator::Forget(SequenceId sequence) {
  last_guesses_.erase(sequence);
  if (model_drafter_ != nullptr) model_drafter_->Forget(sequence);
}

void Speculator::Time(const StepPlan& plan) {
  const Clock::time_point now = Clock::now();
  const std::optional<Clock::time_point> start = std::exchange(last_step_end_, now);
  const int rows = static_cast<int>(plan.tokens.size());
  if (!start || plan.pieces.back().role == Role::kPrompt || rows > kMostSequences + settings_.spare_rows) return;
  step_times_.Add(rows, std::chrono::duration<double>(now - *start).count());
}

// A recurrent model takes each accepted draft once more.
double Speculator::Rate(int sequences, int rows, double gained, double drafting_seconds) const {
  return (sequences + gained) / (step_times_.Of(sequences + rows + (replays_drafts_ ? gained : 0)) + drafting_seconds);
}

// Drafts must beat it by more than the timings' noise. They also keep the host from running a step ahead of a GPU.
Speculator::Option Speculator::Plain(int sequences) const {
  return {0, (settings_.queues_work ? 1.12 : 1.04) * Rate(sequences, 0, 0)};
}

Speculator::Option Speculator::BestDepth(int sequences) const {
  const double guess_seconds = guess_seconds_.typical().value_or(0.1 * step_times_.Of(sequences));
  Option best = Plain(sequences);
  double chance = 1;
  double gained = 0;
  for (int depth = 1; depth <= std::min(kMostDrafts, settings_.spare_rows / sequences); ++depth) {
    chance *= model_drafter_->odds().chance;
    gained += sequences * chance;
    const double rate = Rate(sequences, sequences * depth, gained, depth * guess_seconds);
    if (rate > best.tokens_per_second) best = {depth, rate};
  }
  return best;
}

// The likeliest guesses get the rows.
Speculator::Option Speculator::BestCut(std::span<const Draft> drafts, std::vector<int>& sizes) const {
  const int sequences = static_cast<int>(drafts.size());
  std::vector<std::pair<double, int>> guesses;
  for (int index = 0; index < sequences; ++index) {
    for (const double chance : ChancesOf(drafts[index])) guesses.emplace_back(chance, index);
  }
  std::ranges::sort(guesses, std::greater());
  Option best = Plain(sequences);
  double gained = 0;
  for (int rows = 1; rows <= std::min(static_cast<int>(guesses.size()), settings_.spare_rows); ++rows) {
    gained += guesses[rows - 1].first;
    if (const double rate = Rate(sequences, rows, gained); rate > best.tokens_per_second) best = {rows, rate};
  }
  sizes.assign(sequences, 0);
  for (const auto& [chance, index] : std::span(guesses).first(best.rows)) ++sizes[index];
  return best;
}

ModelDrafter* Speculator::ModelDrafterFor(int sequences) {
  constexpr double kForgetting = 1.0 / 500;  // So that it gets another try.
  if (model_drafter_ == nullptr || sequences == 0 || sequences > model_drafter_->most_sequences()) return nullptr;
  if (settings_.fixed_drafts > 0 || !step_times_.Knows(sequences) || BestDepth(sequences).rows > 0) {
    return model_drafter_.get();
  }
  model_drafter_->odds().MoveTowards(1, kForgetting);
  return nullptr;
}

void Speculator::Learn(const Draft& now) {
  constexpr double kShare = 1.0 / 24;
  for (const auto& [position, tokens, odds] : std::exchange(last_guesses_[now.sequence], {})) {
    bool is_right = true;
    for (size_t i = 0; is_right && i < tokens.size() && position + i < now.known.size(); ++i) {
      is_right = tokens[i] == now.known[position + i];
      odds[i]->MoveTowards(is_right ? 1 : 0, kShare);
    }
  }
}

// The sources take turns, as a schema's keys lie between text that repeats.
void Speculator::GuessFromText(Draft& draft) {
  constexpr double kLeastChance = 0.05;
  const auto adds_some = [&](const std::unique_ptr<Drafter>& drafter) {
    const int size = draft.size();
    drafter->Extend({&draft, 1});
    return draft.size() > size;
  };
  while (draft.is_open() && std::ranges::any_of(text_drafters_, adds_some)) {
    if (const std::vector<double> chances = ChancesOf(draft); !chances.empty() && chances.back() < kLeastChance) break;
  }
  last_guesses_[draft.sequence].push_back({draft.known.size(), draft.tokens, draft.odds});
}

// Its guesses replace those that promise less.
void Speculator::GuessFromModel(std::span<Draft> drafts, int depth) {
  std::vector<Draft> own;
  for (const Draft& draft : drafts.first(depth > 0 ? drafts.size() : 0)) {
    own.push_back({draft.sequence, draft.known, draft.generation, 0, std::min(draft.most, depth), draft.vocab});
  }
  const Clock::time_point start = Clock::now();
  model_drafter_->Extend(own);
  const Clock::duration taken = Clock::now() - start;
  if (depth == 0) return;
  guess_seconds_.Add(std::chrono::duration<double>(taken).count() / depth);
  if (last_step_end_) *last_step_end_ += taken;
  for (size_t index = 0; index < own.size(); ++index) {
    last_guesses_[own[index].sequence].push_back({own[index].known.size(), own[index].tokens, own[index].odds});
    if (GainOf(own[index]) > GainOf(drafts[index])) drafts[index] = std::move(own[index]);
  }
}

void Speculator::Choose(std::span<Draft> drafts, bool has_all_tokens) {
  const int sequences = static_cast<int>(drafts.size());
  const int fixed = settings_.fixed_drafts;
  for (Draft& draft : drafts) {
    Learn(draft);
    draft.most = draft.in_flight + std::min(draft.most, fixed > 0 ? fixed : kMostDrafts);
    GuessFromText(draft);
  }
  const bool is_timed = step_times_.Knows(sequences);
  std::vector<int> sizes(sequences);
  if (model_drafter_ != nullptr && has_all_tokens) {
    int depth = 0;
    if (sequences > 0 && sequences <= model_drafter_->most_sequences()) {
      const Option option = is_timed ? BestDepth(sequences) : Option();
      if (is_timed && option.tokens_per_second > BestCut(drafts, sizes).tokens_per_second) depth = option.rows;
      if (fixed > 0) depth = fixed;
    }
    GuessFromModel(drafts, depth);
  }
  if (is_timed) BestCut(drafts, sizes);
  for (int index = 0; Draft & draft : drafts) {
    draft.tokens.resize(fixed > 0 ? std::max(draft.most, draft.in_flight) : draft.in_flight + sizes[index++]);
  }
}

}  // namespace rote
