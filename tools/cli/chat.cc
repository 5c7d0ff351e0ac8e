#include <fmt/core.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/request_fields.h"
#include "engine/request_json.h"
#include "engine/text_input.h"
#include "tools/cli/answer.h"
#include "tools/cli/commands.h"
#include "tools/cli/line_reader.h"
#include "tools/cli/log.h"
#include "tools/cli/runtime.h"
#include "tools/cli/signals.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

// Each turn submits all messages again, and the prefix cache spares the work for the earlier ones.
class Conversation {
 public:
  Conversation(const Runtime& runtime, const EngineFlags& flags, Json defaults)
      : runtime_(&runtime),
        prints_stats_(flags.stats),
        defaults_(std::move(defaults)),
        engine_(runtime.model, *runtime.backend, flags.options, {.longest_request = runtime.context}) {}

  void Clear() { messages_.clear(); }

  // If it throws, the conversation is as it was.
  void Say(const std::string& text) {
    Json messages = messages_;
    messages.push_back({{"role", "user"}, {"content", text}});
    // With one seed, every answer would start with the same noise.
    const uint64_t seed = (defaults_["seed"].get<uint64_t>() + messages_.size() / 2) % kSeedLimit;
    const Request request =
        ResolveRequest({{"messages", messages}, {"seed", seed}}, defaults_, runtime_->model, runtime_->context);
    messages.push_back({{"role", "assistant"}, {"content", StreamAnswer(request)}});
    messages_ = std::move(messages);
  }

 private:
  // Returns as much as was shown.
  std::string StreamAnswer(const Request& request) {
    const DeferredSignals deferred_signals;
    std::string shown;
    Answer answer;
    try {
      answer = GenerateAnswer(engine_, request, [&](std::string_view text) {
        WriteStdout(text);
        shown += text;
      });
    } catch (const Interrupted& interrupted) {
      if (interrupted.signal != SIGINT) throw;
      WriteStdout("\n");
      return shown;
    }
    WriteStdout("\n");
    if (answer.result.error) throw Error(*answer.result.error);
    WarnIfCutShort(request, answer.result, runtime_->context);
    if (prints_stats_) {
      PrintAnswerStats(answer.stats);
      PrintPoolStats(*runtime_->backend);
    }
    return shown;
  }

  const Runtime* runtime_;
  bool prints_stats_;
  Json defaults_;
  Json messages_ = Json::array();
  Engine engine_;
};

// Returns whether every turn was answered.
bool Converse(LineReader& reader, Conversation& conversation) {
  bool answered_all = true;
  while (const std::optional<std::string> line = reader.Read()) {
    try {
      std::string text = DecodeTextFile(*line, "the line");
      text.erase(text.find_last_not_of(" \t\n") + 1);
      if (text == "/exit") break;
      if (text == "/clear") {
        conversation.Clear();
      } else if (!text.empty()) {
        conversation.Say(text);
      }
    } catch (const Error& error) {
      const bool is_too_long = error.code() == "context_length_exceeded" || error.code() == "out_of_memory";
      if (!is_too_long && error.code() != "invalid_request" && error.code() != "truncated") throw;
      Log(LogLevel::kError,
          fmt::format("{}; this turn is dropped{}", error.what(), is_too_long ? " (/clear makes room)" : ""));
      answered_all = false;
    }
  }
  return answered_all;
}

}  // namespace

int Chat(const ChatCommandOptions& options) {
  Json defaults = {{"seed", "random"}, {"date", "today"}};
  defaults.update(RequestDefaults(options.request));

  const Stopwatch load_time;
  const Runtime runtime = OpenRuntime(options.engine);
  if (runtime.model.chat_template == nullptr) {
    throw ModelError(
        fmt::format("{} has no chat template; `rote run` can continue text with it", options.engine.model));
  }
  // Flags that the template refuses should fail now, not at every turn.
  RenderPrompt({{"prompt", "Hello"}}, defaults, runtime.model.chat_template.get());
  DrawSeed(defaults);
  Conversation conversation(runtime, options.engine, defaults);
  AnnounceDevice(runtime);
  if (options.engine.stats) PrintLoadStats(*runtime.backend, load_time.seconds());

  LineReader reader;
  if (reader.interactive()) Log(LogLevel::kInfo, "Ctrl-C stops an answer, /clear starts again, Ctrl-D or /exit leaves");
  return Converse(reader, conversation) || reader.interactive() ? kExitDone : kExitSomeFailed;
}

}  // namespace rote
