#include "engine/batch/job.h"

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>
#include <thread>

#include "engine/batch/record.h"
#include "engine/batch/resume.h"

namespace rote {
namespace {

constexpr std::chrono::milliseconds kPatience{100};
constexpr std::chrono::milliseconds kSyncInterval{500};

// Watches the tiles that tasks hold, in whichever stage they are.
class HeldPixels {
 public:
  void Add(const PromptTiles& tiles) {
    for (const std::shared_ptr<const Image>& tile : tiles.pixels) {
      tiles_[tile.get()] = {tile, tile->rgb.size()};
    }
  }

  bool AreTooMany() {
    std::erase_if(tiles_, [](const auto& entry) { return entry.second.first.expired(); });
    size_t bytes = 0;
    for (const auto& [address, tile] : tiles_) bytes += tile.second;
    return bytes > kMostWaitingPixelBytes;
  }

 private:
  std::map<const Image*, std::pair<std::weak_ptr<const Image>, size_t>> tiles_;  // With their bytes.
};

}  // namespace

void Job::Run(std::unique_ptr<RowReader> reader, Engine& engine, const std::function<void()>& on_step) {
  // Nothing can end a wait for stdin, so this thread is never joined, and owns all that it touches.
  const auto rows = std::make_shared<Channel<Row>>();
  std::packaged_task<void()> read([rows, reader = std::move(reader)] {
    const auto closer = rows->Closer();
    while (std::optional<Row> row = reader->Next()) {
      if (!rows->Push(*std::move(row))) return;
    }
  });
  std::future<void> reading = read.get_future();
  std::future<void> preparing;
  std::future<void> writing;
  {
    // If this throws, the closers end the other stages, and the futures wait for them.
    const std::tuple closers(rows->Closer(), runnable_.Closer(), finished_.Closer());
    std::thread(std::move(read)).detach();
    preparing = std::async(std::launch::async, [&] { Prepare(*rows); });
    writing = std::async(std::launch::async, [&] { Write(); });
    Generate(engine, on_step);
  }
  // In this order: a stage ends early if a later one failed.
  writing.get();
  preparing.get();
  reading.get();
}

void Job::Prepare(Channel<Row>& rows) {
  const auto closer = runnable_.Closer();
  HeldPixels pixels;
  std::optional<Resumer> resumer;
  if (journal_ != nullptr) resumer.emplace(*settings_, *journal_);
  bool has_migrated = false;
  const auto route = [&](Task task) {
    if (!task.requests.empty()) pixels.Add(task.requests[0].tiles);
    if (resumer) resumer->Claim(task);
    if (task.is_migrated && !std::exchange(has_migrated, true)) warn_(kMigrationWarning);
    (task.error || task.saved ? finished_ : runnable_).Push(std::move(task));
  };
  TaskMaker maker(*settings_, warn_);
  while (!rows.ended() && !runnable_.closed()) {
    if (pixels.AreTooMany()) {
      std::this_thread::sleep_for(kPatience / 10);
      continue;
    }
    std::optional<Row> row = rows.Pop({});
    if (!row) {
      maker.Flush(route);
      row = rows.Pop(kPatience);
    }
    if (row) maker.Add(*std::move(row), route);
  }
  maker.Flush(route);
}

void Job::Generate(Engine& engine, const std::function<void()>& on_step) {
  while (!finished_.closed() && !(engine.idle() && runnable_.ended())) {
    while (engine.waiting() < engine.max_batch()) {
      std::optional<Task> task = runnable_.Pop(engine.idle() ? kPatience : std::chrono::milliseconds(0));
      if (!task) break;
      Submit(*std::move(task), engine);
    }
    if (!engine.idle()) engine.Step();
    on_step();
  }
}

void Job::Submit(Task submitted, Engine& engine) {
  const auto task = std::make_shared<Task>(std::move(submitted));
  task->results.resize(task->requests.size());
  try {
    for (size_t i = 0; i < task->requests.size(); ++i) {
      const auto on_done = [this, task, i](Result result) {
        task->results[i] = std::move(result);
        if (++task->results_in < task->results.size()) return;
        const auto failed =
            std::ranges::find_if(task->results, [](const Result& any) { return any.error.has_value(); });
        if (failed != task->results.end()) task->error = failed->error;
        finished_.Push(std::move(*task));
      };
      engine.Submit(task->requests[i], {.on_done = on_done});
    }
  } catch (const OutOfMemoryError& error) {
    // The requests have one prompt, so the first is the one that threw.
    task->results.clear();
    task->error = error;
    finished_.Push(std::move(*task));
  }
}

void Job::Write() {
  constexpr int kFailuresShown = 5;
  const auto closer = finished_.Closer();
  while (!finished_.ended()) {
    if (const std::optional<Task> task = finished_.Pop(kPatience)) {
      std::string record = FormatRecord(*task, *settings_);
      if (journal_ != nullptr) {
        journal_->Put(task->position, std::move(record), task->saved);
      } else {
        stream_->Put(task->position, std::move(record));
      }
      counts_.Add(*task);
      if (task->error && counts_.failed <= kFailuresShown) {
        warn_(fmt::format("line {}: {}", task->line, task->error->what()));
      }
    }
    if (journal_ != nullptr) journal_->Sync(kSyncInterval);
  }
  if (journal_ != nullptr) journal_->Sync({});
}

}  // namespace rote
