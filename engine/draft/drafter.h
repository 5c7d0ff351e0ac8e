#ifndef ROTE_ENGINE_DRAFT_DRAFTER_H_
#define ROTE_ENGINE_DRAFT_DRAFTER_H_

#include <span>
#include <vector>

#include "engine/answer/generation.h"
#include "engine/schedule/scheduler.h"

namespace rote {

// How often guesses of one kind have been right lately, where those before them were.
struct Odds {
  double chance = 0;

  void MoveTowards(double outcome, double share) { chance += share * (outcome - chance); }
};

// Guesses at what follows a sequence's known tokens. If a token is in flight, the first is for that one.
struct Draft {
  SequenceId sequence = 0;
  std::span<const int32_t> known;
  Generation* generation = nullptr;  // It has taken the known tokens.
  int in_flight = 0;
  int most = 0;
  int vocab = 0;
  std::vector<int32_t> tokens = {};
  std::vector<Odds*> odds = {};  // One for each token.

  [[nodiscard]] int size() const { return static_cast<int>(tokens.size()); }
  [[nodiscard]] bool is_open() const { return size() < most; }

  // What is no token of the model's, such as an image's place, ends it.
  void Add(int32_t token, Odds& of_its_kind) {
    if (token < 0 || token >= vocab) most = size();
    if (!is_open()) return;
    tokens.push_back(token);
    odds.push_back(&of_its_kind);
  }
};

// A source of drafts. Nothing that it does can change a token.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Adds what guesses it has to each.
  virtual void Extend(std::span<Draft> drafts) = 0;
  virtual void Forget(SequenceId /*sequence*/) {}
};

// One whose guesses take time. It gets empty drafts with no token in flight, and no step is in flight either.
class ModelDrafter : public Drafter {
 public:
  static constexpr double kFirstChance = 0.7;

  [[nodiscard]] virtual int most_sequences() const = 0;
  // Shows it a piece that has just run from this row of its step, and its sequence's tokens now.
  virtual void See(const StepPiece& /*piece*/, int /*first_row*/, std::span<const int32_t> /*tokens*/) {}

  Odds& odds() { return odds_; }

 private:
  Odds odds_{kFirstChance};
};

}  // namespace rote

#endif  // ROTE_ENGINE_DRAFT_DRAFTER_H_
