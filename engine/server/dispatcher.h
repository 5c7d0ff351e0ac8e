#ifndef ROTE_ENGINE_SERVER_DISPATCHER_H_
#define ROTE_ENGINE_SERVER_DISPATCHER_H_

#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/engine.h"
#include "engine/server/ticket.h"

namespace rote {

struct EngineState {
  EngineCounters counters;
  int64_t sequences = 0;  // Unfinished, also those that the engine has yet to get.
  int64_t pages = 0;
  int64_t free_pages = 0;
};

// Runs the tickets of many threads on one engine, in the order that they came.
class Dispatcher {
 public:
  explicit Dispatcher(Engine& engine);

  // For any thread.
  void Submit(std::shared_ptr<Ticket> ticket);
  [[nodiscard]] EngineState state() const;

  // For the engine's thread. With no work, a step waits a moment for some.
  void Step();
  // The engine is lost. Every ticket gets the error, later ones too.
  void Fail(const Error& error);

 private:
  struct Entry {
    std::shared_ptr<Ticket> ticket;
    size_t submitted = 0;                  // Of its sequences.
    std::map<size_t, SequenceId> running;  // Those in the engine.

    [[nodiscard]] size_t unsubmitted() const { return ticket->call().sequences.size() - submitted; }
  };

  void TakeArrivals();
  void DropEnded();
  void SubmitNext(Entry& entry);
  void NoteState();

  Engine* engine_;
  std::list<Entry> entries_;

  mutable std::mutex mutex_;  // For the rest.
  std::condition_variable has_arrivals_;
  std::vector<std::shared_ptr<Ticket>> arrivals_;
  std::optional<Error> failure_;
  EngineState state_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_DISPATCHER_H_
