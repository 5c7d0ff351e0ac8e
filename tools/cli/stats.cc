#include "tools/cli/stats.h"

#include <fmt/core.h>

#include "engine/batch/job_counts.h"
#include "engine/engine.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

template <typename T>
void PrintStat(std::string_view name, const T& value) {
  WriteStderr(fmt::format("{}: {}\n", name, value));
}

void PrintSeconds(std::string_view name, double seconds) { PrintStat(name, fmt::format("{:.4f}", seconds)); }

void PrintRate(std::string_view name, int64_t count, double seconds) {
  PrintStat(name, fmt::format("{:.1f}", count > 0 && seconds > 0 ? static_cast<double>(count) / seconds : 0));
}

}  // namespace

void PrintLoadStats(const Backend& backend, double seconds) {
  const DeviceInfo device = backend.Info();
  PrintStat("device", device.kind);
  PrintStat("device_name", device.name);
  PrintSeconds("load_seconds", seconds);
}

void PrintAnswerStats(const AnswerStats& stats) {
  PrintSeconds("time_to_first_token_seconds", stats.first_token_seconds);
  PrintStat("prompt_tokens", stats.prompt_tokens);
  PrintStat("cached_prompt_tokens", stats.cached_tokens);
  PrintRate("prompt_tokens_per_second", stats.prompt_tokens - stats.cached_tokens, stats.first_token_seconds);
  PrintStat("generated_tokens", stats.generated_tokens);
  PrintRate("decode_tokens_per_second", stats.generated_tokens - 1,
            stats.last_token_seconds - stats.first_token_seconds);
  PrintStat("drafted_tokens", stats.drafted_tokens);
  PrintStat("accepted_tokens", stats.accepted_tokens);
  PrintStat("decode_step_allocations", stats.decode_step_allocations);
}

void PrintJobStats(const JobCounts& counts, const Engine& engine, double seconds) {
  const EngineCounters counters = engine.counters();
  PrintSeconds("job_seconds", seconds);
  PrintStat("rows", counts.rows.load());
  PrintStat("generated_records", counts.generated.load());
  PrintStat("kept_records", counts.kept.load());
  PrintStat("failed_records", counts.failed.load());
  PrintStat("prompt_tokens", counters.prompt_tokens + counters.scheduler.cached_tokens);
  PrintStat("cached_prompt_tokens", counters.scheduler.cached_tokens);
  PrintStat("generated_tokens", counters.generated_tokens);
  PrintRate("output_tokens_per_second", counters.generated_tokens, seconds);
  PrintStat("drafted_tokens", counters.drafted_tokens);
  PrintStat("accepted_tokens", counters.accepted_tokens);
  PrintStat("steps", counters.steps);
  PrintStat("preemptions", counters.scheduler.preemptions);
  PrintStat("bundled_rows", counters.scheduler.bundled_rows);
  PrintStat("max_batch", engine.max_batch());
  PrintStat("kv_tokens", engine.cache().tokens);
  PrintCacheStats(engine);
  PrintStat("decode_step_allocations", counters.decode_step_allocations);
}

void PrintCacheStats(const Engine& engine) { PrintStat("kv_bytes", engine.cache().bytes); }

void PrintScoreStats(int64_t tokens, double seconds) {
  PrintStat("scored_tokens", tokens);
  PrintRate("scored_tokens_per_second", tokens, seconds);
}

void PrintPoolStats(Backend& backend) {
  const PoolCounters& pool = backend.pool().counters();
  PrintStat("pool_hits", pool.hits);
  PrintStat("pool_misses", pool.misses);
  PrintStat("pool_bytes_in_use", pool.bytes_in_use);
  PrintStat("pool_peak_bytes", pool.peak_bytes);
}

}  // namespace rote
