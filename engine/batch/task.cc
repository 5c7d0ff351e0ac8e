#include "engine/batch/task.h"

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/request_fields.h"
#include "engine/result_json.h"
#include "model/formats/digest.h"

namespace rote {
namespace {

// An OpenAI row's choices are all in memory at once.
constexpr int kMaxChoices = 128;

int CheckSamples(const Json& value, int max) {
  const double count = value.is_number() ? value.get<double>() : 0;
  if (count >= 1 && count <= max && count == std::trunc(count)) return static_cast<int>(count);
  throw InputError(fmt::format("n is {}; expected an integer from 1 to {}", AbridgeJson(value), max));
}

// Turns the row's one request into the task's own. Sample 0 has the row's seed, so that more samples keep the first.
void SeedAndHash(Task& task, int samples, std::string_view fingerprint) {
  const uint64_t row_seed = task.requests[0].seed;
  if (task.sample > 0) task.requests[0].seed = DeriveSeed(row_seed, *task.sample);
  task.request_hash = RequestHash(task.requests[0], fingerprint);
  if (!task.endpoint) return;
  task.requests.resize(samples, Request(task.requests[0]));
  for (int choice = 1; choice < samples; ++choice) task.requests[choice].seed = DeriveSeed(row_seed, choice);
  const std::string form = fmt::format(" {} {}", static_cast<int>(*task.endpoint), samples);
  task.request_hash = HexDigest(HashFunction::kSha256, {task.request_hash, form});
}

Json OwnRecord(const Task& task) {
  Json record = {{"id", *task.id}};
  if (task.sample) record["sample"] = *task.sample;
  if (task.error) record["line"] = task.line;
  if (task.saved) {
    Json saved = ParseJson(task.saved->Read(), kMaxRecordItems);
    for (const char* key : {"id", "sample", "metadata"}) saved.erase(key);
    record.update(saved);
  } else if (task.results.empty()) {
    record.update(ErrorJson(*task.error));
  } else {
    record.update(ResultJson(task.requests[0], task.results[0], task.request_hash));
  }
  return record;
}

Json Body(const Task& task, std::string_view id, const JobSettings& settings) {
  Json body = task.saved ? ParseJson(task.saved->Read(), kMaxRecordItems).at("response").at("body")
                         : OpenAiBody(*task.endpoint, id, task.requests[0], task.results, *settings.model->tokenizer);
  body["model"] = settings.model_name;
  return body;
}

Json OpenAiRecord(const Task& task, const JobSettings& settings) {
  const IdDigest digest = DigestId(*task.id, task.request_hash);
  const std::string id = fmt::format("{:016x}{:016x}", digest[0], digest[1]);
  Json record = {{"id", "batch_req_" + id}, {"custom_id", *task.id}, {"response", nullptr}, {"error", nullptr}};
  if (task.error) {
    record.update(ErrorJson(*task.error));
    record["line"] = task.line;
    if (!task.results.empty()) record["partial_body"] = Body(task, id, settings);
    return record;
  }
  record["response"] = {{"status_code", 200}, {"request_id", "req_" + id}, {"body", Body(task, id, settings)}};
  record["request_hash"] = task.request_hash;
  return record;
}

}  // namespace

void TaskMaker::Add(Row row, const std::function<void(Task task)>& take) {
  Json& request = row.request;
  Task task{.line = row.line, .row_bytes = row.bytes(), .error = row.error};
  if (IsOpenAiRow(request)) task.endpoint = Endpoint::kChat;
  task.id = std::make_shared<Json>(task.endpoint ? request["custom_id"] : RowId(request, row.number));
  // An unreadable row's id is a guess, which must not fail a later row.
  if (!row.error) {
    if (const auto [first, is_new] = first_lines_.emplace(DigestId(*task.id), row.line); !is_new) {
      task.error = InputError(fmt::format("the id {} is taken by line {}", AbridgeJson(*task.id), first->second),
                              "duplicate_id");
    }
  }
  if (!settings_->shard.Has(row.number)) return;

  std::optional<int> samples;
  if (settings_->samples > 0) samples = settings_->samples;
  try {
    Resolve(request, task, samples);
  } catch (const Error& error) {
    if (!task.error) task.error = error;
  }
  if (task.endpoint && task.error) {
    for (const char* key : {"custom_id", "method", "url", "body"}) request.erase(key);
  }
  if (Json metadata = RowMetadata(std::move(request)); !metadata.is_null()) {
    task.metadata = std::make_shared<Json>(std::move(metadata));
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

// Leaves `request` in rote's own form, without `n`. A row that has failed already is only asked for its samples.
void TaskMaker::Resolve(Json& request, Task& task, std::optional<int>& samples) {
  Json defaults = *settings_->defaults;
  if (task.endpoint) {
    const Json model = request.contains("/body/model"_json_pointer) ? request["body"]["model"] : Json();
    task.endpoint = EndpointOf(request);
    request = FromOpenAiRow(request, *task.endpoint, defaults);
    if (settings_->model->tokenizer == nullptr) {
      throw InputError("OpenAI's format needs a tokenizer, but the model has none");
    }
    if (!model.is_null() && model != settings_->model_name) {
      WarnOnce(
          fmt::format("rows that name the model {} are answered by {}", AbridgeJson(model), settings_->model_name));
    }
  }
  Json count = request.value("n", Json());
  request.erase("n");
  if (count.is_null() && samples) count = *samples;
  if (!count.is_null()) samples = CheckSamples(count, task.endpoint ? kMaxChoices : kMaxSamples);
  if (task.error) return;

  if (request.value("seed", Json()) == "random") {
    throw InputError("a row whose seed is \"random\" could not be resumed; remove it and pass --seed random");
  }
  defaults["seed"] = DeriveSeed(defaults["seed"], *task.id);
  task.requests.push_back(resolver_.Resolve(request, defaults));
  for (const std::string& key : OtherKeys(request)) {
    WarnOnce(fmt::format("the key {} is not a setting, so it is copied to metadata", AbridgeJson(key)));
  }
}

void TaskMaker::WarnOnce(const std::string& message) {
  constexpr size_t kMostWarnings = 100;  // Rows may each have keys of their own.
  if (warnings_.size() < kMostWarnings && warnings_.insert(message).second) warn_(message);
}

std::string FormatRecord(const Task& task, const JobSettings& settings) {
  Json record = task.endpoint ? OpenAiRecord(task, settings) : OwnRecord(task);
  if (task.metadata) record["metadata"] = *task.metadata;
  return DumpJson(record);
}

}  // namespace rote
