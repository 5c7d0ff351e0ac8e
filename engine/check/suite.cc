#include "engine/check/suite.h"

#include <fmt/core.h>

#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/batch/openai.h"
#include "engine/batch/row_identity.h"
#include "engine/request_fields.h"
#include "engine/request_json.h"
#include "engine/result_json.h"

namespace rote {
namespace {

// Later releases must go on reading every format that was ever written.
constexpr int kRecordingFormat = 1;

Recording ReadRecording(const Json& recorded, const Json& tokens) {
  const auto field = [&](const char* key) { return recorded.contains(key) ? recorded[key] : Json(); };
  if (field("format").is_number() && field("format") > kRecordingFormat) {
    throw InputError(fmt::format("it was recorded in format {} by a newer rote; upgrade, or record it again",
                                 DumpJson(field("format"))));
  }
  if (field("format") != kRecordingFormat || !field("build").is_string() || !field("device").is_string()) {
    throw InputError(fmt::format("recorded is {}; expected a format, build and device", AbridgeJson(recorded)));
  }
  CheckField("prompt_token_ids", tokens, "expect.token_ids");
  return {.platform = {.build = field("build"), .device = field("device")},
          .tokens = tokens.get<std::vector<int32_t>>()};
}

Json InOwnForm(Json row) {
  if (!IsOpenAiRow(row)) return row;
  Json defaults = Json::object();  // It can lose only `logprobs`, which no expectation reads.
  Json request = FromOpenAiRow(row, EndpointOf(row), defaults);
  request["id"] = row["custom_id"];
  if (request.value("n", Json()) == 1) request.erase("n");
  return request;
}

// `row` has its id.
Case ReadCase(Json row, const Json& defaults, bool to_record) {
  const Json id = row["id"];
  Case test{.name = id.is_string() ? id.get<std::string>() : DumpJson(id), .row = to_record ? DumpJson(row) : ""};
  Json expect = Take(row, "expect");
  const Json recorded = Take(row, "recorded");
  if (to_record && expect.is_object()) expect.erase("token_ids");
  if (!recorded.is_null() && expect.contains("token_ids")) {
    test.recording = ReadRecording(recorded, Take(expect, "token_ids"));
  }
  if (!expect.is_null()) test.expectations = ParseExpectations(expect);
  if (!to_record && test.expectations.empty() && !test.recording) {
    throw InputError("the row expects nothing; give it an expect object, or record it with --record");
  }
  CheckedFields(row, defaults);
  if (row.value("seed", Json()).is_null()) row["seed"] = DeriveSeed(defaults.value("seed", uint64_t{0}), id);
  test.request = std::move(row);
  return test;
}

}  // namespace

Suite ReadSuite(const std::string& path, const RowOptions& options, const Json& defaults, bool to_record) {
  RowReader reader(path, options);
  const std::string name = path == "-" ? "stdin" : path;
  Suite suite{.warnings = reader.warnings()};
  std::map<IdDigest, int64_t> lines_of_ids;
  std::set<std::string> other_keys;
  while (std::optional<Row> row = reader.Next()) {
    try {
      if (row->error) throw InputError(*row->error);
      const Json given = InOwnForm(std::move(row->request));
      const Json id = RowId(given, row->number);
      const auto [first, is_new] = lines_of_ids.emplace(DigestId(id), row->line);
      if (!is_new) throw InputError(fmt::format("the id {} is on line {} too", AbridgeJson(id), first->second));
      Json object = {{"id", nullptr}};     // So that it comes first.
      MakeRoom(object, given.size() + 1);  // And for a seed.
      object.update(given);
      object["id"] = id;
      suite.cases.push_back(ReadCase(std::move(object), defaults, to_record));
      for (const std::string& key : OtherKeys(suite.cases.back().request)) {
        if (other_keys.insert(key).second) {
          suite.warnings.push_back(fmt::format("the key {} is no setting, so it is only metadata", AbridgeJson(key)));
        }
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}, line {}: {}", name, row->line, error.what()));
    }
  }
  if (suite.cases.empty()) throw InputError(fmt::format("{} has no cases", name));
  return suite;
}

std::string RecordedRow(const Case& test, const Json& defaults, const Request& request, const Result& result,
                        const Platform& platform, const std::filesystem::path& from, const std::filesystem::path& to) {
  Json row = ParseJson(test.row);
  Json expect = Take(row, "expect");
  row.erase("recorded");
  row.update(MovedFields(test.request, defaults, from, to));
  if (row.value("date", Json()) == "today") {
    const std::chrono::year_month_day today = *ParseDate("today");
    row["date"] = fmt::format("{}-{:02}-{:02}", static_cast<int>(today.year()), static_cast<unsigned>(today.month()),
                              static_cast<unsigned>(today.day()));
  }
  row["max_tokens"] = request.max_tokens;
  row["temperature"] = FloatJson(request.sampling.temperature);
  row["seed"] = request.seed;
  expect["token_ids"] = result.tokens;
  row["expect"] = expect;
  row["recorded"] = {{"format", kRecordingFormat}, {"build", platform.build}, {"device", platform.device}};
  if (result.text) row["recorded"]["text"] = *result.text;  // For whoever reads the file or its history.
  return DumpJson(row) + "\n";
}

}  // namespace rote
