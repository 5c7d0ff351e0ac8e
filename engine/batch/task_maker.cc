#include "engine/batch/task_maker.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/request/settings.h"

namespace rote {
namespace {

// Turns the row's one request into the task's own. Sample 0 has the row's seed, so that more samples keep the first.
void SeedAndHash(Task& task, int samples, std::string_view fingerprint) {
  const uint64_t row_seed = task.requests[0].seed;
  if (task.sample > 0) task.requests[0].seed = DeriveSeed(row_seed, *task.sample);
  if (task.endpoint) {
    task.requests.resize(samples, Request(task.requests[0]));
    for (int choice = 1; choice < samples; ++choice) task.requests[choice].seed = DeriveSeed(row_seed, choice);
  }
  task.request_hash = task.RecordHash(RequestHash(task.requests[0], fingerprint));
}

}  // namespace

void TaskMaker::Add(Row row, const std::function<void(Task task)>& take) {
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
  const std::optional<int> samples = row.fields.samples;
  if (!row.metadata.is_null()) task.metadata = std::make_shared<const JsonText>(std::move(row.metadata));
  try {
    if (!task.error) task.requests.push_back(Resolve(row));
  } catch (const Error& error) {
    task.error = error;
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
Request TaskMaker::Resolve(Row& row) {
  RequestFields& fields = row.fields;
  if (row.endpoint && settings_->model->tokenizer == nullptr) {
    throw InputError("OpenAI's format needs a tokenizer, but the model has none");
  }
  if (row.endpoint && fields.continuation) {
    throw InputError("OpenAI's format has no continuation; use one of rote's own rows");
  }
  if (row.endpoint && fields.samples > kMaxChoices) {
    throw InputError(fmt::format("n is {}; expected an integer from 1 to {}", fields.samples.value_or(1), kMaxChoices));
  }
  if (!row.model.is_null() && row.model.Unquoted() != settings_->model_name) {
    WarnOnce(
        fmt::format("rows that name the model {} are answered by {}", row.model.Abridged(), settings_->model_name));
  }
  if (!fields.seed) fields.seed = Seed{DeriveSeed(settings_->defaults.seed.value_or(Seed()).value, row.id)};
  if (fields.seed->is_random) {
    throw InputError("a row whose seed is \"random\" could not be resumed; remove it and pass --seed random");
  }
  if (const std::optional<std::string> warning = settings_->images->Apply(row)) WarnOnce(*warning);

  const bool allows_special = fields.allow_special.value_or(settings_->defaults.allow_special == true);
  Request request = resolver_.Resolve(std::move(fields), settings_->defaults);
  // A completion has no template, but its clients expect plain text.
  if (row.endpoint == Endpoint::kCompletions) request.keeps_special = allows_special;
  for (const std::string& key : row.other_keys) {
    WarnOnce(fmt::format("the key {} is not a setting, so it is copied to metadata", AbridgeJson(key)));
  }
  return request;
}

void TaskMaker::WarnOnce(const std::string& message) {
  constexpr size_t kMostWarnings = 100;  // Rows may each have keys of their own.
  if (warnings_.size() < kMostWarnings && warnings_.insert(message).second) warn_(message);
}

}  // namespace rote
