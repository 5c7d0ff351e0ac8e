#ifndef ROTE_ENGINE_ENGINE_H_
#define ROTE_ENGINE_ENGINE_H_

#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "engine/answer/generating.h"
#include "engine/answer/responder.h"
#include "engine/draft/speculator.h"
#include "engine/execute/executor.h"
#include "engine/request/request.h"
#include "engine/schedule/scheduler.h"

namespace rote {

// A step has so many for labels, drafts and preempted sequences, and as many for scored prompt tokens.
inline constexpr int kSpareRows = 64;

// Speed and memory settings. None of them changes a token, except that the two attention paths round differently.
struct EngineOptions {
  int max_batch = 0;      // 0: the device's default.
  int prefill_chunk = 0;  // The prompt tokens in a step. 0: the device's default.
  int64_t kv_tokens = 0;  // 0: what the job can use, as far as the device has room.
  bool prefix_cache = true;
  bool general_attention = false;
  bool speculates = true;
  LoadedModel* draft_model = nullptr;  // It has a back end of its own, and must outlive the engine.
  int fixed_drafts = 0;                // For tests and benchmarks: each sequence verifies so many, be they worthless.
};

// Upper bounds on what will be submitted, so that a small job takes little memory.
struct JobSize {
  std::optional<int64_t> requests;  // Unfinished at once, if that is known.
  int longest_request = 0;          // At most the context.
  bool scores_prompts = false;      // Every prompt token needs logits, so a step gets room for a whole chunk of them.
  int tile_tokens = std::numeric_limits<int>::max();  // Of one tile of an image. 0 if there are none.
};

int LargestTile(const PromptTiles& tiles);

// How long a request's sequence can get, with a label that is scored though max_tokens has no room for it.
int LongestLength(const Request& request, int context);

struct EngineCounters {
  int64_t steps = 0;
  int64_t prompt_tokens = 0;  // Computed, so not those from the prefix cache.
  int64_t generated_tokens = 0;
  int64_t decode_step_allocations = 0;  // Pool requests during steps that held no prompt token.
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  SchedulerCounters scheduler;
};

// The prompt tokens in a step, for these options on this device.
int PrefillChunk(const EngineOptions& options, const Backend& backend, const JobSize& job = {});

// Serves any number of requests at once. One thread submits requests and calls Step until it is idle.
class Engine {
 public:
  using DoneListener = std::function<void(Result result)>;

  struct Listener {
    Generation::TextListener on_text;  // May be null. Gets whole characters, and nothing from a stop string on.
    DoneListener on_done;
    Generation::TextListener on_reasoning = nullptr;  // Gets the thinking, then one line break.
    Generation::LogprobsListener on_logprobs = nullptr;
  };

  // The loaded model must outlive the engine. Throws OutOfMemoryError.
  Engine(LoadedModel& loaded, const EngineOptions& options, const JobSize& job);

  // Each throws OutOfMemoryError if the prompt is larger than the whole KV cache, or a tile than the job's.
  SequenceId Submit(const Request& request, Listener listener);
  SequenceId Submit(std::unique_ptr<Responder> responder, PromptTiles tiles, DoneListener on_done);
  // Runs an idle engine for one responder alone.
  Result Run(std::unique_ptr<Responder> responder, PromptTiles tiles);
  // For a sequence whose course has ended, and whose responder did not say how it goes on.
  void Feed(SequenceId id, const Turn& turn);
  // Drops an unfinished request without calling on_done.
  void Cancel(SequenceId id);

  // Runs one step and calls the listeners, which must not call the engine. False if there was nothing to do.
  bool Step();

  [[nodiscard]] bool idle() const { return active_.empty(); }
  [[nodiscard]] int max_batch() const { return limits_.sequences; }
  [[nodiscard]] const CacheSize& cache() const { return executor_.cache(); }
  [[nodiscard]] AnswerRoom room() const { return {loaded_, longest_request_, cache().tokens}; }
  // Requests that have not started, or were preempted.
  [[nodiscard]] int waiting() const { return scheduler_.waiting(); }
  // Pages and states that no sequence holds.
  [[nodiscard]] int64_t free_pages() const;
  [[nodiscard]] EngineCounters counters() const;

 private:
  struct Active {
    std::unique_ptr<Responder> responder;
    DoneListener on_done;
    PromptTiles tiles;  // Kept to the end, as a preempted request computes its prompt again.
    int grows_to = 0;   // As its last turn asked.
    std::optional<Generation::Premise> premise = {};  // Under which its drafts' rows were asked, if they were.
  };

  [[nodiscard]] Course CourseOf(int length, int first_scored, int grows_to, bool is_provisional = false) const;
  void Speculate();
  void StartSampling(const StepPlan& plan, Matrix logits);
  static void AskAfterDrafts(Active& active, std::span<const int32_t> drafts, SampleBatch& batch);
  bool FinishStepInFlight();
  void Verify(SequenceId id, int position, std::span<const int32_t> drafts, size_t row);
  void Follow(SequenceId id, int position, const Sampled& sampled);

  LoadedModel* loaded_;
  int longest_request_;
  int tile_tokens_;
  int short_length_;  // As in RopeSpec.
  SchedulerLimits limits_;
  std::unique_ptr<ModelDrafter> draft_model_;  // Only so that it takes its memory before the executor.
  Executor executor_;
  Scheduler scheduler_;
  std::unique_ptr<Speculator> speculator_;  // May be null.
  std::unordered_map<SequenceId, Active> active_;
  StepPlan in_flight_;
  std::vector<float> host_logits_;
  EngineCounters counters_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_ENGINE_H_
