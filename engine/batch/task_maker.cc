#include "engine/batch/task_maker.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/request/message_images.h"
#include "engine/request/settings.h"

namespace rote {
namespace {

// Turns the row's one request into the task's own.
void SeedAndHash(Task& task, int samples, std::string_view fingerprint) {
  const uint64_t row_seed = task.requests[0].seed;
  task.requests[0].seed = SeedOfSample(row_seed, task.sample.value_or(0));
  if (task.endpoint) {
    task.requests.resize(samples, Request(task.requests[0]));
    for (int choice = 1; choice < samples; ++choice) task.requests[choice].seed = SeedOfSample(row_seed, choice);
  }
  task.request_hash = task.RecordHash(RequestHash(task.requests[0], fingerprint));
}

}  // namespace

void TaskMaker::Add(Row row, const Taker& take) {
  Task task{.line = row.line, .row_bytes = row.bytes(), .id = row.id, .endpoint = row.endpoint, .error = row.error};
  // An unreadable row's id is a guess, which must not fail a later row.
  if (!row.is_unreadable) {
    if (const auto [first, is_new] = first_lines_.emplace(DigestId(row.id), row.line); !is_new) {
      task.error =
          InputError(fmt::format("the id {} is taken by line {}", row.id.Abridged(), first->second), "duplicate_id");
    }
  }
  if (!settings_->shard.Has(row.number)) return;

  if (!row.fields.samples && !row.fields.continuation) row.fields.samples = settings_->defaults.samples;
  if (!row.metadata.is_null()) task.metadata = std::make_shared<const JsonText>(std::move(row.metadata));
  Pending& pending = pending_.emplace_back(Pending{std::move(task), row.fields.samples, std::move(row.other_keys)});
  try {
    if (!pending.task.error) pending.request = StartResolving(row);
  } catch (const Error& error) {
    pending.task.error = error;
  }
  // A decoded picture can take hundreds of megabytes.
  static const size_t kMostAtOnce = std::clamp(std::thread::hardware_concurrency(), 2U, 8U);
  const auto is_running = [](const std::future<Request>& request) {
    return request.valid() && request.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
  };
  while (!pending_.empty() && (pending_.size() >= kMostAtOnce || !is_running(pending_.front().request))) {
    FinishOldest(take);
  }
}

void TaskMaker::Flush(const Taker& take) {
  while (!pending_.empty()) FinishOldest(take);
}

void TaskMaker::FinishOldest(const Taker& take) {
  auto [task, samples, other_keys, request] = std::move(pending_.front());
  pending_.pop_front();
  try {
    if (!task.error) task.requests.push_back(request.get());
  } catch (const Error& error) {
    task.error = error;
  }
  for (const std::string& key : other_keys) {
    if (!task.error) {
      WarnOnce(fmt::format("the key {} is not a setting, so it is copied to metadata", AbridgeJson(key)));
    }
  }

  const int records = task.endpoint ? 1 : samples.value_or(1);
  for (int sample = 0; sample < records; ++sample) {
    Task copy = task;
    copy.position = next_position_++;
    copy.ends_row = sample + 1 == records;
    if (samples && !task.endpoint) copy.sample = sample;
    if (!task.error) SeedAndHash(copy, samples.value_or(1), settings_->fingerprint);
    take(std::move(copy));
  }
}

// Takes the row's fields.
std::future<Request> TaskMaker::StartResolving(Row& row) {
  RequestFields& fields = row.fields;
  if (row.endpoint) CheckOpenAiFields(fields, *settings_->model);
  if (!row.model.is_null() && row.model.Unquoted() != settings_->model_name) {
    WarnOnce(
        fmt::format("rows that name the model {} are answered by {}", row.model.Abridged(), settings_->model_name));
  }
  if (!fields.seed) fields.seed = Seed{DeriveSeed(settings_->defaults.seed.value_or(Seed()).value, row.id)};
  if (fields.seed->is_random) {
    throw InputError("a row whose seed is \"random\" could not be resumed; remove it and pass --seed random");
  }
  if (const std::optional<std::string> warning = settings_->images->Apply(row)) WarnOnce(*warning);

  const bool has_images = HasImages(fields) || settings_->defaults.images;
  return std::async(has_images ? std::launch::async : std::launch::deferred,
                    [this, endpoint = row.endpoint, own = std::move(fields)]() mutable {
                      return resolver_.Resolve(std::move(own), settings_->defaults, endpoint);
                    });
}

void TaskMaker::WarnOnce(const std::string& message) {
  constexpr size_t kMostWarnings = 100;  // Rows may each have keys of their own.
  if (warnings_.size() < kMostWarnings && warnings_.insert(message).second) warn_(message);
}

}  // namespace rote
