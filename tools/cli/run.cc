#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "engine/request/resolver.h"
#include "engine/request/result_json.h"
#include "engine/rows/encoding.h"
#include "model/support/ascii.h"
#include "tools/cli/answer.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/runtime.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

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

struct RunOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
  std::vector<std::string> prompts;
  std::optional<std::string> token_ids;
  std::string encoding;
  bool json = false;
};

// As other programs take one in this place: a hub name, a model's file or folder, or a name such as llama3.2.
bool LooksLikeModel(const std::string& argument, bool has_prompt_after) {
  if (argument.find_first_of(" \t\n") != std::string::npos && !FileExists(argument)) return false;
  const std::string name = AsciiLowerCase(argument);
  if (name.ends_with(".gguf") || (!name.empty() && FileExists(std::filesystem::path(argument) / "config.json"))) {
    return true;
  }
  // Alone, "and/or" or "llama" is more likely a prompt.
  if (!IsWord(name, "-._:/@") || name.find("://") != std::string::npos) return false;
  if (!has_prompt_after && name.find_first_of("0123456789-:") == std::string::npos) return false;
  const auto is_letter = [](char c) { return c >= 'a' && c <= 'z'; };
  const std::string first_word(name.begin(), std::ranges::find_if_not(name, is_letter));
  if (first_word.empty()) return false;
  if (name.find('/') != std::string::npos || name.ends_with(":latest")) return true;
  constexpr auto kFamilies = std::to_array<std::string_view>(
      {"codegemma", "codellama", "codestral", "deepseek", "devstral",  "falcon",   "gemma",   "glm",
       "gpt",       "granite",   "llama",     "llava",    "magistral", "mistral",  "mixtral", "olmo",
       "phi",       "qwen",      "qwq",       "smollm",   "smolvlm",   "tinyllama"});
  return std::ranges::count(kFamilies, first_word) > 0;
}

void RefuseModelAsPrompt(const RunOptions& options) {
  const std::vector<std::string>& parts = options.prompts;
  if (options.engine.model.source == ModelChoice::Source::kFlag || parts.empty()) return;
  if (!LooksLikeModel(parts[0], parts.size() > 1 || StdinHasUnreadData())) return;
  std::string command = "rote run -m " + parts[0];
  for (const std::string& part : std::span(parts).subspan(1)) {
    command += " " + (part == "-" ? part : JsonText(part).Abridged());
  }
  throw InputError(fmt::format(
      "{} looks like a model, which goes after -m: {}; with -m given, it is part of the prompt", parts[0], command));
}

// Without the last line break, so that `echo TEXT |` means the same as TEXT.
std::string ReadStdinPrompt(std::string_view encoding) {
  std::string text = ReadTextInput("-", encoding);
  if (text.ends_with('\n')) text.pop_back();
  if (text.empty()) throw InputError("stdin is empty; pipe in text, or give a prompt as in `rote run \"Hello\"`");
  return text;
}

RequestFields ReadRequest(const RunOptions& options) {
  if (options.token_ids) return {.prompt_token_ids = ParseTokenIds(*options.token_ids, "--token-ids")};
  RefuseModelAsPrompt(options);
  std::vector<std::string> parts = options.prompts;
  if (parts.empty()) {
    if (IsTerminal(STDIN_FILENO)) throw InputError("no prompt; try `rote run \"Hello\"` or `rote chat`");
    parts.emplace_back("-");
  }
  if (std::ranges::count(parts, "-") > 1) throw InputError("- is given twice, but stdin can be read only once");
  if (const auto dash = std::ranges::find(parts, "-"); dash != parts.end()) *dash = ReadStdinPrompt(options.encoding);
  return {.prompt = fmt::format("{}", fmt::join(parts, "\n\n"))};
}

// With --json a script gets the error's code too.
Request Resolve(RequestFields own, const RequestFields& defaults, const Runtime& runtime, bool json) {
  try {
    if (own.prompt) CheckUtf8(*own.prompt, "prompt");
    return RequestResolver(runtime.model, runtime.context).Resolve(std::move(own), defaults);
  } catch (const Error& error) {
    if (json) WriteStdout(DumpJson(ErrorJson(error)) + "\n");
    throw;
  }
}

// The text has been streamed already.
void FinishOutput(const Request& request, const Result& result, const Model& model,
                  std::optional<Fingerprint>& fingerprint) {
  if (fingerprint) {
    WriteStdout(DumpJson(ResultJson(request, result, model.tokenizer.get(), RequestHash(request, fingerprint->Get()))) +
                "\n");
  } else if (!result.tool_calls.empty()) {
    if (!result.text->empty()) WriteStdout("\n");
    for (const Json& call : ToolCallsJson(result.tool_calls)) WriteStdout(DumpJson(call) + "\n");
  } else if (!result.error || (result.text ? !result.text->empty() : !result.tokens.empty())) {
    WriteStdout(result.text ? "\n" : fmt::format("{}\n", fmt::join(result.tokens, ",")));
  }
}

int Run(const RunOptions& options) {
  RequestFields defaults = RequestDefaults(options.request);
  RequestFields own = ReadRequest(options);
  DrawSeed(defaults);

  const Stopwatch load_time;
  const Runtime runtime = OpenRuntime(options.engine);
  const Request request = Resolve(std::move(own), defaults, runtime, options.json);
  std::optional<Fingerprint> fingerprint;  // Only a result object shows it.
  if (options.json) fingerprint.emplace(runtime.model, FingerprintThreads(options.engine));
  LoadedModel loaded(runtime.model, *runtime.backend,
                     request.constraint != nullptr && !request.constraint->is_choices());
  Engine engine(loaded, runtime.options,
                {.requests = 1,
                 .longest_request = LongestLength(request, runtime.context),
                 .tile_tokens = LargestTile(request.tiles)});
  const double load_seconds = load_time.seconds();
  AnnounceRuntime(runtime);
  if (!options.token_ids) AnnounceIfRaw(runtime.model, defaults);
  if (StdinHasUnreadData()) Log(LogLevel::kWarning, "stdin has data that rote did not read; add - to use it");
  if (request.logprobs >= 0 && !options.json) Log(LogLevel::kWarning, "--logprobs shows only with --json");

  const auto [result, stats] = GenerateAnswer(engine, request, options.json ? nullptr : WriteStdout);
  FinishOutput(request, result, runtime.model, fingerprint);
  if (result.error) throw Error(*result.error);
  WarnIfCutShort(request, result, runtime.context);
  if (options.engine.stats) {
    PrintLoadStats(*runtime.backend, load_seconds);
    PrintAnswerStats(stats);
    PrintCacheStats(engine);
    PrintPoolStats(*runtime.backend);
  }
  // No output is buffered, and the system takes back memory faster than destructors give it up.
  std::_Exit(kExitDone);
}

}  // namespace

void AddRun(Command program) {
  const auto options = std::make_shared<RunOptions>();
  Command command = program.AddCommand("run", "Stream one answer", kRunNotes, [options] { return Run(*options); });
  const Flag prompt = command.AddValue("PROMPT", "", "Parts of the prompt, joined by a blank line; - is stdin",
                                       [options](const std::string& text) { options->prompts.push_back(text); });
  prompt.TakesAllArguments();
  command.AddText("--token-ids", "1,2,...", "The prompt as token ids", options->token_ids).Excludes(prompt);
  command.AddSwitch("--json", "Print one result object in place of the text", options->json);
  AddEncodingFlag(command, options->encoding);
  AddEngineFlags(command, options->engine);
  AddRequestFlags(command, options->request);
}

}  // namespace rote
