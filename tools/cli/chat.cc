#include <fmt/core.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/request/prompt.h"
#include "engine/request/resolver.h"
#include "engine/rows/encoding.h"
#include "model/vision/image/source.h"
#include "tools/cli/answer.h"
#include "tools/cli/commands.h"
#include "tools/cli/line_reader.h"
#include "tools/cli/log.h"
#include "tools/cli/runtime.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/signals.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kNotes = R"(
Each line is a turn. /image FILE adds an image to the next one, /clear forgets the conversation, and /exit or Ctrl-D
leaves. Ctrl-C stops the answer. A turn that does not fit the context is dropped; if stdin is no terminal, the exit
code is then 1.

Examples:
  rote chat --system "Answer in French."
  printf 'Name a colour.\nAnd another.\n' | rote chat --seed 0)";

struct ChatCommandOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
};

// Each turn submits all messages again, and the prefix cache spares the work for the earlier ones.
class Conversation {
 public:
  Conversation(const Runtime& runtime, const EngineFlags& flags, RequestFields defaults)
      : runtime_(&runtime),
        prints_stats_(flags.stats),
        defaults_(std::move(defaults)),
        resolver_(runtime.model, runtime.context),
        loaded_(runtime.model, *runtime.backend),
        engine_(loaded_, runtime.options, {.requests = 1, .longest_request = runtime.context}) {}

  void Clear() {
    messages_.clear();
    image_parts_.clear();
  }

  // The conversation keeps the file's bytes, so that its past stays the same if the file changes.
  void AddImage(const std::string& source) {
    if (source.empty()) throw InputError("/image needs a file, as in /image photo.jpg");
    ImageLoader(runtime_->model.images, runtime_->context).Add(source, {});  // Faults name the file now.
    image_parts_.push_back({{"type", "image"}, {"url", DataUrl(ReadImageSource(source, {}).bytes)}});
  }

  // If it throws, the conversation is as it was before this turn and its images.
  void Say(const std::string& text) {
    Json messages = messages_;
    Json parts = std::exchange(image_parts_, Json::array());
    parts.push_back({{"type", "text"}, {"text", text}});
    messages.push_back({{"role", "user"}, {"content", parts.size() > 1 ? parts : Json(text)}});
    // With one seed, every answer would start with the same noise.
    const uint64_t seed = (defaults_.seed.value_or(Seed()).value + messages_.size() / 2) % kSeedLimit;
    const Request request =
        resolver_.Resolve({.messages = std::make_shared<const Json>(messages), .seed = Seed{seed}}, defaults_);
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
  RequestFields defaults_;
  Json messages_ = Json::array();
  Json image_parts_ = Json::array();  // For the next turn.
  RequestResolver resolver_;
  LoadedModel loaded_;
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
      } else if (constexpr std::string_view kImage = "/image "; (text + ' ').starts_with(kImage)) {
        conversation.AddImage(text.erase(0, text.find_first_not_of(' ', kImage.size())));
      } else if (!text.empty()) {
        conversation.Say(text);
      }
    } catch (const Error& error) {
      const bool is_too_long = error.code() == "context_length_exceeded" || error.code() == "out_of_memory";
      const bool is_bad_turn = error.code() == "invalid_request" || error.code() == "invalid_image";
      if (!is_too_long && !is_bad_turn && error.code() != "truncated") throw;
      Log(LogLevel::kError,
          fmt::format("{}; this turn is dropped{}", error.what(), is_too_long ? " (/clear makes room)" : ""));
      answered_all = false;
    }
  }
  return answered_all;
}

int Chat(const ChatCommandOptions& options) {
  std::vector<GivenFlag> flags = {{&SettingNamed("seed"), "random"}, {&SettingNamed("date"), "today"}};
  flags.insert(flags.end(), options.request.begin(), options.request.end());
  RequestFields defaults = RequestDefaults(flags);
  const auto first_images = std::exchange(defaults.images, std::nullopt).value_or(std::vector<std::string>());

  const Stopwatch load_time;
  const Runtime runtime = OpenRuntime(options.engine);
  if (runtime.model.chat_template == nullptr) {
    throw ModelError(
        fmt::format("{} has no chat template; `rote run` can continue text with it", options.engine.model.name));
  }
  // Flags that the model refuses should fail now, not at every turn.
  RequestFields greeting = WithDefaults({.prompt = "Hello"}, defaults);
  ImageLoader no_images(runtime.model.images);
  RenderPrompt(greeting, runtime.model.chat_template.get(), {greeting, {}}, no_images);
  CheckDefaults(runtime.model, defaults);
  CheckSampling(defaults, runtime.model.defaults);
  DrawSeed(defaults);
  Conversation conversation(runtime, options.engine, defaults);
  for (const std::string& source : first_images) conversation.AddImage(source);
  AnnounceRuntime(runtime);
  if (options.engine.stats) PrintLoadStats(*runtime.backend, load_time.seconds());

  LineReader reader;
  if (reader.interactive()) Log(LogLevel::kInfo, "Ctrl-C stops an answer, /clear starts again, Ctrl-D or /exit leaves");
  return Converse(reader, conversation) || reader.interactive() ? kExitDone : kExitSomeFailed;
}

}  // namespace

void AddChat(Command program) {
  const auto options = std::make_shared<ChatCommandOptions>();
  Command command = program.AddCommand("chat", "Hold a conversation", kNotes, [options] { return Chat(*options); });
  AddEngineFlags(command, options->engine);
  AddRequestFlags(command, options->request);
  for (const char* name : {"--raw", "--logprobs"}) command.Remove(name);
}

}  // namespace rote
