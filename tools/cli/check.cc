#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "engine/check/checker.h"
#include "engine/check/junit.h"
#include "model/support/ascii.h"
#include "tools/cli/build_name.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/output_file.h"
#include "tools/cli/progress.h"
#include "tools/cli/request_file.h"
#include "tools/cli/runtime.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/stats.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kCheckNotes = R"(
SUITE is a request file whose rows have "expect", with any of equals, contains, not_contains, matches, json_schema,
tool_calls, token_ids and finish_reason. Decoding is greedy unless a flag or a row turns sampling on. Recorded tokens must match
exactly on the build and device that recorded them, and elsewhere within --tolerance.

Examples:
  echo '{"prompt":"What is the capital of France?","expect":{"contains":"Paris"}}' | rote check -
  rote check prompts.txt --record suite.jsonl -n 32
  rote check suite.jsonl --junit report.xml)";

struct CheckOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
  RequestFile suite;
  std::optional<std::string> record;
  std::optional<std::string> junit;
  std::optional<std::string> tolerance;
};

namespace fs = std::filesystem;

float ParseTolerance(const std::optional<std::string>& given) {
  if (!given) return kDefaultTolerance;
  if (const auto nats = ParseWhole<float>(*given); nats && std::isfinite(*nats) && *nats >= 0) return *nats;
  throw InputError(fmt::format("--tolerance is {}; expected a number of nats from 0", AbridgeJson(*given)));
}

bool IsSameFile(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return (ResolvePath(a) == ResolvePath(b) && !IsStream(a)) ||
         (fs::is_regular_file(a, ignored) && fs::equivalent(a, b, ignored));
}

// A suite may be recorded over itself, since the new file keeps all that the old one had.
void CheckOutputNames(const CheckOptions& options) {
  if (options.record && !IsStream(*options.record)) {
    const std::string extension = AsciiLowerCase(fs::path(*options.record).extension().string());
    if (extension != ".jsonl") throw InputError("--record writes JSON Lines, so its file's name must end in .jsonl");
  }
  if (!options.junit) return;
  if (options.junit == "" || options.junit == "-") throw InputError("--junit needs a file's name");
  if (IsSameFile(*options.junit, options.suite.path) ||
      (options.record && IsSameFile(*options.junit, *options.record))) {
    throw InputError(fmt::format("--junit would write over the suite {}; choose another file", *options.junit));
  }
}

// Ids and answers may hold anything, so each line is escaped.
void PrintVerdict(const Verdict& verdict) {
  const auto print = [](const std::string& line) { WriteStdout(EscapeControls(line) + "\n"); };
  if (!verdict.faults.empty()) {
    print(fmt::format("FAIL {}", verdict.name));
    for (const std::string& fault : verdict.faults) print("  " + fault);
  } else if (!verdict.near_match.empty()) {
    print(fmt::format("PASS {} (near match: {})", verdict.name, verdict.near_match));
  } else {
    print(fmt::format("PASS {}", verdict.name));
  }
}

// Returns how many failed.
int64_t Report(std::span<const CaseRun> runs, float tolerance) {
  int64_t failed = 0;
  int64_t near_matches = 0;
  int64_t cut_short = 0;
  std::optional<float> worst_gap;
  for (const CaseRun& run : runs) {
    PrintVerdict(run.verdict);
    failed += !run.verdict.faults.empty();
    near_matches += !run.verdict.near_match.empty();
    cut_short += run.result.finish_reason == FinishReason::kLength;
    worst_gap = std::max(worst_gap, run.gap);
  }
  if (cut_short > 0) {
    Log(LogLevel::kWarning, fmt::format("{} of the answers were cut short by max_tokens or the context", cut_short));
  }
  if (worst_gap) {
    WriteStdout(
        fmt::format("near matches: {}; worst gap: {:.4g} nats; tolerance: {}\n", near_matches, *worst_gap, tolerance));
  }
  WriteStdout(fmt::format("{} passed, {} failed\n", std::ssize(runs) - failed, failed));
  return failed;
}

void Record(const Suite& suite, std::span<const CaseRun> runs, const RequestFields& defaults,
            const CheckSettings& settings, const fs::path& folder, OutputFile& file) {
  if (std::ranges::any_of(runs, [](const CaseRun& run) { return run.result.error.has_value(); })) {
    return Log(LogLevel::kError, "nothing was recorded, because some cases have no answer");
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    file.Write(RecordedRow(suite.cases[i], defaults, runs[i].request, runs[i].result, settings.platform,
                           settings.images.folder, folder));
  }
  file.Commit();
  if (std::ranges::any_of(runs, [](const CaseRun& run) { return run.request.sampling.temperature != 0; })) {
    Log(LogLevel::kWarning, "sampled cases have no near matches, so they may fail on another build or device");
  }
}

int Check(const CheckOptions& options) {
  RequestFields defaults = RowDefaults(options.request);
  const float tolerance = ParseTolerance(options.tolerance);
  CheckOutputNames(options);
  DrawSeed(defaults);
  const ImageAccess access = ImageAccessOf(options.suite);
  const std::optional<FileStamp> earlier_record = options.record ? FileStamp::Of(*options.record) : std::nullopt;
  Suite suite = ReadSuite(options.suite.path, options.suite.rows, defaults, options.record.has_value());

  const Stopwatch load_time;
  Runtime runtime = OpenRuntime(options.engine);
  const double load_seconds = load_time.seconds();
  runtime.model.defaults.sample = false;
  runtime.model.defaults.unapplied.clear();
  CheckDefaults(runtime.model, defaults);
  const RowImages images(options.suite.rows, access, runtime.model.takes_images(), defaults.images.has_value());
  AddImages(images, suite);
  std::optional<OutputFile> record;
  std::optional<OutputFile> junit;
  if (options.record) record.emplace(*options.record);
  if (options.junit) junit.emplace(*options.junit);
  const CheckSettings settings{.engine = runtime.options,
                               .context = runtime.context,
                               .platform = {.build = BuildName(), .device = runtime.device_name},
                               .tolerance = tolerance,
                               .images = access};
  AnnounceJob(runtime, defaults, images.Describe(suite.survey));
  for (const std::string& warning : suite.warnings) Log(LogLevel::kWarning, warning);

  std::optional<Progress> progress(std::in_place);
  const Stopwatch run_time;
  const std::vector<CaseRun> runs =
      RunCases(suite.cases, defaults, runtime.model, *runtime.backend, settings, [&](size_t answered) {
        ThrowIfInterrupted();
        if (run_time.seconds() < Progress::kQuietSeconds) return;
        progress->Update(static_cast<double>(answered) / static_cast<double>(suite.cases.size()),
                         fmt::format("{} of {} cases", answered, suite.cases.size()));
      });
  progress.reset();

  if (record) {
    // A suite is often recorded over itself, and may have been edited meanwhile.
    const fs::path path = *options.record;
    if (earlier_record && !IsStream(path) && !earlier_record->IsUnchangedAt(path)) throw ChangedFile(path);
    Record(suite, runs, defaults, settings, IsStream(path) ? "" : path.parent_path(), *record);
  }
  if (junit) {
    std::vector<Verdict> verdicts(runs.size());
    std::ranges::transform(runs, verdicts.begin(), &CaseRun::verdict);
    junit->Write(JunitXml(fs::path(options.suite.path).stem().string(), verdicts));
    junit->Commit();
  }
  if (options.engine.stats) {
    PrintLoadStats(*runtime.backend, load_seconds);
    PrintPoolStats(*runtime.backend);
  }
  return Report(runs, tolerance) > 0 ? kExitSomeFailed : kExitDone;
}

}  // namespace

void AddCheck(Command program) {
  const auto options = std::make_shared<CheckOptions>();
  Command command = program.AddCommand("check", "Run a file of requests with expectations", kCheckNotes,
                                       [options] { return Check(*options); });
  AddRequestFile(command, "SUITE", options->suite);
  command.AddText("--record", "FILE.jsonl", "Write a suite that also expects today's tokens", options->record);
  command.AddText("--junit", "FILE", "Write JUnit XML", options->junit);
  command.AddText(
      "--tolerance", "NATS",
      fmt::format("How far below the best a token recorded elsewhere may be (default: {})", kDefaultTolerance),
      options->tolerance);
  AddEngineFlags(command, options->engine);
  AddRowDefaults(command, options->request);
}

}  // namespace rote
