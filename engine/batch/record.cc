#include "engine/batch/record.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "engine/batch/migration.h"
#include "engine/batch/stored_record.h"
#include "engine/request/result_json.h"

namespace rote {
namespace {

JsonObject OwnRecord(const Task& task, const Tokenizer* tokenizer) {
  JsonObject record;
  record.Add("id", task.id);
  if (task.sample) record.Add("sample", Json(*task.sample));
  if (task.error) record.Add("line", Json(task.line));
  if (task.saved) {
    JsonObject saved = task.saved->ReadRecord();
    for (const char* key : {"id", "sample", "metadata"}) saved.Take(key);
    if (task.is_migrated && tokenizer != nullptr) AddTokenTexts(saved, *tokenizer);
    saved.Set("request_hash", JsonText(task.request_hash));
    record.AddAll(std::move(saved));
  } else {
    record.AddAll(JsonObject::Of(task.results.empty()
                                     ? ErrorJson(*task.error)
                                     : ResultJson(task.requests[0], task.results[0], tokenizer, task.request_hash)));
  }
  return record;
}

JsonText Body(const Task& task, Endpoint endpoint, std::string_view digest, const JobSettings& settings) {
  JsonObject body =
      task.saved ? JsonObject::Of(OpenAiBodyOf(task.saved->ReadRecord()))
                 : JsonObject::Of(OpenAiBody(endpoint, task.requests[0], task.results, *settings.model->tokenizer));
  body.Set("id", JsonText(OpenAiId(endpoint, digest)));
  body.Set("model", JsonText(settings.model_name));
  return body.Joined();
}

JsonObject OpenAiRecord(const Task& task, Endpoint endpoint, const JobSettings& settings) {
  const IdDigest words = DigestId(task.id, task.request_hash);
  const std::string digest = fmt::format("{:016x}{:016x}", words[0], words[1]);
  JsonObject record;
  record.Add("id", Json("batch_req_" + digest));
  record.Add("custom_id", task.id);
  if (task.error) {
    record.Add("response", JsonText());
    record.AddAll(JsonObject::Of(ErrorJson(*task.error)));
    record.Add("line", Json(task.line));
    if (!task.results.empty()) record.Add("partial_body", Body(task, endpoint, digest, settings));
    return record;
  }
  JsonObject response = JsonObject::Of(Json{{"status_code", 200}, {"request_id", "req_" + digest}});
  response.Add("body", Body(task, endpoint, digest, settings));
  record.Add("response", response.Joined());
  record.Add("error", JsonText());
  record.Add("request_hash", Json(task.request_hash));
  return record;
}

}  // namespace

std::string FormatRecord(const Task& task, const JobSettings& settings) {
  JsonObject record =
      task.endpoint ? OpenAiRecord(task, *task.endpoint, settings) : OwnRecord(task, settings.model->tokenizer.get());
  if (task.metadata) record.Add("metadata", *task.metadata);
  return record.Joined().text();
}

std::vector<std::string> AnswersOf(const Task& task) {
  std::vector<std::string> answers;
  answers.reserve(task.results.size());
  for (const Result& result : task.results) answers.push_back(result.text.value_or(""));
  if (!task.saved) return answers;
  const JsonObject record = task.saved->ReadRecord();
  if (!task.endpoint) return {record["text"].Unquoted()};
  const Json::json_pointer place(task.endpoint == Endpoint::kChat ? "/message/content" : "/text");
  for (const Json& choice : OpenAiChoicesOf(record)) {
    if (choice.contains(place)) answers.push_back(JsonText(choice[place]).Unquoted());
  }
  return answers;
}

}  // namespace rote
