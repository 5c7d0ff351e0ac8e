#include "engine/batch/stored_record.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace rote {

const JsonText& IdOf(const JsonObject& record) { return record[record.Has("custom_id") ? "custom_id" : "id"]; }

bool IsFailure(const JsonObject& record) { return JsonObject::Of(record["error"]).Has("code"); }

bool IsSuccess(const JsonObject& record) {
  const bool has_answer =
      record.Has("custom_id") ? OpenAiBodyOf(record).is_object() : record["token_ids"].text().starts_with('[');
  return has_answer && record["request_hash"].is_string() && !IsFailure(record);
}

bool WasCutShort(const JsonObject& record) {
  const Json choices = OpenAiChoicesOf(record);
  const auto is_cut = [](const Json& choice) {
    return choice.contains("finish_reason") && choice["finish_reason"] == "length";
  };
  return record["finish_reason"].Unquoted() == "length" || std::ranges::any_of(choices, is_cut);
}

JsonText OpenAiBodyOf(const JsonObject& record) { return JsonObject::Of(record["response"]).Take("body"); }

Json OpenAiChoicesOf(const JsonObject& record) { return JsonObject::Of(OpenAiBodyOf(record))["choices"].Parse(); }

}  // namespace rote
