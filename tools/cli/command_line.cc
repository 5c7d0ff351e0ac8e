#include "tools/cli/command_line.h"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <cstdlib>
#include <functional>
#include <limits>
#include <sstream>

#include "engine/check/checker.h"
#include "model/support/ascii.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/streams.h"

// The only file that includes CLI11. Values are taken as text and parsed by rote, so that messages have one style.
namespace rote {
namespace {

constexpr const char* kOverview = R"(
Examples:
  rote run "Why is the sky blue?"
  rote chat -m path/to/model
  rote batch prompts.jsonl -o results.jsonl
  rote run --help

Exit codes: 0 done; 1 done, but a part failed; 2 bad flags or input; 3 the model, device, network or a write failed;
130, 143 and 141 interrupted, terminated, or the pipe closed.)";

constexpr const char* kRunNotes = R"(
Sampling follows the model's generation_config.json, and is greedy without one. --temperature, --top-k, --top-p and
--min-p turn it on; penalties apply to greedy decoding too. With no PROMPT, a pipe or file on stdin is the prompt.
In text from stdin CRLF becomes LF, and the last line break is dropped.

Examples:
  rote run "Why is the sky blue?"
  cat report.txt | rote run "Summarise:" -
  rote run --raw -n 50 --temperature 0.8 --seed 7 "Once upon a time"
  rote run -m HuggingFaceTB/SmolVLM-256M-Instruct --image photo.jpg "What is this?"
  rote run --choice yes --choice no "Is Paris in France?"
  rote run --schema person.json "Describe Ada Lovelace as JSON."
  rote run --json --logprobs 5 --token-ids 1,15043)";

constexpr const char* kChatNotes = R"(
Each line is a turn. /image FILE adds an image to the next one, /clear forgets the conversation, and /exit or Ctrl-D
leaves. Ctrl-C stops the answer. A turn that does not fit the context is dropped; if stdin is no terminal, the exit
code is then 1.

Examples:
  rote chat --system "Answer in French."
  printf 'Name a colour.\nAnd another.\n' | rote chat --seed 0)";

constexpr const char* kBatchNotes = R"(
IN is .jsonl, .json (an array), .csv, .tsv or .txt (a prompt on each line), or - for JSON Lines on stdin. The Prompt and
Answer flags are the rows' defaults. Running the command again resumes an interrupted job, or runs only the rows that
failed. A row that fails gets an error record, and the exit code is then 1.

Examples:
  rote batch prompts.jsonl -o results.jsonl
  rote batch reviews.csv -o summaries.jsonl --prompt-template 'Summarise: {text}' -n 200
  rote batch prompts.txt -o part0.jsonl --shard 0/4 --samples 8 --temperature 0.8)";

constexpr const char* kCheckNotes = R"(
SUITE is a request file whose rows have "expect", with any of equals, contains, not_contains, matches, json_schema,
token_ids and finish_reason. Decoding is greedy unless a flag or a row turns sampling on. Recorded tokens must match
exactly on the build and device that recorded them, and elsewhere within --tolerance.

Examples:
  echo '{"prompt":"What is the capital of France?","expect":{"contains":"Paris"}}' | rote check -
  rote check prompts.txt --record suite.jsonl -n 32
  rote check suite.jsonl --junit report.xml)";

constexpr const char* kScoreNotes = R"(
Prints token_ids, logprobs (null for the first token) and perplexity. The text gets the tokenizer's BOS and no chat
template. CRLF becomes LF; to score exact bytes, pass ids from `rote tokenize`.

Examples:
  rote score essay.txt
  rote score --token-ids 1,15043,3186 --stepwise --logits logits.npy)";

constexpr const char* kTokenizeNotes = R"(
Examples:
  printf 'Hello' | rote tokenize
  echo '[19556]' | rote tokenize --decode
  echo '{"messages":[{"role":"user","content":"Hi"}]}' | rote tokenize --chat --text)";

constexpr const char* kBenchNotes =
    R"(Prints `name: value` lines: tokens per second for one prompt, one sequence and a batch, on random
token ids. Each ceiling is what the device's memory and arithmetic allow, as measured at the start.

Example:
  rote bench --depth 4096 --batch 1)";

constexpr const char* kInfoNotes = R"(
A model that is not on this machine is downloaded first.

Examples:
  rote info
  rote info -m HuggingFaceTB/SmolLM2-135M-Instruct)";

constexpr const char* kPullNotes = R"(
Files go to the Hugging Face cache, and an interrupted download resumes. A cached model moves on to the hub's newest
commit, which no other command does. HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE apply.

Examples:
  rote pull HuggingFaceTB/SmolLM2-135M-Instruct
  rote pull org/name@revision)";

using enum SettingFlag::Group;
using TextHandler = std::function<void(const std::string& text)>;

// `take` is called each time that the flag is given.
CLI::Option* AddValue(CLI::App& command, const std::string& names, std::string_view placeholder, std::string_view help,
                      const TextHandler& take) {
  const auto take_each = [take](const CLI::results_t& texts) {
    for (const std::string& text : texts) take(text);
    return true;
  };
  return command.add_option(names, take_each, std::string(help))->type_name(std::string(placeholder))->take_all();
}

CLI::Option* AddText(CLI::App& command, const std::string& names, std::string_view placeholder, std::string_view help,
                     std::optional<std::string>& value) {
  return AddValue(command, names, placeholder, help, [&value](const std::string& text) { value = text; });
}

CLI::Option* AddSwitch(CLI::App& command, const std::string& names, std::string_view help, bool& value) {
  return command.add_flag_callback(names, [&value] { value = true; }, std::string(help));
}

CLI::App& AddCommand(CLI::App& app, const char* name, const char* summary, const char* notes) {
  CLI::App& command = *app.add_subcommand(name, summary)->footer(notes)->group("Commands");
  command.add_flag_callback("-v,--verbose", [] { SetLogLevel(LogLevel::kDebug); }, "Say more on stderr");
  command.add_flag_callback("-q,--quiet", [] { SetLogLevel(LogLevel::kError); }, "Report only errors on stderr");
  return command;
}

void AddModelFlag(CLI::App& command, ModelChoice& model) {
  const std::string help =
      fmt::format("A folder, a .gguf file or org/name[@revision][:file.gguf] (default: $ROTE_MODEL{}{})",
                  model.name.empty() ? "" : ", else ", model.name);
  if (const std::string name = EnvironmentVariable("ROTE_MODEL"); !name.empty()) {
    model = {name, ModelChoice::Source::kEnvironment};
  }
  AddValue(command, "-m,--model", "MODEL", help, [&model](const std::string& text) {
    if (text.empty()) throw InputError("--model is empty; expected a folder or org/name");
    model = {text, ModelChoice::Source::kFlag};
  });
}

void AddEncodingFlag(CLI::App& command, std::string& encoding) {
  AddValue(command, "--encoding", "NAME", "The character set of text without a byte-order mark (default: UTF-8)",
           [&encoding](const std::string& text) { encoding = text; });
}

void AddEngineFlags(CLI::App& command, EngineFlags& flags) {
  AddModelFlag(command, flags.model);
  command.option_defaults()->group("Engine");
  const auto add_count = [&](const char* name, int max, std::string_view help, auto& count) {
    AddValue(command, name, "N", help,
             [name, max, &count](const std::string& text) { count = ParseInteger(text, 1, max, name); });
  };
  constexpr int kAny = std::numeric_limits<int>::max();
  EngineOptions& options = flags.options;
  AddValue(command, "--device", "auto|cpu|cuda[:N]", "auto takes the CPU only where there is no usable GPU",
           [&flags](const std::string& text) { flags.device = ParseDevice(text); });
  add_count("--threads", 1024, "CPU threads (default: one for each core)", flags.threads);
  add_count("--context", kAny, "The most tokens in prompt and answer (default: the model's own)", flags.context);
  add_count("--max-batch", 1 << 16, "The most requests that run at once", options.max_batch);
  add_count("--prefill-chunk", 1 << 20, "The most prompt tokens in one step", options.prefill_chunk);
  add_count("--kv-tokens", kAny, "The KV cache's size (default: what the job can use)", options.kv_tokens);
  command.add_flag_callback(
      "--no-prefix-cache", [&options] { options.prefix_cache = false; }, "Compute shared prefixes again");
  AddValue(command, "--attention", "auto|general", "general takes the unfused path on a GPU",
           [&options](const std::string& text) {
             if (text != "auto" && text != "general") {
               throw InputError(fmt::format("--attention is \"{}\"; expected auto or general", text));
             }
             options.general_attention = text == "general";
           });
  AddValue(command, "--quantize", "q8_0|q4_0", "Quantise the weights while loading", [&flags](const std::string& text) {
    if (text != "q8_0" && text != "q4_0") {
      throw InputError(fmt::format("--quantize is \"{}\"; expected q8_0 or q4_0", text));
    }
    flags.quantize = text == "q8_0" ? DType::kQ8_0 : DType::kQ4_0;
  });
  AddSwitch(command, "--stats", "Print times, speeds and memory counters on stderr", flags.stats);
}

void AddRequestFlags(CLI::App& command, const char* group, SettingFlag::Group flags, std::vector<GivenFlag>& given) {
  command.option_defaults()->group(group);
  for (const RequestSetting& setting : RequestSettings()) {
    const SettingFlag& flag = setting.flag;
    if (flag.group != flags) continue;
    const std::string names = fmt::format("{}{}{}", flag.short_name, flag.short_name.empty() ? "" : ",", flag.name);
    const auto take = [&setting, &given](const std::string& text) { given.push_back({&setting, text}); };
    if (flag.type == SettingFlag::Type::kSwitch) {
      command.add_flag_callback(names, [take] { take(""); }, std::string(flag.help));
    } else {
      AddValue(command, names, flag.placeholder, flag.help, take);
    }
  }
}

CLI::App& AddRun(CLI::App& app, RunOptions& options) {
  CLI::App& command = AddCommand(app, "run", "Stream one answer", kRunNotes);
  // CLI11 splits "[a, b]" given to an open-ended list, but leaves it alone in a list that is still too short.
  constexpr int kUnreachableCount = 1 << 24;
  CLI::Option* prompt = AddValue(command, "PROMPT", "", "Parts of the prompt, joined by a blank line; - is stdin",
                                 [&options](const std::string& text) { options.prompts.push_back(text); })
                            ->expected(kUnreachableCount, -1);
  AddText(command, "--token-ids", "1,2,...", "The prompt as token ids", options.token_ids)->excludes(prompt);
  AddSwitch(command, "--json", "Print one result object in place of the text", options.json);
  AddEncodingFlag(command, options.encoding);
  AddEngineFlags(command, options.engine);
  AddRequestFlags(command, "Prompt", kPrompt, options.request);
  AddRequestFlags(command, "Answer", kAnswer, options.request);
  return command;
}

CLI::App& AddChat(CLI::App& app, ChatCommandOptions& options) {
  CLI::App& command = AddCommand(app, "chat", "Hold a conversation", kChatNotes);
  AddEngineFlags(command, options.engine);
  AddRequestFlags(command, "Prompt", kPrompt, options.request);
  AddRequestFlags(command, "Answer", kAnswer, options.request);
  for (const char* name : {"--raw", "--logprobs"}) command.remove_option(command.get_option(name));
  return command;
}

void AddRequestFile(CLI::App& command, const char* name, RequestFile& file) {
  const auto store = [](std::string& value) { return [&value](const std::string& text) { value = text; }; };
  RowOptions& rows = file.rows;
  AddValue(command, name, "", "The requests", store(file.path))
      ->required()
      ->multi_option_policy(CLI::MultiOptionPolicy::Throw);
  AddValue(command, "--column", "NAME", "The column or key that holds the prompt", store(rows.column));
  AddValue(command, "--prompt-template", "TEXT", "Build prompts from columns or keys, as in 'Summarise: {text}'",
           store(rows.prompt_template));
  AddValue(command, "--row-keys", "data|settings", "What a JSON row's other keys are, with either of those two flags",
           [&rows](const std::string& text) {
             if (text != "data" && text != "settings") {
               throw InputError(fmt::format("--row-keys is \"{}\"; expected data or settings", text));
             }
             rows.keys = text == "data" ? RowOptions::Keys::kData : RowOptions::Keys::kSettings;
           });
  AddEncodingFlag(command, rows.encoding);
  AddText(command, "--image-column", "NAME", "The column or key that names a row's image (default: image)",
          rows.image_column);
  AddValue(command, "--image-root", "DIR", "One more folder that rows may read images from; repeatable",
           [&file](const std::string& text) { file.image_roots.push_back(text); });
}

void AddRowDefaults(CLI::App& command, std::vector<GivenFlag>& given) {
  AddRequestFlags(command, "Prompt", kPrompt, given);
  AddRequestFlags(command, "Answer", kAnswer, given);
  command.get_option("--max-tokens")->description("The longest answer (default: 1024)");
}

CLI::App& AddBatch(CLI::App& app, BatchOptions& options) {
  CLI::App& command = AddCommand(app, "batch", "Run a file of requests", kBatchNotes);
  AddRequestFile(command, "IN", options.input);
  CLI::Option* output =
      AddText(command, "-o,--output", "OUT", "The results, as JSON Lines (default: stdout)", options.output);
  AddSwitch(command, "--overwrite", "Move finished records that no row matches to OUT.dropped", options.overwrite)
      ->needs(output);
  AddSwitch(command, "--unordered", "Print records as they finish", options.unordered)->excludes(output);
  AddText(command, "--samples", "N", "Answer each row N times", options.samples);
  AddText(command, "--shard", "I/N", "Run every Nth row, starting at row I (from 0)", options.shard);
  AddEngineFlags(command, options.engine);
  AddRowDefaults(command, options.request);
  return command;
}

CLI::App& AddCheck(CLI::App& app, CheckOptions& options) {
  CLI::App& command = AddCommand(app, "check", "Run a file of requests with expectations", kCheckNotes);
  AddRequestFile(command, "SUITE", options.suite);
  AddText(command, "--record", "FILE.jsonl", "Write a suite that also expects today's tokens", options.record);
  AddText(command, "--junit", "FILE", "Write JUnit XML", options.junit);
  AddText(command, "--tolerance", "NATS",
          fmt::format("How far below the best a token recorded elsewhere may be (default: {})", kDefaultTolerance),
          options.tolerance);
  AddEngineFlags(command, options.engine);
  AddRowDefaults(command, options.request);
  return command;
}

CLI::App& AddScore(CLI::App& app, ScoreOptions& options) {
  CLI::App& command = AddCommand(app, "score", "Print a text's log-probabilities and perplexity", kScoreNotes);
  CLI::Option* file = AddText(command, "FILE", "", "The text (default: stdin)", options.file);
  AddText(command, "--token-ids", "1,2,...", "The text as token ids", options.token_ids)->excludes(file);
  AddValue(command, "--image", "FILE", "The image for the text's next placeholder; repeatable",
           [&options](const std::string& text) { options.images.push_back(text); });
  AddText(command, "--logits", "FILE.npy", "Write all logits, as float32 [tokens, vocabulary]", options.logits);
  AddSwitch(command, "--stepwise", "Feed one token a step, through the decode path", options.stepwise);
  AddEncodingFlag(command, options.encoding);
  AddEngineFlags(command, options.engine);
  return command;
}

CLI::App& AddTokenize(CLI::App& app, TokenizeOptions& options) {
  CLI::App& command = AddCommand(app, "tokenize", "Turn stdin's bytes into token ids, or back", kTokenizeNotes);
  AddModelFlag(command, options.model);
  AddSwitch(command, "--no-special", "Add no BOS", options.no_special);
  CLI::Option* chat = AddSwitch(command, "--chat", "Read a request object and apply the chat template", options.chat);
  AddSwitch(command, "--text", "Print the rendered prompt in place of its ids", options.text)->needs(chat);
  AddSwitch(command, "--decode", "Read ids and print their text", options.decode)->excludes(chat);
  AddRequestFlags(command, "With --chat", kPrompt, options.request);
  return command;
}

CLI::App& AddBench(CLI::App& app, BenchOptions& options) {
  CLI::App& command = AddCommand(app, "bench", "Measure a model's speed beside this device's ceilings", kBenchNotes);
  const auto add_count = [&](const char* name, int max, std::string_view help, int& count) {
    AddValue(command, name, "N", help,
             [name, max, &count](const std::string& text) { count = ParseInteger(text, 1, max, name); });
  };
  add_count("--prompt", 1 << 24, "Tokens to prefill (default: 2048 on a GPU, 256 on the CPU)", options.prompt);
  add_count("--depth", 1 << 24, "Tokens of context while decoding (default: 256)", options.depth);
  add_count("--batch", 1 << 12, "Sequences in the batch (default: 256 on a GPU, 16 on the CPU)", options.batch);
  AddEngineFlags(command, options.engine);
  for (const char* name : {"--max-batch", "--no-prefix-cache", "--stats"}) {
    command.remove_option(command.get_option(name));
  }
  return command;
}

CLI::App& AddInfo(CLI::App& app, ModelChoice& model) {
  CLI::App& command = AddCommand(app, "info", "Describe this build, the devices and a model", kInfoNotes);
  AddModelFlag(command, model);
  return command;
}

CLI::App& AddPull(CLI::App& app, std::string& model) {
  CLI::App& command = AddCommand(app, "pull", "Download or update a model, and print its folder", kPullNotes);
  AddValue(command, "MODEL", "", "org/name[@revision]", [&model](const std::string& text) {
    model = text;
  })->required();
  return command;
}

// In reverse and without the program's name, as CLI11 takes them. Left alone, it would give "--flag=" the next argument
// as its value, and take "++" for the end of the command.
std::vector<std::string> ArgumentsToParse(std::span<const char* const> arguments) {
  std::vector<std::string> parsed;
  bool only_text_follows = false;
  for (size_t i = 1; i < arguments.size(); ++i) {
    const std::string_view argument = arguments[i];
    if (!only_text_follows && argument == "++" && arguments[i - 1][0] != '-') {
      throw InputError("put -- before ++ to use it as text");
    }
    if (!only_text_follows && argument.starts_with("--") && argument.find_first_of("= \n") == argument.size() - 1 &&
        argument.ends_with('=')) {
      parsed.emplace_back(argument.substr(0, argument.size() - 1));
      parsed.emplace_back();
    } else {
      parsed.emplace_back(argument);
    }
    only_text_follows |= argument == "--";
  }
  return {parsed.rbegin(), parsed.rend()};
}

}  // namespace

int RunCommandLine(std::span<const char* const> arguments) {
  CLI::App app("Runs open language models on a GPU or the CPU, and gives the same tokens every time.", "rote");
  app.require_subcommand(0, 1);
  app.footer(kOverview);
  app.set_version_flag("--version", fmt::format("rote {}", kVersion));
  app.get_formatter()->column_width(32);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");

  RunOptions run;
  ChatCommandOptions chat;
  BatchOptions batch;
  CheckOptions check;
  ScoreOptions score;
  TokenizeOptions tokenize;
  BenchOptions bench;
  ModelChoice described_model{.name = ""};
  std::string pulled_model;
  int exit_code = kExitDone;
  // CLI11 calls these once all arguments have been checked.
  AddRun(app, run).callback([&] { exit_code = Run(run); });
  AddChat(app, chat).callback([&] { exit_code = Chat(chat); });
  AddBatch(app, batch).callback([&] { exit_code = Batch(batch); });
  AddCheck(app, check).callback([&] { exit_code = Check(check); });
  AddScore(app, score).callback([&] { exit_code = Score(score); });
  AddTokenize(app, tokenize).callback([&] { exit_code = Tokenize(tokenize); });
  AddBench(app, bench).callback([&] { exit_code = Bench(bench); });
  AddInfo(app, described_model).callback([&] { exit_code = Info(described_model.name); });
  AddPull(app, pulled_model).callback([&] { exit_code = Pull(pulled_model); });

  try {
    app.parse(ArgumentsToParse(arguments));
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::Success& request) {
    std::ostringstream help_or_version;
    app.exit(request, help_or_version);
    WriteStdout(help_or_version.str());
  } catch (const CLI::ParseError& error) {
    const std::string command = app.get_subcommands().empty() ? "" : " " + app.get_subcommands().front()->get_name();
    throw InputError(fmt::format("{}; see `rote{} --help`", error.what(), command));
  }
  return exit_code;
}

}  // namespace rote
