#include "engine/engine.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace rote {
namespace {

SchedulerLimits StepLimits(const ModelSpec& spec, const EngineOptions& options, const JobSize& job,
                           const Backend& backend) {
  constexpr int kReplayRows = 64;
  const int default_batch = backend.Info().queues_work ? 256 : 32;
  const auto sequences =
      static_cast<int>(std::clamp<int64_t>(job.requests, 1, options.max_batch > 0 ? options.max_batch : default_batch));
  const int64_t most_prompt_tokens = int64_t{sequences} * job.longest_request;
  const int short_length = spec.ropes.front().short_length;
  const bool may_replay = sequences > 1 || RopeOffset(job.longest_request, short_length) > 0;
  return {.sequences = sequences,
          .prompt_rows = static_cast<int>(std::min<int64_t>(PrefillChunk(options, backend), most_prompt_tokens)),
          .generated_rows = may_replay ? sequences + kReplayRows : 1,
          .prefix_cache = options.prefix_cache,
          .short_length = short_length};
}

ExecutorLimits MemoryLimits(const SchedulerLimits& step, const EngineOptions& options, const JobSize& job) {
  // Each sequence also gets the spare page that the scheduler wants before it admits another.
  const int64_t usable_tokens = int64_t{step.sequences} * (RoundUp(job.longest_request, kPageTokens) + kPageTokens);
  return {.prompt_rows = step.prompt_rows,
          .generated_rows = step.generated_rows,
          .sampled_rows = step.sequences,
          .sequence_length = job.longest_request,
          .kv_tokens = options.kv_tokens > 0 ? options.kv_tokens : usable_tokens,
          .kv_may_shrink = options.kv_tokens == 0,
          .general_attention = options.general_attention};
}

SchedulerLimits WithPages(SchedulerLimits limits, int pages) {
  limits.pages = pages;
  return limits;
}

int64_t PoolRequests(Backend& backend) { return backend.pool().counters().hits + backend.pool().counters().misses; }

}  // namespace

int PrefillChunk(const EngineOptions& options, const Backend& backend) {
  if (options.prefill_chunk > 0) return options.prefill_chunk;
  return backend.Info().queues_work ? 2048 : 256;
}

Engine::Engine(const Model& model, Backend& backend, const EngineOptions& options, const JobSize& job)
    : model_(&model),
      backend_(&backend),
      options_(options),
      job_(job),
      limits_(StepLimits(model.spec, options, job, backend)),
      token_index_(
          std::async(job.constrained && model.tokenizer != nullptr ? std::launch::async : std::launch::deferred,
                     [&model] { return TokenIndex(model); })),
      executor_(std::make_unique<Executor>(model, backend, MemoryLimits(limits_, options, job))),
      scheduler_(WithPages(limits_, executor_->pages())) {}

void Engine::Grow(int longest_request) {
  Require(idle(), "an engine grows only while it is idle");
  FinishStepInFlight();
  const EngineCounters so_far = counters();
  // The device holds one copy of the weights at a time.
  executor_.reset();
  masks_.reset();
  backend_->pool().Trim();
  job_.longest_request = longest_request;
  *this = Engine(*model_, *backend_, options_, job_);
  counters_ = so_far;
}

SequenceId Engine::Submit(const Request& request, Listener listener) {
  const int prompt_length = static_cast<int>(request.prompt.size());
  if (prompt_length > kv_tokens()) {
    throw OutOfMemoryError(
        fmt::format("the prompt has {} tokens and the KV cache holds {}; raise --kv-tokens or free memory",
                    prompt_length, kv_tokens()));
  }
  if (request.constraint != nullptr && masks_ == nullptr) {
    masks_ =
        std::make_unique<MaskCache>(token_index_.get(), *backend_, limits_.sequences,
                                    ConstraintThreads::CountFor(limits_.sequences, *backend_), MaskCache::Limits());
  }
  const SequenceId id = scheduler_.Add(request.prompt, std::min(prompt_length + request.max_tokens, kv_tokens() + 1),
                                       request.tiles.spans);
  Generation generation(request, model_->tokenizer.get(), model_->defaults.end_tokens, kv_tokens(),
                        std::move(listener.on_text));
  if (model_->thinking) generation.SeparateThinking(request, *model_->thinking, std::move(listener.on_reasoning));
  active_.emplace(id, Active{std::move(generation), std::move(listener.on_done), request.tiles});
  return id;
}

void Engine::Cancel(SequenceId id) {
  scheduler_.Remove(id);
  active_.erase(id);
}

// The forward pass of this step is queued before the host waits for the last step's tokens, so the device never idles.
// Sampling is queued after, when those tokens can go into its penalties and masks.
void Engine::Step() {
  const int64_t pool_requests = PoolRequests(*backend_);
  StepPlan plan = scheduler_.Schedule();
  if (!plan.empty()) executor_->Forward(plan, [&](SequenceId id) { return &active_.at(id).tiles; });
  FinishStepInFlight();
  if (plan.empty()) return;
  StartSampling(plan);

  ++counters_.steps;
  for (const StepPiece& piece : plan.pieces) counters_.prompt_tokens += piece.role == Role::kPrompt ? piece.count : 0;
  if (plan.pieces.back().role == Role::kGenerated) {
    counters_.decode_step_allocations += PoolRequests(*backend_) - pool_requests;
  }
  in_flight_ = std::move(plan);
  if (!executor_->queues_work()) FinishStepInFlight();
}

void Engine::StartSampling(const StepPlan& plan) {
  sample_rows_.clear();
  seen_tokens_.clear();
  std::vector<Allowed> allowed;
  for (const StepPiece& piece : plan.pieces) {
    if (piece.sampled == 0) continue;
    const auto active = active_.find(piece.sequence);
    const bool has_ended = active == active_.end();
    sample_rows_.push_back(has_ended ? SampleRow() : active->second.generation.NextSample(seen_tokens_));
    if (masks_ != nullptr) allowed.push_back(has_ended ? Allowed() : active->second.generation.NextAllowed());
  }
  if (masks_ != nullptr) {
    // If no token is allowed, any ends the answer with an error.
    const std::vector<const uint32_t*> masks = masks_->Find(allowed);
    for (size_t row = 0; row < masks.size(); ++row) sample_rows_[row].allowed = masks[row];
  }
  executor_->StartSampling(sample_rows_, seen_tokens_);
}

// Answers take their tokens one after another, so the costly part of that is done first, on several threads.
void Engine::MatchAhead(const StepPlan& plan, std::span<const int32_t> tokens) {
  masks_->EndStep();
  std::vector<Generation*> answers;
  std::vector<const Constraint*> constraints;
  for (const StepPiece& piece : plan.pieces) {
    if (piece.sampled == 0) continue;
    const auto active = active_.find(piece.sequence);
    answers.push_back(active != active_.end() ? &active->second.generation : nullptr);
    constraints.push_back(active != active_.end() ? answers.back()->constraint() : nullptr);
  }
  masks_->threads().ForEachRow(constraints, [&](size_t row) { answers[row]->MatchAhead(tokens[row]); });
}

void Engine::FinishStepInFlight() {
  if (in_flight_.empty()) return;
  const StepPlan plan = std::exchange(in_flight_, {});
  const SampledTokens& sampled = executor_->FinishSampling();
  scheduler_.Commit(plan, sampled.tokens);
  if (masks_ != nullptr) MatchAhead(plan, sampled.tokens);

  size_t next_sample = 0;
  for (const StepPiece& piece : plan.pieces) {
    if (piece.sampled == 0) continue;
    const size_t sample = next_sample++;
    const auto active = active_.find(piece.sequence);
    if (active == active_.end()) continue;
    ++counters_.generated_tokens;
    const SampleLogprobs* logprobs = sampled.logprobs.empty() ? nullptr : &sampled.logprobs[sample];
    if (!active->second.generation.Accept(sampled.tokens[sample], logprobs)) continue;
    Active ended = std::move(active->second);
    Cancel(piece.sequence);
    ended.on_done(ended.generation.TakeResult());
  }
}

EngineCounters Engine::counters() const {
  EngineCounters counters = counters_;
  counters.scheduler.cached_tokens += scheduler_.counters().cached_tokens;
  counters.scheduler.preemptions += scheduler_.counters().preemptions;
  return counters;
}

}  // namespace rote
