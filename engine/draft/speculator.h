#ifndef ROTE_ENGINE_DRAFT_SPECULATOR_H_
#define ROTE_ENGINE_DRAFT_SPECULATOR_H_

#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/draft/drafter.h"
#include "engine/draft/step_times.h"

namespace rote {

// Decides which guesses each step verifies: those that give the most tokens a second, by how often their kinds were
// right and how long steps of that size took.
class Speculator {
 public:
  static constexpr int kMostDrafts = 15;     // Of one sequence.
  static constexpr int kMostSequences = 64;  // More leave no arithmetic to spare.

  struct Settings {
    bool queues_work = false;
    int spare_rows = 0;    // In a step.
    int fixed_drafts = 0;  // As in EngineOptions.
  };

  // `model_drafter` may be null.
  Speculator(const Model& model, const Settings& settings, std::unique_ptr<ModelDrafter> model_drafter);

  // The model drafter, if it takes part in a step of so many sequences.
  ModelDrafter* ModelDrafterFor(int sequences);
  // Takes an empty draft for each sequence that generates, and leaves the guesses that are worth a row. It has all
  // tokens if no step is in flight.
  void Choose(std::span<Draft> drafts, bool has_all_tokens);
  // Call it as each step's tokens arrive.
  void Time(const StepPlan& plan);
  void Forget(SequenceId sequence);

 private:
  using Clock = std::chrono::steady_clock;

  struct Option {
    int rows = 0;  // Of drafts: in all or, for the model drafter, of each sequence.
    double tokens_per_second = 0;
  };

  struct Guesses {
    size_t position = 0;
    std::vector<int32_t> tokens;
    std::vector<Odds*> odds;
  };

  [[nodiscard]] double Rate(int sequences, int rows, double gained, double drafting_seconds = 0) const;
  [[nodiscard]] Option Plain(int sequences) const;
  [[nodiscard]] Option BestDepth(int sequences) const;
  Option BestCut(std::span<const Draft> drafts, std::vector<int>& sizes) const;
  void GuessFromText(Draft& draft);
  void GuessFromModel(std::span<Draft> drafts, int depth);
  void Learn(const Draft& now);

  Settings settings_;
  bool replays_drafts_;
  std::vector<std::unique_ptr<Drafter>> text_drafters_;
  std::unique_ptr<ModelDrafter> model_drafter_;
  StepTimes step_times_;
  RecentSeconds guess_seconds_;
  std::optional<Clock::time_point> last_step_end_;
  std::map<SequenceId, std::vector<Guesses>> last_guesses_;  // Verified or not.
};

}  // namespace rote

#endif  // ROTE_ENGINE_DRAFT_SPECULATOR_H_
