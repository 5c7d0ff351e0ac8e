#ifndef ROTE_ENGINE_SCHEDULE_SCHEDULER_H_
#define ROTE_ENGINE_SCHEDULE_SCHEDULER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/schedule/cache_group.h"
#include "engine/schedule/state_group.h"
#include "engine/schedule/step_plan.h"

namespace rote {

struct SchedulerLimits {
  int sequences = 0;       // Running at once.
  int prompt_rows = 0;     // In a step, unless its only prompt rows are a longer image span that sees itself.
  int generated_rows = 0;  // In a step; at least `sequences`. The excess is for sequences with several tokens to run.
  int sampled_rows = 0;    // In a step; at least `generated_rows`, and as many as a span that sees itself has scored.
  bool prefix_cache = true;
  bool takes_turns = false;     // The next prompt is likely to go on from the last, as in a chat.
  int least_bundle_saving = 0;  // A step has bundles if they save so many reads of a page. With 0 it never has.
};

// What is wanted of a sequence's tokens.
struct Course {
  int first_scored = 0;         // Logits are computed once for each position from here on.
  int grows_to = 0;             // If not 0, the token sampled at its end is added to it, until it has this many.
  int variant = 0;              // Names the way in which all its tokens are computed. The scheduler only compares it.
  bool is_provisional = false;  // It may be rewound to any of the tokens by which it grows.
};

// A sequence whose next step can verify drafts.
struct DraftRoom {
  SequenceId sequence = 0;
  std::span<const int32_t> known;
  int in_flight = 0;  // Tokens after those, which drafts follow.
  int most = 0;
};

struct SchedulerCounters {
  int64_t cached_tokens = 0;  // Prompt tokens that the prefix cache supplied.
  int64_t preemptions = 0;
  int64_t bundled_rows = 0;
};

// Decides what each step computes. It handles integers only: no tensors, threads or clock.
//
// Sequences start in the order of their ids. When a cache group runs out the youngest gives up its share and starts
// again later, so the oldest always advances. One step may be scheduled before the last is committed. Steps must run in
// order, which is why a page can be handed on while a step that uses it is still in flight.
class Scheduler {
 public:
  // `states` is null if the model has no recurrent layers. It is the last group, and no image may see itself.
  Scheduler(const SchedulerLimits& limits, std::vector<std::unique_ptr<CacheGroup>> paged_groups,
            std::unique_ptr<StateGroup> states = nullptr);

  // Every token that it computes must fit in the groups.
  SequenceId Add(std::vector<int32_t> prompt, std::vector<ImageSpan> images, const Course& course);
  // Stops adding sampled tokens to a sequence, those in flight too. The logits after its last token still come.
  void Pause(SequenceId id);
  // Keeps a sequence's first `kept` tokens, the prompt among them, and puts `tokens` after those. Call it when the
  // last course has ended and is committed. To score a position of the prompt, the new one computes it all again.
  void Continue(SequenceId id, int kept, std::span<const int32_t> tokens, const Course& course);
  // Call it for every sequence, finished or not. A token still in flight is discarded.
  void Remove(SequenceId id);

  // These are valid until the next call that is not const.
  [[nodiscard]] std::vector<DraftRoom> DraftRooms() const;
  [[nodiscard]] std::span<const int32_t> TokensOf(SequenceId id) const;
  // The next plan puts these after the sequence's tokens, as far as it has rows and pages to spare. Commit that plan,
  // and Accept what was right, before scheduling another.
  void Draft(SequenceId id, std::span<const int32_t> drafts);
  // The sequence's last token was its next draft, and `token` was sampled after that.
  void Accept(SequenceId id, int32_t token);

  // Empty if nothing can run until the last plan is committed.
  StepPlan Schedule();
  // `tokens` has one entry for each position that the plan samples.
  void Commit(const StepPlan& plan, std::span<const int32_t> tokens);

  [[nodiscard]] int waiting() const { return static_cast<int>(waiting_.size()); }
  [[nodiscard]] int available(size_t group) const { return groups_[group]->available(); }
  [[nodiscard]] const SchedulerCounters& counters() const { return counters_; }

 private:
  struct Sequence {
    std::vector<int32_t> tokens;
    std::vector<int32_t> drafts;  // For the next plan.
    std::vector<ImageSpan> images;
    int prompt_length = 0;
    Course course;                  // Its first_scored moves on as steps are scheduled.
    std::vector<Prefix> prefixes;   // None without the prefix cache.
    int in_flight = 0;              // Tokens that uncommitted steps will add.
    int sample_index = 0;           // The newest one's number in its step.
    int computed = 0;               // Tokens whose KV is stored, or will be by steps already scheduled.
    std::vector<Holding> holdings;  // By group.
    // With recurrent states, its pieces end at each of these lengths, and the state there is kept:
    std::vector<int> snapshots;  // Rising. For other sequences.
    int checkpoint = 0;          // For its own rewinds, unless it is 0.

    [[nodiscard]] int length() const { return static_cast<int>(tokens.size()) + in_flight; }
    [[nodiscard]] bool has_work() const { return course.first_scored < length() && length() != course.grows_to; }
    [[nodiscard]] bool is_at_snapshot() const;
    // The most tokens that its next piece may have.
    [[nodiscard]] int tokens_to_next_stop() const;
    // The prefixes from which it could start. A position whose logits are needed is computed.
    [[nodiscard]] std::span<const Prefix> skippable() const;
  };
  using Queue = std::map<SequenceId, Sequence>;

  void SetCourse(Sequence& sequence, const Course& course) const;
  void Rewind(Sequence& sequence, int length);
  bool Grow(Sequence& sequence, int drafts = 0);
  bool GrowOrPreempt();
  [[nodiscard]] std::span<const Prefix> FindResumable(const Sequence& sequence) const;
  [[nodiscard]] std::vector<int> ChooseSnapshots(const Sequence& oldest_waiting) const;
  bool AdmitOldestWaiting();
  void Release(Sequence& sequence);
  void PlanGenerated(StepPlan& plan);
  [[nodiscard]] int PromptPieceLength(const Sequence& sequence, int rows_left) const;
  void PlanPrompts(bool may_admit, StepPlan& plan);
  void PlanPiece(SequenceId id, Sequence& sequence, Role role, int count, StepPlan& plan, int drafts = 0);
  void KeepStates(const StepPlan& plan);
  Sequence* Find(SequenceId id);

  SchedulerLimits limits_;
  std::vector<std::unique_ptr<CacheGroup>> groups_;
  size_t paged_groups_;
  StateGroup* states_;
  Queue running_;  // Each is older than every waiting one.
  Queue waiting_;
  SequenceId next_id_ = 0;
  int samples_planned_ = 0;  // In the step being scheduled.
  SchedulerCounters counters_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_SCHEDULER_H_
