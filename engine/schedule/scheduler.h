#ifndef ROTE_ENGINE_SCHEDULE_SCHEDULER_H_
#define ROTE_ENGINE_SCHEDULE_SCHEDULER_H_

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "engine/schedule/page_allocator.h"
#include "engine/schedule/step_plan.h"

namespace rote {

struct SchedulerLimits {
  int sequences = 0;       // Running at once.
  int prompt_rows = 0;     // In a step, unless its only prompt rows are a longer image span that sees itself.
  int generated_rows = 0;  // In a step; at least `sequences`. The excess speeds up the replay of preempted sequences.
  int pages = 0;
  bool prefix_cache = true;
  int short_length = 0;  // As in RopeSpec. A sequence that outgrows it is computed again.
};

struct SchedulerCounters {
  int64_t cached_tokens = 0;  // Prompt tokens that the prefix cache supplied.
  int64_t preemptions = 0;
};

// Decides what each step computes. It handles integers only: no tensors, threads or clock.
//
// Sequences start in the order of their ids. When pages run out the youngest gives up its own and starts again later,
// so the oldest always advances. One step may be scheduled before the last is committed. Steps must run in order, which
// is why a page can be handed on while a step that uses it is still in flight.
class Scheduler {
 public:
  explicit Scheduler(const SchedulerLimits& limits) : limits_(limits), pages_(limits.pages) {}

  // The sequence grows to at most `max_length` tokens, of which all but the last must fit in the pages.
  SequenceId Add(std::vector<int32_t> prompt, int max_length, std::vector<ImageSpan> images = {});
  // Call it for every sequence, finished or not. A token still in flight is discarded.
  void Remove(SequenceId id);

  // Empty if nothing can run until the last plan is committed.
  StepPlan Schedule();
  // `tokens` has one entry for each of the plan's pieces that samples.
  void Commit(const StepPlan& plan, std::span<const int32_t> tokens);

  [[nodiscard]] int waiting() const { return static_cast<int>(waiting_.size()); }
  [[nodiscard]] int available_pages() const { return pages_.available(); }
  [[nodiscard]] const SchedulerCounters& counters() const { return counters_; }

 private:
  struct Sequence {
    std::vector<int32_t> tokens;
    std::vector<ImageSpan> images;
    int prompt_length = 0;
    int max_length = 0;
    int in_flight = 0;     // Tokens that uncommitted steps will sample.
    int sample_index = 0;  // The newest one's number in its step.
    int computed = 0;      // Tokens whose KV is stored, or will be by steps already scheduled.
    int rope_offset = 0;   // With which they were computed.
    std::vector<int32_t> pages;
    PrefixId prefix = kEmptyPrefix;  // Of its full prompt pages among those.

    [[nodiscard]] int length() const { return static_cast<int>(tokens.size()) + in_flight; }
    [[nodiscard]] bool complete() const { return length() == max_length; }
    // Each RoPE table has a prefix cache of its own.
    [[nodiscard]] PrefixId empty_prefix() const { return kEmptyPrefix - rope_offset; }
    [[nodiscard]] PageContent Content(int page_index, PrefixId before) const;
  };
  using Queue = std::map<SequenceId, Sequence>;

  void RestartIfRopeChanges(Sequence& sequence);
  bool GrowOrPreempt();
  [[nodiscard]] std::vector<CachedPage> FindCachedPages(const Sequence& sequence) const;
  bool AdmitOldestWaiting();
  void ReleasePages(Sequence& sequence);
  void PlanGenerated(StepPlan& plan);
  void PlanPrompts(bool may_admit, StepPlan& plan);
  void PlanPiece(SequenceId id, Sequence& sequence, Role role, int count, StepPlan& plan);
  Sequence* Find(SequenceId id);

  SchedulerLimits limits_;
  PageAllocator pages_;
  Queue running_;  // Each is older than every waiting one.
  Queue waiting_;
  SequenceId next_id_ = 0;
  int samples_planned_ = 0;  // In the step being scheduled.
  SchedulerCounters counters_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SCHEDULE_SCHEDULER_H_
