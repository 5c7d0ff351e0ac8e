#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "engine/server/access.h"
#include "engine/server/server.h"
#include "model/support/ascii.h"
#include "model/support/file.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/request_file.h"
#include "tools/cli/runtime.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/signals.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kServeNotes = R"(
It answers /v1/chat/completions, /v1/completions, /v1/models, /health and /metrics, and prints its URL when it is ready.
The Prompt and Answer flags are the requests' defaults. SIGTERM or Ctrl-C lets answers in progress end; a second does not.

Examples:
  rote serve -m path/to/model
  rote serve --host 0.0.0.0 --port 8080 --api-key-file key.txt)";

struct ServeOptions {
  EngineFlags engine;
  std::vector<GivenFlag> request;
  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<std::string> api_key_file;
  int max_queue = 1024;
  int idle_seconds = 60;
};

// Empty if there is none.
std::string ReadApiKey(const std::optional<std::string>& file) {
  const std::string text = file ? ReadFlagFile(*file) : EnvironmentVariable("ROTE_API_KEY");
  const std::string_view key = Trimmed(text);
  if (std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) return std::string(key);
  throw InputError(fmt::format("{} must hold the key alone, as one word of ASCII", file.value_or("ROTE_API_KEY")));
}

std::string UrlOf(const HttpServer& http) {
  const std::string& address = http.address();
  return fmt::format("http://{}:{}", address.find(':') == std::string::npos ? address : "[" + address + "]",
                     http.port());
}

// Returns the signal that ended it.
int RunUntilSignalled(Server& server, const std::string& url) {
  int signal = 0;
  try {
    const DeferredSignals deferred;
    WriteStdout(url + "\n");
    while (true) {
      server.Step();
      ThrowIfInterrupted();
    }
  } catch (const Interrupted& interrupted) {
    signal = interrupted.signal;
  }
  server.Close();
  if (const int requests = server.requests(); requests > 0) {
    Log(LogLevel::kInfo, fmt::format("finishing {} requests; a second signal drops them", requests));
  }
  while (server.requests() > 0) server.Step();
  return signal;
}

int Serve(const ServeOptions& options) {
  ServerSettings settings{.defaults = RowDefaults(options.request),
                          .host = options.host,
                          .api_key = ReadApiKey(options.api_key_file),
                          .max_queue = options.max_queue,
                          .idle_time = std::chrono::seconds(options.idle_seconds),
                          .warn = [](const std::string& message) { Log(LogLevel::kWarning, message); },
                          .trace = [](const std::string& message) { Log(LogLevel::kDebug, message); }};
  if (options.host.empty()) throw InputError("--host is empty; expected an address, such as 127.0.0.1");
  // Before the model, so that a port in use is no long wait.
  HttpServer http(options.host, options.port);
  if (!IsLoopback(http.address()) && settings.api_key.empty()) {
    throw InputError(fmt::format(
        "other machines can reach --host {}, so it needs a key; give --api-key-file or ROTE_API_KEY", options.host));
  }

  const Runtime runtime = OpenRuntime(options.engine);
  if (runtime.model.tokenizer == nullptr) throw InputError("OpenAI's API needs a tokenizer, but the model has none");
  CheckDefaults(runtime.model, settings.defaults);
  LoadedModel loaded(runtime.model, *runtime.backend, /*expects_constraints=*/true);
  Engine engine(loaded, runtime.options, {.longest_request = runtime.context});
  AnnounceJob(runtime, settings.defaults, "");
  settings.model = &runtime.model;
  settings.model_name = runtime.ModelName();
  settings.context = runtime.context;
  Server server(http, engine, std::move(settings));
  return ExitCodeForSignal(RunUntilSignalled(server, UrlOf(http)));
}

}  // namespace

void AddServe(Command program) {
  const auto options = std::make_shared<ServeOptions>();
  Command command =
      program.AddCommand("serve", "Answer OpenAI's HTTP API", kServeNotes, [options] { return Serve(*options); });
  command.AddText("--host", "ADDRESS", "Where to listen (default: 127.0.0.1); beyond loopback it needs a key",
                  options->host);
  command.AddValue("--port", "N", "0 picks a free one (default: 8000)",
                   [options](const std::string& text) { options->port = ParseInteger(text, 0, 65535, "--port"); });
  command.AddText("--api-key-file", "FILE", "The key that clients must send (default: $ROTE_API_KEY, else none)",
                  options->api_key_file);
  AddCount(command, "--max-queue", 1 << 16, "The most requests that wait beyond --max-batch (default: 1024)",
           options->max_queue);
  AddCount(command, "--idle-timeout", 86400, "Seconds until a silent or stalled client is dropped (default: 60)",
           options->idle_seconds);
  AddEngineFlags(command, options->engine);
  AddRowDefaults(command, options->request);
  for (const char* name : {"--stats", "--raw", "--image"}) command.Remove(name);
}

}  // namespace rote
