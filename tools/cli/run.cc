#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "engine/request_json.h"
#include "engine/result_json.h"
#include "tools/cli/answer.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/runtime.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

// Without the last line break, so that `echo TEXT |` means the same as TEXT.
std::string ReadStdinPrompt() {
  std::string text = ReadTextInput("-");
  if (text.ends_with('\n')) text.pop_back();
  if (text.empty()) throw InputError("stdin is empty; pipe in text, or give a prompt as in `rote run \"Hello\"`");
  return text;
}

Json ReadRequest(const RunOptions& options) {
  if (options.token_ids) return {{"prompt_token_ids", ParseTokenIds(*options.token_ids, "--token-ids")}};
  std::vector<std::string> parts = options.prompts;
  if (parts.empty()) {
    if (IsTerminal(STDIN_FILENO)) throw InputError("no prompt; try `rote run \"Hello\"` or `rote chat`");
    parts.emplace_back("-");
  }
  if (std::ranges::count(parts, "-") > 1) throw InputError("- is given twice, but stdin can be read only once");
  if (const auto dash = std::ranges::find(parts, "-"); dash != parts.end()) *dash = ReadStdinPrompt();
  return {{"prompt", fmt::format("{}", fmt::join(parts, "\n\n"))}};
}

// With --json a script gets the error's code too.
Request Resolve(const Json& object, const Json& defaults, const Runtime& runtime, bool json) {
  try {
    return RequestResolver(runtime.model, runtime.context).Resolve(object, defaults);
  } catch (const Error& error) {
    if (json) WriteStdout(DumpJson(ErrorJson(error)) + "\n");
    throw;
  }
}

// The text has been streamed already.
void FinishOutput(const Request& request, const Result& result, const Model& model, bool json) {
  if (json) {
    WriteStdout(DumpJson(ResultJson(request, result, RequestHash(request, Fingerprint(model)))) + "\n");
  } else if (!result.error || (result.text ? !result.text->empty() : !result.tokens.empty())) {
    WriteStdout(result.text ? "\n" : fmt::format("{}\n", fmt::join(result.tokens, ",")));
  }
}

}  // namespace

int Run(const RunOptions& options) {
  Json defaults = RequestDefaults(options.request);
  const Json object = ReadRequest(options);
  DrawSeed(defaults);

  const Stopwatch load_time;
  const Runtime runtime = OpenRuntime(options.engine);
  const Request request = Resolve(object, defaults, runtime, options.json);
  Engine engine(runtime.model, *runtime.backend, options.engine.options,
                {.longest_request = static_cast<int>(request.prompt.size()) + request.max_tokens,
                 .constrained = request.constraint != nullptr});
  const double load_seconds = load_time.seconds();
  AnnounceDevice(runtime);
  if (StdinHasUnreadData()) Log(LogLevel::kWarning, "stdin has data that rote did not read; add - to use it");
  if (request.logprobs >= 0 && !options.json) Log(LogLevel::kWarning, "--logprobs shows only with --json");

  const auto [result, stats] = GenerateAnswer(engine, request, options.json ? nullptr : WriteStdout);
  FinishOutput(request, result, runtime.model, options.json);
  if (result.error) throw Error(*result.error);
  WarnIfCutShort(request, result, runtime.context);
  if (options.engine.stats) {
    PrintLoadStats(*runtime.backend, load_seconds);
    PrintAnswerStats(stats);
    PrintPoolStats(*runtime.backend);
  }
  // No output is buffered, and the system takes back memory faster than destructors give it up.
  std::_Exit(kExitDone);
}

}  // namespace rote
