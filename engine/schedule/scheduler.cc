#include "engine/schedule/scheduler.h"

#include <algorithm>
#include <utility>

#include "kernels/error.h"
#include "model/spec.h"

namespace rote {
namespace {

int PagesFor(int tokens) { return CeilDiv(tokens, kPageTokens); }

}  // namespace

PageContent Scheduler::Sequence::Content(int page_index, PrefixId before) const {
  PageContent content{.before = before};
  std::copy_n(&tokens[page_index * kPageTokens], kPageTokens, content.tokens.begin());
  for (const ImageSpan& span : images) {
    if (span.Overlaps(page_index * kPageTokens, (page_index + 1) * kPageTokens)) content.images.push_back(span);
  }
  return content;
}

SequenceId Scheduler::Add(std::vector<int32_t> prompt, int max_length, std::vector<ImageSpan> images) {
  const int prompt_length = static_cast<int>(prompt.size());
  Require(prompt_length > 0 && prompt_length < max_length, "a sequence has a prompt and room to grow");
  Require(PagesFor(max_length - 1) <= limits_.pages, "a sequence fits in the pages when it runs alone");
  waiting_[next_id_] = {.tokens = std::move(prompt),
                        .images = std::move(images),
                        .prompt_length = prompt_length,
                        .max_length = max_length};
  return next_id_++;
}

void Scheduler::Remove(SequenceId id) {
  if (Sequence* sequence = Find(id)) ReleasePages(*sequence);
  running_.erase(id);
  waiting_.erase(id);
}

StepPlan Scheduler::Schedule() {
  StepPlan plan;
  samples_planned_ = 0;
  for (auto& [id, sequence] : running_) RestartIfRopeChanges(sequence);
  const bool preempted = GrowOrPreempt();
  PlanGenerated(plan);
  PlanPrompts(/*may_admit=*/!preempted, plan);
  return plan;
}

void Scheduler::Commit(const StepPlan& plan, std::span<const int32_t> tokens) {
  auto token = tokens.begin();
  for (const StepPiece& piece : plan.pieces) {
    if (piece.sampled == 0) continue;
    if (Sequence* sequence = Find(piece.sequence)) {
      sequence->tokens.push_back(*token);
      --sequence->in_flight;
    }
    ++token;
  }
}

// It gives up its pages, since other sequences may share them.
void Scheduler::RestartIfRopeChanges(Sequence& sequence) {
  const int rope_offset = RopeOffset(sequence.length(), limits_.short_length);
  if (sequence.complete() || rope_offset == sequence.rope_offset) return;
  ReleasePages(sequence);
  sequence.computed = 0;
  sequence.rope_offset = rope_offset;
  sequence.prefix = sequence.empty_prefix();
}

// Gives each running sequence the pages that its tokens need. Returns whether any was preempted for that.
bool Scheduler::GrowOrPreempt() {
  const int64_t preemptions_before = counters_.preemptions;
  for (auto entry = running_.begin(); entry != running_.end();) {
    Sequence& sequence = entry->second;
    if (sequence.complete() || PagesFor(sequence.length()) <= std::ssize(sequence.pages)) {
      ++entry;
    } else if (pages_.available() > 0) {
      sequence.pages.push_back(pages_.Allocate());
    } else {
      const auto youngest = std::prev(running_.end());
      if (youngest == entry) entry = running_.end();
      ReleasePages(youngest->second);
      waiting_.insert(running_.extract(youngest));
      ++counters_.preemptions;
    }
  }
  return counters_.preemptions > preemptions_before;
}

std::vector<CachedPage> Scheduler::FindCachedPages(const Sequence& sequence) const {
  // The last prompt token is always computed, because its logits are needed.
  const int shareable_pages = limits_.prefix_cache ? (sequence.prompt_length - 1) / kPageTokens : 0;
  std::vector<CachedPage> found;
  for (int index = 0; index < shareable_pages; ++index) {
    const std::optional<CachedPage> cached =
        pages_.Find(sequence.Content(index, found.empty() ? sequence.empty_prefix() : found.back().prefix));
    if (!cached) break;
    found.push_back(*cached);
  }
  while (SpanAcross(sequence.images, static_cast<int>(found.size()) * kPageTokens) != nullptr) found.pop_back();
  return found;
}

bool Scheduler::AdmitOldestWaiting() {
  if (waiting_.empty() || std::ssize(running_) == limits_.sequences) return false;
  Sequence& sequence = waiting_.begin()->second;
  sequence.rope_offset = RopeOffset(sequence.length(), limits_.short_length);

  const std::vector<CachedPage> shared = FindCachedPages(sequence);
  const auto is_used = [&](const CachedPage& cached) { return pages_.IsUsed(cached.page); };
  const int64_t pages_to_take = PagesFor(sequence.length()) - std::ranges::count_if(shared, is_used);
  // A spare page for each running sequence keeps the newcomer from being preempted at once.
  if (pages_to_take + std::ssize(running_) > pages_.available()) return false;

  for (const CachedPage& cached : shared) pages_.Share(sequence.pages.emplace_back(cached.page));
  sequence.computed = static_cast<int>(shared.size()) * kPageTokens;
  sequence.prefix = shared.empty() ? sequence.empty_prefix() : shared.back().prefix;
  while (std::ssize(sequence.pages) < PagesFor(sequence.length())) sequence.pages.push_back(pages_.Allocate());
  counters_.cached_tokens += sequence.computed;
  running_.insert(waiting_.extract(waiting_.begin()));
  return true;
}

void Scheduler::ReleasePages(Sequence& sequence) {
  // Last page first, so that the cache forgets a prompt from its end.
  for (; !sequence.pages.empty(); sequence.pages.pop_back()) pages_.Release(sequence.pages.back());
}

void Scheduler::PlanGenerated(StepPlan& plan) {
  int spare_rows = limits_.generated_rows - static_cast<int>(running_.size());
  for (auto& [id, sequence] : running_) {
    if (sequence.computed < sequence.prompt_length || sequence.complete()) continue;
    const int count = std::min(sequence.length() - sequence.computed, 1 + spare_rows);
    spare_rows -= count - 1;
    PlanPiece(id, sequence, Role::kGenerated, count, plan);
  }
}

void Scheduler::PlanPrompts(bool may_admit, StepPlan& plan) {
  int rows_left = limits_.prompt_rows;
  const auto plan_prompt = [&](SequenceId id, Sequence& sequence) {
    int count = std::min(sequence.prompt_length - sequence.computed, rows_left);
    if (count <= 0) return;
    const bool is_first = rows_left == limits_.prompt_rows;
    rows_left -= count;
    // The span waits for the next step, and younger prompts with it, unless it would not fit in any.
    if (const ImageSpan* span = SpanAcross(sequence.images, sequence.computed + count)) {
      count = is_first && span->first == sequence.computed ? span->count : span->first - sequence.computed;
      if (count == 0) return;
    }
    const int first_page = sequence.computed / kPageTokens;
    PlanPiece(id, sequence, Role::kPrompt, count, plan);
    if (!limits_.prefix_cache) return;
    // Sequences in this very step may share these pages: each layer stores all rows' KV before any row attends.
    for (int index = first_page; index < sequence.computed / kPageTokens; ++index) {
      sequence.prefix = pages_.Publish(sequence.pages[index], sequence.Content(index, sequence.prefix));
    }
  };
  for (auto& [id, sequence] : running_) plan_prompt(id, sequence);
  while (may_admit && rows_left > 0 && AdmitOldestWaiting()) {
    auto& [id, sequence] = *running_.rbegin();
    plan_prompt(id, sequence);
  }
}

void Scheduler::PlanPiece(SequenceId id, Sequence& sequence, Role role, int count, StepPlan& plan) {
  const int end = sequence.computed + count;
  const bool samples = end == sequence.length();
  plan.pieces.push_back({.sequence = id,
                         .role = role,
                         .first_position = sequence.computed,
                         .count = count,
                         .sampled = samples ? 1 : 0,
                         .page_table = static_cast<int>(plan.pages.size()),
                         .rope_offset = sequence.rope_offset});
  plan.pages.insert(plan.pages.end(), sequence.pages.begin(), sequence.pages.begin() + PagesFor(end));
  for (int position = sequence.computed; position < end; ++position) {
    plan.tokens.push_back(position < std::ssize(sequence.tokens) ? sequence.tokens[position] : ~sequence.sample_index);
  }
  sequence.computed = end;
  if (samples) {
    ++sequence.in_flight;
    sequence.sample_index = samples_planned_++;
  }
}

Scheduler::Sequence* Scheduler::Find(SequenceId id) {
  for (Queue* queue : {&running_, &waiting_}) {
    if (const auto entry = queue->find(id); entry != queue->end()) return &entry->second;
  }
  return nullptr;
}

}  // namespace rote
