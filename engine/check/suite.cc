#include "engine/check/suite.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "engine/request/message_images.h"
#include "engine/request/settings.h"
#include "engine/rows/row_identity.h"
#include "engine/rows/text_stream.h"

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
  SettingNamed("prompt_token_ids").Check(tokens, "expect.token_ids");
  return {.platform = {.build = field("build"), .device = field("device")},
          .tokens = tokens.get<std::vector<int32_t>>()};
}

Case ReadCase(Row row, const RequestFields& defaults, bool to_record) {
  if (row.error) throw InputError(*row.error);
  if (row.fields.samples > 1) throw InputError("a case has one answer, so rote does not support the setting n here");
  if (row.fields.continuation) throw InputError("a case needs an answer to check, so it cannot have continuation");
  row.fields.samples.reset();
  if (!row.fields.seed) row.fields.seed = Seed{DeriveSeed(defaults.seed.value_or(Seed()).value, row.id)};
  WithDefaults(row.fields, defaults);

  Case test;
  Json expect = ParseJson(row.command_keys["expect"].text(), {.subject = "expect"});
  const JsonText& recorded = row.command_keys["recorded"];
  if (expect.contains("token_ids") && (to_record || !recorded.is_null())) {
    if (!to_record) test.recording = ReadRecording(recorded.Parse(), expect["token_ids"]);
    expect.erase("token_ids");
  }
  if (!expect.is_null()) test.expectations = ParseExpectations(expect);
  if (!to_record && test.expectations.empty() && !test.recording) {
    throw InputError("the row expects nothing; give it an expect object, or record it with --record");
  }
  test.row = std::move(row);
  return test;
}

void WarnOnce(const std::string& message, Suite& suite) {
  constexpr size_t kMostWarnings = 100;  // Rows may each have keys of their own.
  if (suite.warnings.size() < kMostWarnings && std::ranges::count(suite.warnings, message) == 0) {
    suite.warnings.push_back(message);
  }
}

}  // namespace

Suite ReadSuite(const std::string& path, RowOptions options, const RequestFields& defaults, bool to_record) {
  options.command_keys = {"expect", "recorded"};
  RowReader reader(path, options);
  const std::string name = InputName(path);
  Suite suite{.warnings = reader.warnings()};
  std::map<IdDigest, int64_t> lines_of_ids;
  while (std::optional<Row> next = reader.Next()) {
    const int64_t line = next->line;
    try {
      const Row& row = suite.cases.emplace_back(ReadCase(*std::move(next), defaults, to_record)).row;
      const auto [first, is_new] = lines_of_ids.emplace(DigestId(row.id), line);
      if (!is_new) throw InputError(fmt::format("the id {} is on line {} too", row.id.Abridged(), first->second));
      suite.survey.Add(row);
      for (const std::string& key : row.other_keys) {
        WarnOnce(fmt::format("the key {} is no setting, so it is only metadata", AbridgeJson(key)), suite);
      }
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}, line {}: {}", name, line, error.what()));
    }
  }
  if (suite.cases.empty()) throw InputError(fmt::format("{} has no cases", name));
  return suite;
}

void AddImages(const RowImages& images, Suite& suite) {
  for (Case& test : suite.cases) {
    try {
      if (const std::optional<std::string> warning = images.Apply(test.row)) WarnOnce(*warning, suite);
    } catch (const InputError& error) {
      test.row.error = error;
    }
  }
}

std::string RecordedRow(const Case& test, const RequestFields& defaults, const Request& request, const Result& result,
                        const Platform& platform, const std::filesystem::path& from, const std::filesystem::path& to) {
  const Row& row = test.row;
  RequestFields fields = WithDefaults(row.fields, defaults);
  MoveImagePaths(fields, ImageOrigins(row.fields, {.folder = from}), to);
  // The default limits have no settings of their own, so these say where they acted.
  fields.max_tokens =
      result.finish_reason == FinishReason::kLength ? static_cast<int>(result.tokens.size()) : request.max_tokens;
  if (result.reached_budget) fields.thinking_budget = request.thinking_budget;
  fields.temperature = request.sampling.temperature;
  fields.seed = Seed{request.seed};

  JsonObject expect = JsonObject::Of(row.command_keys["expect"]);
  expect.Set("token_ids", JsonText(result.tokens));
  Json recorded = {{"format", kRecordingFormat}, {"build", platform.build}, {"device", platform.device}};
  if (result.text) recorded["text"] = *result.text;  // For whoever reads the file or its history.

  JsonObject line;
  line.Add("id", row.id);
  line.AddAll(SettingsJson(fields));
  if (!row.metadata.is_null()) line.Add("metadata", row.metadata);
  line.Add("expect", expect.Joined());
  line.Add("recorded", recorded);
  return line.Joined().text() + "\n";
}

}  // namespace rote
