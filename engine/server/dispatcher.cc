#include "engine/server/dispatcher.h"

#include <utility>

namespace rote {
namespace {

void PostError(Ticket& ticket, const Error& error) {
  ticket.Post(0, [&](SequenceNews& news) { news.result = Result{.error = error}; });
}

Engine::Listener StreamingTo(Ticket* ticket, size_t sequence) {
  const auto appending = [=](std::string SequenceNews::* member) {
    return [=](std::string_view text) { ticket->Post(sequence, [&](SequenceNews& news) { news.*member += text; }); };
  };
  return {.on_text = appending(&SequenceNews::text),
          .on_reasoning = appending(&SequenceNews::reasoning),
          .on_logprobs = [=](const TokenLogprobs& token) {
            ticket->Post(sequence, [&](SequenceNews& news) { news.logprobs.push_back(token); });
          }};
}

}  // namespace

Dispatcher::Dispatcher(Engine& engine)
    : engine_(&engine), state_{.pages = engine.free_pages(), .free_pages = engine.free_pages()} {}

void Dispatcher::Submit(std::shared_ptr<Ticket> ticket) {
  const std::scoped_lock lock(mutex_);
  if (failure_) return PostError(*ticket, *failure_);
  arrivals_.push_back(std::move(ticket));
  has_arrivals_.notify_one();
}

EngineState Dispatcher::state() const {
  const std::scoped_lock lock(mutex_);
  return state_;
}

void Dispatcher::Step() {
  TakeArrivals();
  for (Entry& entry : entries_) {
    while (entry.unsubmitted() > 0 && engine_->waiting() < engine_->max_batch()) SubmitNext(entry);
  }
  if (!engine_->idle()) engine_->Step();
  DropEnded();
  NoteState();
}

void Dispatcher::Fail(const Error& error) {
  const std::scoped_lock lock(mutex_);
  failure_ = error;
  for (const Entry& entry : entries_) PostError(*entry.ticket, error);
  for (const std::shared_ptr<Ticket>& ticket : arrivals_) PostError(*ticket, error);
}

void Dispatcher::TakeArrivals() {
  constexpr std::chrono::milliseconds kPatience{100};
  std::unique_lock lock(mutex_);
  if (entries_.empty()) has_arrivals_.wait_for(lock, kPatience, [&] { return !arrivals_.empty(); });
  for (std::shared_ptr<Ticket>& ticket : arrivals_) entries_.push_back({std::move(ticket)});
  arrivals_.clear();
}

void Dispatcher::DropEnded() {
  std::erase_if(entries_, [&](const Entry& entry) {
    if (!entry.ticket->is_closed()) return entry.running.empty() && entry.unsubmitted() == 0;
    for (const auto& [sequence, id] : entry.running) engine_->Cancel(id);
    return true;
  });
}

// An entry outlives its sequences, so their listeners may point to it.
void Dispatcher::SubmitNext(Entry& entry) {
  const ApiCall& call = entry.ticket->call();
  const size_t sequence = entry.submitted++;
  Engine::Listener listener = call.streams ? StreamingTo(entry.ticket.get(), sequence) : Engine::Listener();
  listener.on_done = [&entry, sequence](Result result) {
    entry.running.erase(sequence);
    entry.ticket->Post(sequence, [&](SequenceNews& news) { news.result = std::move(result); });
  };
  try {
    const SequenceId id = engine_->Submit(call.RequestOf(call.sequences[sequence]), std::move(listener));
    entry.running.emplace(sequence, id);
  } catch (const Error& error) {
    entry.submitted = call.sequences.size();
    PostError(*entry.ticket, error);
  }
}

void Dispatcher::NoteState() {
  size_t sequences = 0;
  for (const Entry& entry : entries_) sequences += entry.running.size() + entry.unsubmitted();
  const std::scoped_lock lock(mutex_);
  state_.counters = engine_->counters();
  state_.sequences = static_cast<int64_t>(sequences);
  state_.free_pages = engine_->free_pages();
}

}  // namespace rote
