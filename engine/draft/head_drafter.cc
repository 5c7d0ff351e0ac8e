#include "engine/draft/head_drafter.h"

#include <algorithm>
#include <utility>

namespace rote {
namespace {

constexpr int kLongestTail = 16;  // Of a run that waits for Extend, and of a draft.

}  // namespace

HeadDrafter::HeadDrafter(Executor& executor, int vocab)
    : executor_(&executor), vocab_(vocab), slots_(executor.draft_head()->slots()) {}

void HeadDrafter::Forget(SequenceId sequence) {
  const auto slot = std::ranges::find(slots_, sequence, &Slot::sequence);
  if (slot == slots_.end()) return;
  *slot = {};
  std::erase_if(seen_, [&](const DraftHead::Run& run) { return run.slot == slot - slots_.begin(); });
}

void HeadDrafter::See(const StepPiece& piece, int first_row, std::span<const int32_t> tokens) {
  auto slot = std::ranges::find(slots_, piece.sequence, &Slot::sequence);
  if (slot == slots_.end()) slot = std::ranges::find_if(slots_, [](const Slot& any) { return !any.sequence; });
  if (slot == slots_.end()) return;
  slot->sequence = piece.sequence;
  const int room = executor_->draft_head()->slot_tokens() - kLongestTail;
  // A state counts once the token after it is known, which leaves out those of wrong drafts.
  const int end = std::min(piece.first_position + piece.count, static_cast<int>(tokens.size()) - 1);
  int first = std::max({piece.first_position, slot->next_position, end - room});
  if (slot->length + end - first > room) slot->length = 0;
  while (first < end) {
    const int count = end - first <= kLongestTail ? end - first : std::min(end - first - 1, DraftHead::kMostRows);
    DraftHead::Run run{.slot = static_cast<int>(slot - slots_.begin()),
                       .first_position = slot->length,
                       .first_state = first_row + first - piece.first_position};
    for (const int32_t token : tokens.subspan(first + 1, count)) run.tokens.push_back(token < vocab_ ? token : 0);
    slot->length += count;
    slot->next_position = first += count;
    if (first < end) {
      executor_->ForwardDraftHead({&run, 1});
    } else {
      seen_.push_back(std::move(run));
    }
  }
}

void HeadDrafter::Extend(std::span<Draft> drafts) {
  const auto draft_of = [&](const DraftHead::Run& run) {
    const Slot& slot = slots_[run.slot];
    const auto draft = std::ranges::find(drafts, slot.sequence, &Draft::sequence);
    const bool is_due = draft != drafts.end() && draft->is_open() && slot.next_position + 1 == std::ssize(draft->known);
    return is_due ? &*draft : nullptr;
  };
  Sampler& sampler = executor_->sampler();
  for (std::vector<DraftHead::Run> runs = std::exchange(seen_, {}); !runs.empty();) {
    for (DraftHead::Run& run : runs) run.sampled = draft_of(run) != nullptr ? 1 : 0;
    const Matrix logits = executor_->ForwardDraftHead(runs);
    if (logits.rows == 0) return;
    SampleBatch& batch = sampler.NewBatch();
    for (const DraftHead::Run& run : runs) {
      if (Draft* draft = draft_of(run)) draft->generation->Ask(batch, draft->tokens);
    }
    sampler.Start(logits);
    sampler.Finish();

    // To go deeper, the head reads its own state.
    std::vector<DraftHead::Run> next;
    auto token = sampler.tokens().begin();
    for (int rows = 0; const DraftHead::Run& run : runs) {
      const int count = static_cast<int>(run.tokens.size());
      rows += count;
      Draft* draft = draft_of(run);
      if (draft == nullptr) continue;
      draft->Add(*token++, odds());
      if (!draft->is_open()) continue;
      next.push_back(
          {run.slot, run.first_position + count, executor_->draft_head()->StateOf(rows - 1), {draft->tokens.back()}});
    }
    runs = std::move(next);
  }
}

}  // namespace rote
