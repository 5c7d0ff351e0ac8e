#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <limits>
#include <mutex>
#include <nlohmann/json.hpp>

#include "engine/batch/job.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/progress.h"
#include "tools/cli/runtime.h"
#include "tools/cli/signals.h"
#include "tools/cli/stats.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

std::string FormatDuration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// The progress display, and warnings from any thread that must not land inside its bar.
class Display {
 public:
  // `rows` is 0 if it is not known.
  Display(int64_t rows, bool shows_progress) : rows_(rows), shows_progress_(shows_progress) {}

  void Warn(const std::string& message) {
    const std::scoped_lock lock(mutex_);
    progress_.Clear();
    Log(LogLevel::kWarning, message);
  }

  void Update(const JobCounts& counts, int64_t tokens, double seconds) {
    constexpr double kQuietSeconds = 0.5;
    if (!shows_progress_ || seconds < kQuietSeconds) return;
    const int64_t rows_kept = counts.kept_rows;
    const auto done = static_cast<double>(counts.rows);
    const double total = std::max(static_cast<double>(rows_), done);
    std::string status =
        fmt::format("{:.0f}{} rows, {:.0f} tokens/s", done, rows_ > 0 ? fmt::format(" of {}", rows_) : "",
                    static_cast<double>(tokens) / seconds);
    if (const double rows_run = done - static_cast<double>(rows_kept); rows_ > 0 && rows_run > 0) {
      status += fmt::format(", {} left", FormatDuration((total - done) * seconds / rows_run));
    }
    const std::scoped_lock lock(mutex_);
    progress_.Update(rows_ > 0 ? std::optional(done / total) : std::nullopt, status);
  }

 private:
  int64_t rows_;
  bool shows_progress_;
  std::mutex mutex_;
  Progress progress_;
};

Shard ParseShard(const std::optional<std::string>& text) {
  if (!text) return {};
  const size_t slash = text->find('/');
  if (slash == std::string::npos) {
    throw InputError(fmt::format("--shard is {}; expected I/N, such as 0/4", AbridgeJson(*text)));
  }
  const int count = ParseInteger(text->substr(slash + 1), 1, std::numeric_limits<int>::max(), "N in --shard I/N");
  return {.index = ParseInteger(text->substr(0, slash), 0, count - 1, "I in --shard I/N"), .count = count};
}

// A folder or a file goes by its own name, so that records do not depend on where it is.
std::string ModelName(const std::string& given, const ModelLocation& location) {
  if (!location.revision.empty()) return given;
  return (location.gguf.empty() ? fs::weakly_canonical(location.folder) : location.gguf).filename().string();
}

// Makes the seed a number. A job that drew its seed goes on with it.
JournalHeader SettleSeed(Json& defaults, const Journal* journal) {
  const bool drawn = defaults["seed"] == "random";
  if (drawn && journal != nullptr && journal->earlier_header() && journal->earlier_header()->seed_was_drawn) {
    defaults["seed"] = journal->earlier_header()->seed;
  }
  DrawSeed(defaults);
  return {.seed = defaults["seed"], .seed_was_drawn = drawn};
}

void StartJournal(JournalHeader header, const Runtime& runtime, Journal& journal) {
  header.build = BuildName();
  header.device = runtime.device_name;
  header.revision = runtime.model.location.revision;
  const std::optional<JournalHeader>& earlier = journal.earlier_header();
  if (earlier && (earlier->build != header.build || earlier->device != header.device)) {
    Log(LogLevel::kWarning,
        fmt::format("{} was written by build {} on {}, and this is build {} on {}; the rest may round differently",
                    journal.path().string(), earlier->build, earlier->device, header.build, header.device));
  }
  journal.Start(header);
}

void Summarise(const JobCounts& counts, int64_t tokens, double seconds, bool can_repair) {
  Log(LogLevel::kInfo,
      fmt::format("{} generated, {} kept, {} failed; {} tokens in {:.1f} s ({:.0f} tokens/s)", counts.generated.load(),
                  counts.kept.load(), counts.failed.load(), tokens, seconds, static_cast<double>(tokens) / seconds));
  if (counts.cut_short > 0) {
    Log(LogLevel::kWarning,
        fmt::format("{} of the new answers were cut short by max_tokens or the context", counts.cut_short.load()));
  }
  if (counts.failed > 0 && can_repair) {
    Log(LogLevel::kInfo, "correct the rows whose records have an error, and the same command runs only those");
  }
}

}  // namespace

int Batch(const BatchOptions& options) {
  Json defaults = RequestDefaults(options.request);
  defaults.emplace("max_tokens", kDefaultMaxTokens);
  defaults.emplace("seed", 0);
  const Shard shard = ParseShard(options.shard);
  const int samples = options.samples ? ParseInteger(*options.samples, 1, kMaxSamples, "--samples") : 0;
  if (options.output == "") throw InputError("--output is empty; expected a file name");

  auto reader = std::make_unique<RowReader>(options.input, options.rows);
  const fs::path input = options.input == "-" ? "/dev/stdin" : options.input;
  std::optional<Journal> owned_journal;
  Journal* journal = nullptr;
  std::error_code ignored;
  if (options.output && options.output != "-") {
    journal = &owned_journal.emplace(*options.output, input, options.overwrite);
    journal->FindEarlierRecords();
  } else if (fs::is_regular_file(input, ignored) && fs::equivalent(input, "/dev/stdout", ignored)) {
    throw InputError("stdout is the input, which rote never writes over; choose another output");
  }
  std::optional<JobSurvey> survey;
  if (reader->can_rewind()) survey = SurveyRows(*reader, shard);
  const JournalHeader header = SettleSeed(defaults, journal);

  const Stopwatch load_time;
  const Runtime runtime = OpenRuntime(options.engine);
  const JobSettings settings{.model = &runtime.model,
                             .model_name = ModelName(options.engine.model, runtime.model.location),
                             .fingerprint = Fingerprint(runtime.model),
                             .defaults = &defaults,
                             .context = runtime.context,
                             .samples = samples,
                             .shard = shard,
                             .image_folder = ImageFolder(options.input)};
  if (survey && journal != nullptr && journal->may_refuse()) {
    ClaimRecords(*reader, settings, *journal);
    journal->RefuseToDrop();
  }
  JobSize size{.requests = std::numeric_limits<int>::max(), .longest_request = runtime.context};
  if (survey) size = SizeFor(*survey, settings);
  Engine engine(runtime.model, *runtime.backend, options.engine.options, size);
  const double load_seconds = load_time.seconds();

  AnnounceJob(options.engine.model, runtime, defaults);
  for (const std::string& warning : reader->warnings()) Log(LogLevel::kWarning, warning);
  if (journal != nullptr) StartJournal(header, runtime, *journal);

  // A stream has nothing to save, and its reader may never make room, so there a signal ends the process at once.
  std::optional<DeferredSignals> deferred_signals;
  if (journal != nullptr) deferred_signals.emplace();
  std::optional<Display> display(std::in_place, survey ? survey->rows : 0,
                                 journal != nullptr || !IsTerminal(STDOUT_FILENO));
  RecordStream stream(WriteStdout, /*ordered=*/!options.unordered);
  Job job(settings, journal, &stream, [&](const std::string& message) { display->Warn(message); });
  const Stopwatch job_time;
  try {
    job.Run(std::move(reader), engine, [&] {
      ThrowIfInterrupted();
      display->Update(job.counts(), engine.counters().generated_tokens, job_time.seconds());
    });
    if (journal != nullptr) journal->Commit();
  } catch (...) {
    display.reset();
    if (journal != nullptr) {
      Log(LogLevel::kInfo,
          fmt::format("finished rows are saved in {}; the same command resumes", journal->path().string()));
    }
    throw;
  }
  const double job_seconds = job_time.seconds();
  display.reset();

  Summarise(job.counts(), engine.counters().generated_tokens, job_seconds, /*can_repair=*/journal != nullptr);
  if (options.engine.stats) {
    PrintLoadStats(*runtime.backend, load_seconds);
    PrintJobStats(job.counts(), engine, job_seconds);
    PrintPoolStats(*runtime.backend);
  }
  // No output is buffered, and the system takes back memory faster than destructors give it up.
  std::_Exit(job.counts().failed > 0 ? kExitSomeFailed : kExitDone);
}

}  // namespace rote
