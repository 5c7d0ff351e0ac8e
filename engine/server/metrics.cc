#include "engine/server/metrics.h"

#include <fmt/core.h>

namespace rote {

std::string FormatMetrics(const EngineState& engine, int requests, const std::map<int, int64_t>& responses) {
  std::string text;
  const auto declare = [&](std::string_view name, std::string_view help) {
    const char* type = name.ends_with("_total") ? "counter" : "gauge";
    text += fmt::format("# HELP rote_{0} {1}.\n# TYPE rote_{0} {2}\n", name, help, type);
  };
  const auto add = [&](std::string_view name, int64_t value, std::string_view help) {
    declare(name, help);
    text += fmt::format("rote_{} {}\n", name, value);
  };
  const EngineCounters& counters = engine.counters;
  add("requests", requests, "Requests for completions in progress");
  add("sequences", engine.sequences, "Their choices that are running or waiting");
  add("cache_pages", engine.pages, "KV pages and recurrent states");
  add("cache_pages_in_use", engine.pages - engine.free_pages, "Those that sequences hold");
  add("prompt_tokens_total", counters.prompt_tokens + counters.scheduler.cached_tokens, "Prompt tokens");
  add("cached_prompt_tokens_total", counters.scheduler.cached_tokens, "Those that the prefix cache supplied");
  add("generated_tokens_total", counters.generated_tokens, "Generated tokens, with end tokens");
  add("drafted_tokens_total", counters.drafted_tokens, "Guessed tokens that were verified");
  add("accepted_tokens_total", counters.accepted_tokens, "Those that were right");
  add("preemptions_total", counters.scheduler.preemptions, "Times that a sequence gave up its pages");
  declare("responses_total", "Responses by their HTTP status");
  for (const auto& [status, count] : responses) {
    text += fmt::format("rote_responses_total{{code=\"{}\"}} {}\n", status, count);
  }
  return text;
}

}  // namespace rote
