#include "tools/cli/answer.h"

#include <fmt/core.h>

#include <utility>

#include "tools/cli/log.h"
#include "tools/cli/signals.h"
#include "tools/cli/streams.h"

namespace rote {

Answer GenerateAnswer(Engine& engine, const Request& request, const Generation::TextListener& on_text) {
  Answer answer{.stats = {.prompt_tokens = std::ssize(request.prompt)}};
  AnswerStats& stats = answer.stats;
  const EngineCounters before = engine.counters();
  const Stopwatch stopwatch;
  Engine::Listener listener{on_text, [&](Result result) { answer.result = std::move(result); }};
  if (on_text) listener.on_reasoning = [](std::string_view text) { WriteStderr(EscapeControls(text, "\n\t")); };
  const SequenceId id = engine.Submit(request, std::move(listener));
  try {
    while (!engine.idle()) {
      ThrowIfInterrupted();
      engine.Step();
      stats.last_token_seconds = stopwatch.seconds();
      if (stats.generated_tokens == 0) stats.first_token_seconds = stats.last_token_seconds;
      stats.generated_tokens = engine.counters().generated_tokens - before.generated_tokens;
    }
  } catch (...) {
    if (!engine.idle()) engine.Cancel(id);
    throw;
  }
  const EngineCounters after = engine.counters();
  stats.cached_tokens = after.scheduler.cached_tokens - before.scheduler.cached_tokens;
  stats.decode_step_allocations = after.decode_step_allocations - before.decode_step_allocations;
  stats.drafted_tokens = after.drafted_tokens - before.drafted_tokens;
  stats.accepted_tokens = after.accepted_tokens - before.accepted_tokens;
  return answer;
}

void WarnIfCutShort(const Request& request, const Result& result, int context) {
  if (result.finish_reason != FinishReason::kLength) return;
  const bool context_is_full = std::ssize(request.prompt) + request.max_tokens == context;
  Log(LogLevel::kWarning, fmt::format("the answer was cut short at a length of {} by {}", result.tokens.size(),
                                      context_is_full ? fmt::format("the context of {}", context) : "--max-tokens"));
}

}  // namespace rote
