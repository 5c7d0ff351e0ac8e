#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <nlohmann/json.hpp>

#include "engine/batch/job.h"
#include "engine/batch/resume.h"
#include "model/support/ascii.h"
#include "tools/cli/batch_report.h"
#include "tools/cli/build_name.h"
#include "tools/cli/commands.h"
#include "tools/cli/dry_run.h"
#include "tools/cli/log.h"
#include "tools/cli/output_file.h"
#include "tools/cli/request_file.h"
#include "tools/cli/runtime.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/sheet_output.h"
#include "tools/cli/signals.h"
#include "tools/cli/stats.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kBatchNotes = R"(
IN is .jsonl, .json (an array), .csv, .tsv or .txt (a prompt on each line), or - for JSON Lines on stdin. The Prompt and
Answer flags are the rows' defaults. Running the command again resumes an interrupted job, or runs only the rows that
failed. A row that fails gets an error record, and the exit code is then 1.

Examples:
  rote batch prompts.jsonl -o results.jsonl
  rote batch reviews.csv -o summaries.csv --prompt-template 'Summarise: {text}' -n 200
  rote batch prompts.txt -o part0.jsonl --shard 0/4 --samples 8 --temperature 0.8)";

struct BatchOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
  RequestFile input;
  std::optional<std::string> output;
  std::optional<std::string> samples;
  std::optional<std::string> shard;
  bool overwrite = false;
  bool unordered = false;
  bool dry_run = false;
};

namespace fs = std::filesystem;

Shard ParseShard(const std::optional<std::string>& text) {
  if (!text) return {};
  const size_t slash = text->find('/');
  if (slash == std::string::npos) {
    throw InputError(fmt::format("--shard is {}; expected I/N, such as 0/4", AbridgeJson(*text)));
  }
  const int count = ParseInteger(text->substr(slash + 1), 1, std::numeric_limits<int>::max(), "N in --shard I/N");
  return {.index = ParseInteger(text->substr(0, slash), 0, count - 1, "I in --shard I/N"), .count = count};
}

// Results are JSON Lines, which a name with one of these endings would hide from every reader.
void RefuseOtherFormats(const fs::path& output) {
  constexpr auto kOtherFormats = std::to_array<std::string_view>(
      {".arrow", ".avro",   ".bz2", ".db",   ".feather", ".gz", ".html", ".json", ".ods", ".orc", ".parquet",
       ".pkl",   ".sqlite", ".xls", ".xlsx", ".xml",     ".xz", ".yaml", ".yml",  ".zip", ".zst"});
  const std::string extension = AsciiLowerCase(output.extension().string());
  if (std::ranges::count(kOtherFormats, extension) == 0) return;
  const bool was_written = FileExists(output) || FileExists(output.string() + ".partial");
  const fs::path bare = fs::path(output).replace_extension();
  throw InputError(fmt::format("results are JSON Lines, CSV or TSV, not {}; name the output {}{}{}", extension,
                               bare.string(), bare.extension() == ".jsonl" ? "" : ".jsonl",
                               was_written ? ", and to resume an earlier job rename its files to match" : ""));
}

// Where the records go: to a journal, or else to a stream.
struct Output {
  Output(const BatchOptions& options, const fs::path& input, const std::optional<RowSurvey>& survey) {
    if (options.output == "") throw InputError("--output is empty; expected a file name");
    const bool is_stdout = !options.output || options.output == "-";
    const std::string path = is_stdout ? "/dev/stdout" : options.output.value_or("");
    if (!is_stdout && !IsStream(path)) {
      if (std::error_code ignored; !fs::equivalent(path, input, ignored)) RefuseOtherFormats(path);
      sheet = SheetOutput::Named(path);
      if (sheet && (!survey || survey->has_openai_rows)) {
        throw InputError("a sheet needs a file of plain rows, not a pipe or OpenAI's format; name a .jsonl output");
      }
      if (sheet) sheet->RefuseToReplace(input, options.overwrite);
      journal.emplace(sheet ? sheet->records() : fs::path(path), input, options.overwrite).FindEarlierRecords();
      return;
    }
    if (std::error_code ignored; fs::is_regular_file(input, ignored) && fs::equivalent(input, path, ignored)) {
      throw OutputIsInput(is_stdout ? "stdout" : path);
    }
    if (!is_stdout) named_stream.emplace(path);
  }

  void Write(std::string_view line) { named_stream ? named_stream->Write(line) : WriteStdout(line); }

  std::optional<Journal> journal;
  std::optional<SheetOutput> sheet;
  std::optional<OutputFile> named_stream;
};

// Makes the seed a number. A job that drew its seed goes on with it.
JournalHeader SettleSeed(RequestFields& defaults, const Journal* journal) {
  const bool drawn = defaults.seed && defaults.seed->is_random;
  if (drawn && journal != nullptr && journal->earlier_header() && journal->earlier_header()->seed_was_drawn) {
    defaults.seed = Seed{journal->earlier_header()->seed};
  }
  DrawSeed(defaults);
  return {.seed = defaults.seed.value_or(Seed()).value, .seed_was_drawn = drawn};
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

int Batch(const BatchOptions& options) {
  RequestFields defaults = RowDefaults(options.request);
  const Shard shard = ParseShard(options.shard);
  if (options.samples) defaults.samples = ParseInteger(*options.samples, 1, kMaxSamples, "--samples");
  const ImageAccess access = ImageAccessOf(options.input);

  const fs::path input = options.input.path == "-" ? "/dev/stdin" : options.input.path;
  const std::optional<FileStamp> input_stamp = FileStamp::Of(input);
  auto reader = std::make_unique<RowReader>(options.input.path, options.input.rows);
  const std::optional<RowSurvey> survey = reader->survey();
  std::optional<Output> output;
  if (!options.dry_run) output.emplace(options, input, survey);
  Journal* journal = output && output->journal ? &*output->journal : nullptr;
  const JournalHeader header = SettleSeed(defaults, journal);

  const Stopwatch load_time;
  EngineFlags engine_flags = options.engine;
  if (options.dry_run) {
    engine_flags.device = {DeviceChoice::Kind::kCpu};
    engine_flags.draft.reset();
  }
  const Runtime runtime = OpenRuntime(engine_flags);
  if (survey && !survey->sets_sampling) CheckSampling(defaults, runtime.model.defaults);  // Or every row would fail.
  CheckDefaults(runtime.model, defaults);
  const RowImages images(options.input.rows, access, runtime.model.takes_images(), defaults.images.has_value());
  JobSettings settings{.model = &runtime.model,
                       .model_name = runtime.ModelName(),
                       .defaults = defaults,
                       .context = runtime.context,
                       .shard = shard,
                       .images = &images};
  if (!output) {
    for (const std::string& warning : reader->warnings()) Log(LogLevel::kWarning, warning);
    return DryRun(*reader, settings) ? kExitDone : kExitSomeFailed;
  }
  Fingerprint fingerprint(runtime.model, FingerprintThreads(options.engine));
  LoadedModel loaded(runtime.model, *runtime.backend,
                     defaults.may_mask_tokens() || (survey && survey->may_mask_tokens));
  JobSize size{.longest_request = runtime.context};
  if (survey && !survey->has_image_cells && !survey->has_other_images && !defaults.images) size.tile_tokens = 0;
  Engine engine(loaded, runtime.options, size);
  settings.fingerprint = fingerprint.Get();
  if (survey && journal != nullptr && journal->may_refuse()) {
    ClaimRecords(*reader, settings, *journal);
    journal->RefuseToDrop();
  }
  const double load_seconds = load_time.seconds();

  AnnounceJob(runtime, defaults, images.Describe(survey));
  for (const std::string& warning : reader->warnings()) Log(LogLevel::kWarning, warning);
  if (journal != nullptr) StartJournal(header, runtime, *journal);

  // A stream has nothing to save, and its reader may never make room, so there a signal ends the process at once.
  std::optional<DeferredSignals> deferred_signals;
  if (journal != nullptr) deferred_signals.emplace();
  std::optional<Display> display(std::in_place, survey ? shard.ShareOf(survey->rows) : 0,
                                 journal != nullptr || !IsTerminal(STDOUT_FILENO));
  RecordStream stream([&](std::string_view line) { output->Write(line); }, /*ordered=*/!options.unordered);
  Job job(settings, journal, &stream, [&](const std::string& message) { display->Warn(message); });
  const Stopwatch job_time;
  try {
    job.Run(std::move(reader), engine, [&] {
      ThrowIfInterrupted();
      display->Update(job.counts(), engine.counters(), job_time.seconds());
    });
    // An editor may have put a new file in its place, which the reader cannot see.
    if (survey && input_stamp && input_stamp->is_regular() && !input_stamp->IsUnchangedAt(input)) {
      throw ChangedFile(input);
    }
    if (output->sheet) output->sheet->RefuseToReplace(input, options.overwrite);
    if (journal != nullptr) journal->Commit();
  } catch (...) {
    display.reset();
    if (journal != nullptr) {
      Log(LogLevel::kInfo,
          fmt::format("finished rows are saved in {}; the same command resumes", journal->path().string()));
    }
    throw;
  }
  if (output->sheet) output->sheet->Write(options.input, settings);
  const double job_seconds = job_time.seconds();
  display.reset();

  if (journal != nullptr && journal->dropped() > 0) {
    Log(LogLevel::kWarning, fmt::format("{} finished records or other lines match no row, and were added to {}",
                                        journal->dropped(), journal->dropped_path().string()));
  }
  Summarise(job.counts(), engine.counters().generated_tokens, job_seconds, /*can_repair=*/journal != nullptr);
  if (options.engine.stats) {
    PrintLoadStats(*runtime.backend, load_seconds);
    PrintJobStats(job.counts(), engine, job_seconds);
    PrintPoolStats(*runtime.backend);
  }
  // No output is buffered, and the system takes back memory faster than destructors give it up.
  std::_Exit(job.counts().failed > 0 ? kExitSomeFailed : kExitDone);
}

}  // namespace

void AddBatch(Command program) {
  const auto options = std::make_shared<BatchOptions>();
  Command command =
      program.AddCommand("batch", "Run a file of requests", kBatchNotes, [options] { return Batch(*options); });
  AddRequestFile(command, "IN", options->input);
  const Flag output = command.AddText(
      "-o,--output", "OUT", "The results, as JSON Lines or a .csv or .tsv sheet (default: stdout)", options->output);
  command.AddSwitch("--overwrite", "Move finished records that no row matches to OUT.dropped", options->overwrite)
      .Needs(output);
  command.AddSwitch("--unordered", "Print records as they finish", options->unordered).Excludes(output);
  AddCount(command, "--limit", std::numeric_limits<int>::max(), "Run only the first N rows", options->input.rows.limit);
  command.AddSwitch("--dry-run", "Count tokens and show faults and the first prompt, without running",
                    options->dry_run);
  command.AddText("--samples", "N", "Answer each row N times", options->samples);
  command.AddText("--shard", "I/N", "Run every Nth row, starting at row I (from 0)", options->shard);
  AddEngineFlags(command, options->engine);
  AddRowDefaults(command, options->request);
}

}  // namespace rote
