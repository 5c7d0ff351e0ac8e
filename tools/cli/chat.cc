#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/request/prompt.h"
#include "engine/request/resolver.h"
#include "engine/rows/encoding.h"
#include "model/support/ascii.h"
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

constexpr const char* kChatNotes = R"(
Each line is a turn, and /help lists the commands. Ctrl-C stops the answer. When the context is full, the oldest turns
are forgotten. A turn that does not fit by itself is dropped; if stdin is no terminal, the exit code is then 1.

Examples:
  rote chat --system "Answer in French."
  printf 'Name a colour.\nAnd another.\n' | rote chat --seed 0)";

constexpr const char* kHelp = R"(/image FILE  adds an image to the next turn
/clear       forgets the conversation
/exit, /bye  leave, as Ctrl-D does
"""          opens a turn of several lines, and closes it; a paste needs none
)";
constexpr std::string_view kQuotes = R"(""")";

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
    turns_ = 0;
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
    const Request request = Fit(messages, Seed{(defaults_.seed.value_or(Seed()).value + turns_) % kSeedLimit});
    if (const size_t dropped = (messages_.size() + 1 - messages.size()) / 2; dropped > 0) {
      Log(LogLevel::kWarning, fmt::format("the context is full, so the oldest {} forgotten",
                                          dropped == 1 ? "turn is" : fmt::format("{} turns are", dropped)));
    }
    messages.push_back({{"role", "assistant"}, {"content", StreamAnswer(request)}});
    messages_ = std::move(messages);
    ++turns_;
  }

 private:
  // Drops the oldest turns until there is room for an answer.
  Request Fit(Json& messages, Seed seed) {
    const int context = std::min(runtime_->context, engine_.cache().tokens);
    const int room = std::min(defaults_.max_tokens.value_or(context), context / 4);
    for (;; messages.erase(messages.begin(), messages.begin() + 2)) {
      try {
        Request request =
            resolver_.Resolve({.messages = std::make_shared<const Json>(messages), .seed = seed}, defaults_);
        if (messages.size() == 1 || std::ssize(request.prompt) + room <= context) return request;
      } catch (const InputError& error) {
        if (messages.size() == 1 || error.code() != "context_length_exceeded") throw;
      }
    }
  }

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
  uint64_t turns_ = 0;
  Json image_parts_ = Json::array();  // For the next turn.
  RequestResolver resolver_;
  LoadedModel loaded_;
  Engine engine_;
};

// The text up to the closing quotes. Empty if it is given up.
std::string ReadQuoted(std::string text, LineReader& reader) {
  while (!Trimmed(text).ends_with(kQuotes)) {
    const std::optional<std::string> line = reader.Read();
    if (!line) throw InputError(R"(the input ends before the closing """)");
    if (line->empty()) return "";
    text += DecodeTextFile(*line, "the line");
  }
  return std::string(Trimmed(std::string_view(text).substr(0, text.rfind(kQuotes)), "\n"));
}

// A path, or a paste of several lines, is none.
std::string_view CommandOf(std::string_view text) {
  const std::string_view word = text.substr(0, text.find(' '));
  return word.starts_with('/') && IsWord(word.substr(1), "?") && text.find('\n') == std::string_view::npos ? word : "";
}

// Returns whether every turn was answered.
bool Converse(LineReader& reader, Conversation& conversation) {
  bool answered_all = true;
  while (const std::optional<std::string> line = reader.Read()) {
    try {
      std::string text = DecodeTextFile(*line, "the line");
      const bool is_quoted = text.starts_with(kQuotes);
      if (is_quoted) text = ReadQuoted(text.substr(kQuotes.size()), reader);
      text.erase(text.find_last_not_of(" \t\n") + 1);
      const std::string_view command = is_quoted ? "" : CommandOf(text);
      if (command.empty()) {
        if (!text.empty()) conversation.Say(text);
      } else if (command == "/image") {
        conversation.AddImage(std::string(Trimmed(std::string_view(text).substr(command.size()))));
      } else if (text == "/clear") {
        conversation.Clear();
      } else if (text == "/help" || text == "/?") {
        WriteStderr(kHelp);
      } else if (text == "/exit" || text == "/bye") {
        break;
      } else {
        throw InputError(
            fmt::format(R"({} is no command; /help lists them, and """ around it makes it text)", AbridgeJson(text)));
      }
    } catch (const Error& error) {
      const bool is_too_long = error.code() == "context_length_exceeded" || error.code() == "out_of_memory";
      const bool is_bad_turn = error.code() == "invalid_request" || error.code() == "invalid_image";
      if (!is_too_long && !is_bad_turn && error.code() != "truncated") throw;
      Log(LogLevel::kError, fmt::format("{}; this turn is dropped", error.what()));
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
  if (reader.interactive()) Log(LogLevel::kInfo, "Ctrl-C stops an answer, Ctrl-D or /exit leaves, /help says more");
  return Converse(reader, conversation) || reader.interactive() ? kExitDone : kExitSomeFailed;
}

}  // namespace

void AddChat(Command program) {
  const auto options = std::make_shared<ChatCommandOptions>();
  Command command = program.AddCommand("chat", "Hold a conversation", kChatNotes, [options] { return Chat(*options); });
  AddEngineFlags(command, options->engine);
  AddRequestFlags(command, options->request);
  for (const char* name : {"--raw", "--logprobs", "--tools", "--tool-choice"}) command.Remove(name);
}

}  // namespace rote
