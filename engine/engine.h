#ifndef ROTE_ENGINE_ENGINE_H_
#define ROTE_ENGINE_ENGINE_H_

#include <functional>
#include <future>
#include <memory>
#include <unordered_map>
#include <vector>

#include "engine/answer/generation.h"
#include "engine/constraint/mask_cache.h"
#include "engine/execute/executor.h"
#include "engine/request/request.h"
#include "engine/schedule/scheduler.h"

namespace rote {

// Speed and memory settings. None of them changes a token, except that the two attention paths round differently.
struct EngineOptions {
  int max_batch = 0;      // 0: the device's default.
  int prefill_chunk = 0;  // The prompt tokens in a step. 0: the device's default.
  int64_t kv_tokens = 0;  // 0: what the job can use, as far as the device has room.
  bool prefix_cache = true;
  bool general_attention = false;
};

// Upper bounds on what will be submitted, so that memory is sized for the job.
struct JobSize {
  int64_t requests = 1;      // Unfinished at once.
  int longest_request = 0;   // The prompt and max_tokens.
  bool constrained = false;  // Only a hint: it has the vocabulary indexed while the weights load.
};

struct EngineCounters {
  int64_t steps = 0;
  int64_t prompt_tokens = 0;  // Computed, so not those from the prefix cache.
  int64_t generated_tokens = 0;
  int64_t decode_step_allocations = 0;  // Pool requests during steps that held no prompt token.
  SchedulerCounters scheduler;
};

// The prompt tokens in a step, for these options on this device.
int PrefillChunk(const EngineOptions& options, const Backend& backend);

// Generates answers to any number of requests at once. One thread submits requests and calls Step until it is idle.
class Engine {
 public:
  struct Listener {
    Generation::TextListener on_text;  // May be null. Gets whole characters, and nothing from a stop string on.
    std::function<void(Result result)> on_done;
    Generation::TextListener on_reasoning = nullptr;  // Gets the thinking, then one line break.
  };

  // The model and the back end must outlive the engine.
  Engine(const Model& model, Backend& backend, const EngineOptions& options, const JobSize& job);

  // Sizes an idle engine again, for longer requests. It loads the weights again and empties the prefix cache.
  void Grow(int longest_request);

  // Throws OutOfMemoryError if the prompt is larger than the whole KV cache.
  SequenceId Submit(const Request& request, Listener listener);
  // Drops an unfinished request without calling on_done.
  void Cancel(SequenceId id);

  // Runs one step and calls the listeners, which must not call the engine.
  void Step();

  [[nodiscard]] bool idle() const { return active_.empty(); }
  [[nodiscard]] int max_batch() const { return limits_.sequences; }
  [[nodiscard]] int longest_request() const { return job_.longest_request; }
  [[nodiscard]] int kv_tokens() const { return executor_->pages() * kPageTokens; }
  // Requests that have not started, or were preempted.
  [[nodiscard]] int waiting() const { return scheduler_.waiting(); }
  [[nodiscard]] EngineCounters counters() const;

 private:
  struct Active {
    Generation generation;
    std::function<void(Result result)> on_done;
    PromptTiles tiles;  // Kept to the end, as a preempted request computes its prompt again.
  };

  void StartSampling(const StepPlan& plan);
  void MatchAhead(const StepPlan& plan, std::span<const int32_t> tokens);
  void FinishStepInFlight();

  const Model* model_;
  Backend* backend_;
  EngineOptions options_;
  JobSize job_;
  SchedulerLimits limits_;
  std::future<TokenIndex> token_index_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<MaskCache> masks_;  // Null until a request has a constraint.
  Scheduler scheduler_;
  std::unordered_map<SequenceId, Active> active_;
  StepPlan in_flight_;
  std::vector<SampleRow> sample_rows_;
  std::vector<SeenToken> seen_tokens_;
  EngineCounters counters_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ENGINE_H_
