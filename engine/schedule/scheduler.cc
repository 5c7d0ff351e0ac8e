#include "engine/schedule/scheduler.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "engine/schedule/bundles.h"
#include "kernels/delta_net.h"
#include "kernels/error.h"
#include "kernels/step.h"

namespace rote {

bool Scheduler::Sequence::is_at_snapshot() const { return std::ranges::binary_search(snapshots, computed); }

int Scheduler::Sequence::tokens_to_next_stop() const {
  // A checkpoint is never inside the prompt.
  if (const auto next = std::ranges::upper_bound(snapshots, computed); next != snapshots.end()) return *next - computed;
  return (checkpoint > computed ? checkpoint : length()) - computed;
}

std::span<const Prefix> Scheduler::Sequence::skippable() const {
  const size_t pages = std::min(prompt_length - 1, course.first_scored) / kPageTokens;
  return std::span(prefixes).first(std::min(prefixes.size(), pages));
}

Scheduler::Scheduler(const SchedulerLimits& limits, std::vector<std::unique_ptr<CacheGroup>> paged_groups,
                     std::unique_ptr<StateGroup> states)
    : limits_(limits), groups_(std::move(paged_groups)), paged_groups_(groups_.size()), states_(states.get()) {
  if (states == nullptr) return;
  groups_.push_back(std::move(states));
  Require(limits.prompt_rows >= kDeltaChunk && limits.sampled_rows >= kDeltaChunk, "a step has room for a chunk");
}

SequenceId Scheduler::Add(std::vector<int32_t> prompt, std::vector<ImageSpan> images, const Course& course) {
  const int prompt_length = static_cast<int>(prompt.size());
  Sequence sequence{.tokens = std::move(prompt),
                    .images = std::move(images),
                    .prompt_length = prompt_length,
                    .holdings = std::vector<Holding>(groups_.size()),
                    .checkpoint = course.is_provisional && states_ != nullptr ? prompt_length : 0};
  SetCourse(sequence, course);
  waiting_.emplace(next_id_, std::move(sequence));
  return next_id_++;
}

void Scheduler::SetCourse(Sequence& sequence, const Course& course) const {
  if (limits_.prefix_cache && (sequence.prefixes.empty() || course.variant != sequence.course.variant)) {
    sequence.prefixes =
        PrefixesOf(std::span(sequence.tokens).first(sequence.prompt_length), sequence.images, course.variant);
  }
  sequence.course = course;
  Require(sequence.has_work() && (course.grows_to == 0 || course.grows_to > sequence.length()),
          "a course has a token to score and room to grow");
  for (const auto& group : groups_) {
    Require(group->Fits(std::max(sequence.length(), course.grows_to - 1)), "a sequence fits when it runs alone");
  }
}

void Scheduler::Pause(SequenceId id) {
  Sequence& sequence = *Find(id);
  sequence.course.grows_to = sequence.in_flight = 0;
}

void Scheduler::Continue(SequenceId id, int kept, std::span<const int32_t> tokens, const Course& course) {
  Sequence& sequence = *Find(id);
  const int unchanged = std::min(kept, course.first_scored);
  Require(sequence.in_flight == 0 && kept >= sequence.prompt_length && kept <= sequence.length(),
          "a sequence goes on from tokens that it has, and keeps its prompt");
  sequence.tokens.resize(kept);
  sequence.tokens.insert(sequence.tokens.end(), tokens.begin(), tokens.end());
  // Other sequences may share the pages of its prompt.
  if (course.variant != sequence.course.variant || unchanged < sequence.prompt_length) {
    Release(sequence);
  } else if (sequence.computed > unchanged) {
    Rewind(sequence, unchanged);
  }
  SetCourse(sequence, course);
  if (states_ == nullptr) return;
  // Courses that do not grow are branches, which start from the same place again and again.
  const int root = sequence.checkpoint > 0 ? std::min(sequence.checkpoint, unchanged) : unchanged;
  sequence.checkpoint = course.grows_to > 0 ? 0 : std::max(root, sequence.prompt_length);
  if (course.is_provisional) sequence.checkpoint = sequence.length();
  if (sequence.checkpoint == 0 || sequence.checkpoint == sequence.computed) {
    states_->Checkpoint(sequence.holdings.back(), sequence.checkpoint);
  }
}

// To the highest length, at most this one, from which every group can go on.
void Scheduler::Rewind(Sequence& sequence, int length) {
  for (int agreed = -1; length != agreed;) {
    agreed = length;
    for (size_t group = 0; group < groups_.size(); ++group) {
      length = groups_[group]->Rewind(sequence.holdings[group], length);
      if (length == 0) return Release(sequence);
    }
  }
  sequence.computed = length;
}

void Scheduler::Remove(SequenceId id) {
  if (Sequence* sequence = Find(id)) Release(*sequence);
  running_.erase(id);
  waiting_.erase(id);
}

std::vector<DraftRoom> Scheduler::DraftRooms() const {
  std::vector<DraftRoom> rooms;
  for (const auto& [id, sequence] : running_) {
    const int left = sequence.course.grows_to - sequence.length();
    if (left <= 0 || sequence.computed < sequence.prompt_length) continue;
    rooms.push_back({id, sequence.tokens, sequence.in_flight, left - 1});
  }
  return rooms;
}

std::span<const int32_t> Scheduler::TokensOf(SequenceId id) const {
  return (running_.contains(id) ? running_ : waiting_).at(id).tokens;
}

void Scheduler::Draft(SequenceId id, std::span<const int32_t> drafts) {
  Sequence& sequence = running_.at(id);
  Require(sequence.length() + std::ssize(drafts) < sequence.course.grows_to, "a token can follow the last draft");
  sequence.drafts.assign(drafts.begin(), drafts.end());
}

// Its keys and values are stored already. A state is kept only before the drafts, so the next step takes them again.
void Scheduler::Accept(SequenceId id, int32_t token) {
  Sequence& sequence = running_.at(id);
  sequence.tokens.push_back(token);
  ++sequence.course.first_scored;
  if (states_ == nullptr) ++sequence.computed;
}

StepPlan Scheduler::Schedule() {
  StepPlan plan;
  plan.pages.resize(paged_groups_);
  samples_planned_ = 0;
  for (auto& [id, sequence] : running_) {
    for (size_t group = 0; group < groups_.size(); ++group) {
      groups_[group]->Trim(sequence.holdings[group], sequence.computed);
    }
  }
  const bool preempted = GrowOrPreempt();
  PlanGenerated(plan);
  PlanPrompts(/*may_admit=*/!preempted, plan);
  if (states_ != nullptr) KeepStates(plan);
  return plan;
}

void Scheduler::Commit(const StepPlan& plan, std::span<const int32_t> tokens) {
  size_t samples = 0;
  for (const StepPiece& piece : plan.pieces) {
    samples += piece.sampled;
    Sequence* sequence = piece.sampled > 0 ? Find(piece.sequence) : nullptr;
    if (sequence == nullptr || sequence->in_flight == 0) continue;
    if (piece.first_position + piece.count - piece.drafted != std::ssize(sequence->tokens)) continue;
    sequence->tokens.push_back(tokens[samples - 1 - piece.drafted]);
    --sequence->in_flight;
  }
}

bool Scheduler::Grow(Sequence& sequence, int drafts) {
  for (size_t group = 0; group < groups_.size(); ++group) {
    if (!groups_[group]->Grow(sequence.holdings[group], sequence.computed, sequence.length() + drafts)) return false;
  }
  return true;
}

// Gives each running sequence what its next step can need. Returns whether any was preempted for that.
bool Scheduler::GrowOrPreempt() {
  const int64_t preemptions_before = counters_.preemptions;
  for (auto entry = running_.begin(); entry != running_.end();) {
    if (!entry->second.has_work() || Grow(entry->second)) {
      ++entry;
      continue;
    }
    const auto youngest = std::prev(running_.end());
    if (youngest == entry) entry = running_.end();
    Release(youngest->second);
    waiting_.insert(running_.extract(youngest));
    ++counters_.preemptions;
  }
  return counters_.preemptions > preemptions_before;
}

// The prefixes up to the last one from which every group can go on.
std::span<const Prefix> Scheduler::FindResumable(const Sequence& sequence) const {
  const std::span<const Prefix> prefixes = sequence.skippable();
  int count = static_cast<int>(prefixes.size());
  for (int agreed = -1; count != agreed;) {
    agreed = count;
    while (SpanAcross(sequence.images, count * kPageTokens) != nullptr) --count;
    for (const auto& group : groups_) count = group->LongestResumable(prefixes.first(count));
  }
  return prefixes.first(count);
}

// A state is too large to keep after every page, so it is kept where another prompt is likely to part from this one.
std::vector<int> Scheduler::ChooseSnapshots(const Sequence& oldest_waiting) const {
  constexpr int kCompared = 256;
  constexpr int kTemplateTail = 8;  // A chat's next turn lacks the tokens that only prompt an answer.
  const std::span<const Prefix> own = oldest_waiting.prefixes;
  // Where an earlier one did.
  std::set<int> pages = {groups_.front()->LongestResumable(oldest_waiting.skippable())};
  for (const auto& [id, other] : waiting_ | std::views::drop(1) | std::views::take(kCompared)) {
    pages.insert(CommonPages(own, other.skippable()));
  }
  if (limits_.takes_turns && !own.empty()) pages.insert((oldest_waiting.prompt_length - kTemplateTail) / kPageTokens);
  std::vector<int> lengths;
  for (const int count : pages) {
    if (SpanAcross(oldest_waiting.images, count * kPageTokens) == nullptr) lengths.push_back(count * kPageTokens);
  }
  return lengths;
}

bool Scheduler::AdmitOldestWaiting() {
  if (waiting_.empty() || std::ssize(running_) == limits_.sequences) return false;
  Sequence& sequence = waiting_.begin()->second;
  const std::span<const Prefix> shared = FindResumable(sequence);
  for (const auto& group : groups_) {
    if (group->SlotsToStart(shared, sequence.length(), static_cast<int>(running_.size())) > group->available()) {
      return false;
    }
  }
  if (states_ != nullptr) sequence.snapshots = ChooseSnapshots(sequence);
  for (size_t group = 0; group < groups_.size(); ++group) sequence.holdings[group] = groups_[group]->Share(shared);
  sequence.computed = static_cast<int>(shared.size()) * kPageTokens;
  Require(Grow(sequence), "a sequence starts with the slots that were counted for it");
  counters_.cached_tokens += sequence.computed;
  running_.insert(waiting_.extract(waiting_.begin()));
  return true;
}

void Scheduler::Release(Sequence& sequence) {
  for (size_t group = 0; group < groups_.size(); ++group) groups_[group]->Release(sequence.holdings[group]);
  sequence.computed = 0;
  sequence.drafts.clear();
}

void Scheduler::PlanGenerated(StepPlan& plan) {
  struct Due {
    SequenceId id;
    Sequence* sequence;
    int count;
    int drafts = 0;
  };
  std::vector<Due> pieces;
  for (auto& [id, sequence] : running_) {
    if (sequence.has_work() && sequence.computed >= sequence.prompt_length) pieces.push_back({id, &sequence, 1});
  }
  int spare_rows = limits_.generated_rows - static_cast<int>(pieces.size());
  for (Due& piece : pieces) {
    piece.count = std::min(piece.sequence->tokens_to_next_stop(), 1 + spare_rows);
    spare_rows -= piece.count - 1;
  }
  for (auto& [id, sequence, count, drafts] : pieces) {
    drafts = std::min(static_cast<int>(sequence->drafts.size()), spare_rows);
    if (drafts > 0 && (sequence->computed + count < sequence->length() || !Grow(*sequence, drafts))) drafts = 0;
    spare_rows -= drafts;
  }
  // Prompts that start alike become neighbours.
  const bool makes_bundles = limits_.least_bundle_saving > 0;
  const auto sorts_before = [](const Sequence* one, const Sequence* other) {
    const size_t parted = CommonPages(one->prefixes, other->prefixes);
    return parted < other->prefixes.size() &&
           (parted == one->prefixes.size() || one->prefixes[parted] < other->prefixes[parted]);
  };
  if (makes_bundles) std::ranges::sort(pieces, sorts_before, &Due::sequence);

  std::vector<GeneratedRow> rows;
  std::span<const Prefix> last_prefixes;
  for (const auto [id, sequence, count, drafts] : pieces) {
    rows.push_back(
        {sequence->computed, CommonPages(std::exchange(last_prefixes, sequence->prefixes), sequence->prefixes)});
    for (int position = sequence->computed + 1; position < sequence->computed + count + drafts; ++position) {
      rows.push_back({position, (position - 1) / kPageTokens});
    }
    PlanPiece(id, *sequence, Role::kGenerated, count, plan, drafts);
  }
  if (makes_bundles) plan.bundles = ChooseBundles(rows, limits_.least_bundle_saving);
  for (const Bundle& bundle : plan.bundles) counters_.bundled_rows += bundle.rows.count;
}

int Scheduler::PromptPieceLength(const Sequence& sequence, int rows_left) const {
  const int unscored = std::max(sequence.course.first_scored - sequence.computed, 0);
  const int most = std::min({sequence.prompt_length - sequence.computed, sequence.tokens_to_next_stop(),
                             unscored + limits_.sampled_rows - samples_planned_});
  int count = std::min(most, rows_left);
  if (states_ != nullptr && sequence.computed + count < sequence.prompt_length) count -= count % kDeltaChunk;
  const ImageSpan* span = SpanAcross(sequence.images, sequence.computed + count);
  if (span == nullptr) return count;
  // The span waits for the next step, unless it would not fit in any.
  const bool has_step_to_itself = rows_left == limits_.prompt_rows && span->first == sequence.computed;
  return has_step_to_itself && span->count <= most ? span->count : span->first - sequence.computed;
}

void Scheduler::PlanPrompts(bool may_admit, StepPlan& plan) {
  int rows_left = limits_.prompt_rows;
  const auto plan_prompt = [&](SequenceId id, Sequence& sequence) {
    if (rows_left <= 0 || !sequence.has_work() || sequence.computed >= sequence.prompt_length) return;
    const int first_page = sequence.computed / kPageTokens;
    const int count = PromptPieceLength(sequence, rows_left);
    if (count > 0) PlanPiece(id, sequence, Role::kPrompt, count, plan);
    // Younger prompts wait for one that is unfinished, and for a snapshot.
    rows_left = sequence.computed < sequence.prompt_length || sequence.is_at_snapshot() ? 0 : rows_left - count;
    if (!limits_.prefix_cache) return;
    // Sequences in this very step may share these pages: each layer stores all rows' KV before any row attends.
    const auto prefixes = std::span(sequence.prefixes).first(sequence.computed / kPageTokens);
    for (size_t group = 0; group < groups_.size(); ++group) {
      groups_[group]->Publish(sequence.holdings[group], prefixes, first_page);
    }
  };
  for (auto& [id, sequence] : running_) plan_prompt(id, sequence);
  while (may_admit && rows_left > 0 && AdmitOldestWaiting()) {
    auto& [id, sequence] = *running_.rbegin();
    plan_prompt(id, sequence);
  }
}

void Scheduler::PlanPiece(SequenceId id, Sequence& sequence, Role role, int count, StepPlan& plan, int drafts) {
  const int end = sequence.computed + count;
  const int sampled = std::max(end - sequence.course.first_scored, 0);
  plan.pieces.push_back({.sequence = id,
                         .role = role,
                         .first_position = sequence.computed,
                         .count = count + drafts,
                         .sampled = sampled + drafts,
                         .drafted = drafts,
                         .page_table = static_cast<int>(plan.pages.front().size()),
                         .variant = sequence.course.variant,
                         .state = states_ != nullptr ? states_->Advance(sequence.holdings.back()) : StateSlots{}});
  for (size_t group = 0; group < paged_groups_; ++group) {
    const auto slots = sequence.holdings[group].slots.begin();
    plan.pages[group].insert(plan.pages[group].end(), slots, slots + CeilDiv(end + drafts, kPageTokens));
  }
  for (int position = sequence.computed; position < end; ++position) {
    plan.tokens.push_back(position < std::ssize(sequence.tokens) ? sequence.tokens[position] : ~sequence.sample_index);
  }
  plan.tokens.insert(plan.tokens.end(), sequence.drafts.begin(), sequence.drafts.begin() + drafts);
  sequence.drafts.clear();
  sequence.computed = end;
  sequence.course.first_scored += sampled;
  samples_planned_ += sampled;
  if (end == sequence.length() && sequence.course.grows_to > 0) {
    ++sequence.in_flight;
    sequence.sample_index = samples_planned_ - 1;
  }
  samples_planned_ += drafts;
}

// After planning, as no piece may read a state that the same step writes.
void Scheduler::KeepStates(const StepPlan& plan) {
  states_->EndStep();
  for (const StepPiece& piece : plan.pieces) {
    Sequence& sequence = running_.at(piece.sequence);
    Holding& holding = sequence.holdings.back();
    if (sequence.is_at_snapshot()) states_->Snapshot(holding, sequence.prefixes[sequence.computed / kPageTokens - 1]);
    if (sequence.computed == sequence.checkpoint) states_->Checkpoint(holding, sequence.checkpoint);
  }
}

Scheduler::Sequence* Scheduler::Find(SequenceId id) {
  for (Queue* queue : {&running_, &waiting_}) {
    if (const auto entry = queue->find(id); entry != queue->end()) return &entry->second;
  }
  return nullptr;
}

}  // namespace rote
