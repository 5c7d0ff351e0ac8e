#include "engine/engine.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "engine/answer/scoring.h"
#include "engine/draft/head_drafter.h"
#include "engine/draft_model.h"
#include "engine/schedule/paged_group.h"

namespace rote {
namespace {

// The most prompt tokens that must be in one step.
int LongestUnsplitSpan(const Model& model) {
  if (!model.takes_images() || !model.images.connector->spec().tokens_see_each_other) return 1;
  return model.images.connector->spec().most_tile_tokens;
}

int TileTokens(const Model& model, const JobSize& job) {
  if (!model.takes_images()) return 0;
  return std::min({job.tile_tokens, job.longest_request, model.images.connector->spec().most_tile_tokens});
}

struct StepDefaults {
  int max_batch;
  int prefill_chunk;
};

// Larger steps are faster, but their workspaces take a few GiB from the cache, and more with a prompt's logits.
StepDefaults DefaultsOf(const Backend& backend, const JobSize& job) {
  constexpr size_t kAmpleBytes = size_t{32} << 30;
  const DeviceInfo device = backend.Info();
  if (!device.queues_work) return {32, 256};
  return device.free_bytes >= kAmpleBytes && !job.scores_prompts ? StepDefaults{1024, 8192} : StepDefaults{256, 2048};
}

SchedulerLimits StepLimits(const LoadedModel& loaded, const EngineOptions& options, const JobSize& job) {
  constexpr int kPagesPerKernel = 2000;  // A GPU reads so many in the time that one more kernel takes.
  const int max_batch = options.max_batch > 0 ? options.max_batch : DefaultsOf(loaded.backend(), job).max_batch;
  const int chunk = PrefillChunk(options, loaded.backend(), job);
  const auto sequences = static_cast<int>(std::clamp<int64_t>(job.requests.value_or(max_batch), 1, max_batch));
  auto prompt_rows = static_cast<int>(std::min<int64_t>(chunk, int64_t{sequences} * job.longest_request));
  if (loaded.model().spec.state_floats > 0) prompt_rows = RoundUp(prompt_rows, kDeltaChunk);
  const int scored_rows = job.scores_prompts ? std::max(prompt_rows, LongestUnsplitSpan(loaded.model())) : kSpareRows;
  return {.sequences = sequences,
          .prompt_rows = prompt_rows,
          .generated_rows = sequences + kSpareRows,
          .sampled_rows = sequences + kSpareRows + scored_rows,
          .prefix_cache = options.prefix_cache,
          .takes_turns = job.requests == 1,
          .least_bundle_saving = loaded.backend().Info().queues_work ? kPagesPerKernel : 0};
}

SchedulerLimits WithWholeSpans(SchedulerLimits limits, const Model& model) {
  limits.prompt_rows = std::max(limits.prompt_rows, LongestUnsplitSpan(model));
  return limits;
}

int LongestPiece(const SchedulerLimits& limits) { return std::max(limits.prompt_rows, limits.generated_rows); }

CacheNeeds CacheNeedsOf(const SchedulerLimits& limits, const EngineOptions& options, const JobSize& job) {
  // Each sequence also gets the spare page that the scheduler wants before it admits another.
  const int64_t longest = RoundUp<int64_t>(job.longest_request, kPageTokens) + kPageTokens;
  int64_t tokens = limits.sequences * longest;
  // A job of unknown size leaves the rest to other programs: with more, reading the cache takes most of a step, and a
  // fuller batch is hardly faster.
  if (!job.requests) tokens = std::min(tokens, std::max(int64_t{2048} * limits.sequences, 4 * longest));
  return {.sequences = limits.sequences,
          .longest_piece = LongestPiece(limits),
          .longest_sequence = job.longest_request,
          .tokens = options.kv_tokens > 0 ? options.kv_tokens : tokens,
          .may_shrink = options.kv_tokens == 0};
}

std::vector<std::unique_ptr<CacheGroup>> CacheGroups(const LoadedModel& loaded, const CacheSize& size,
                                                     int longest_piece) {
  const bool frugal = loaded.backend().Info().kind == "cpu";
  std::vector<std::unique_ptr<CacheGroup>> groups;
  for (const CacheGroupSpec& spec : loaded.model().spec.cache_groups) {
    groups.push_back(
        std::make_unique<PagedGroup>(spec.window, longest_piece, PagePool(size.pages[groups.size()], frugal)));
  }
  return groups;
}

// Snapshots are taken only where they are likely to be used, so all the slots may hold them.
std::unique_ptr<StateGroup> States(const CacheSize& size) {
  return size.states > 0 ? std::make_unique<StateGroup>(PagePool(size.states, /*frugal=*/false)) : nullptr;
}

int64_t PoolRequests(Backend& backend) { return backend.pool().counters().hits + backend.pool().counters().misses; }

}  // namespace

int PrefillChunk(const EngineOptions& options, const Backend& backend, const JobSize& job) {
  return options.prefill_chunk > 0 ? options.prefill_chunk : DefaultsOf(backend, job).prefill_chunk;
}

int LargestTile(const PromptTiles& tiles) {
  return tiles.spans.empty() ? 0 : std::ranges::max(tiles.spans, {}, &ImageSpan::count).count;
}

int LongestLength(const Request& request, int context) {
  const int label = request.constraint != nullptr ? request.constraint->most_label_tokens() : 0;
  return static_cast<int>(std::min<int64_t>(std::ssize(request.prompt) + request.max_tokens + label, context));
}

Engine::Engine(LoadedModel& loaded, const EngineOptions& options, const JobSize& job)
    : loaded_(&loaded),
      longest_request_(job.longest_request),
      tile_tokens_(TileTokens(loaded.model(), job)),
      short_length_(loaded.model().spec.ropes.front().short_length),
      limits_(StepLimits(loaded, options, job)),
      draft_model_(options.speculates && options.draft_model != nullptr
                       ? MakeDraftModel(*options.draft_model, limits_.sequences, job.longest_request)
                       : nullptr),
      executor_(loaded, WithWholeSpans(limits_, loaded.model()), job.longest_request, tile_tokens_,
                CacheNeedsOf(WithWholeSpans(limits_, loaded.model()), options, job), options.general_attention,
                options.speculates && draft_model_ == nullptr),
      scheduler_(limits_, CacheGroups(loaded, cache(), LongestPiece(WithWholeSpans(limits_, loaded.model()))),
                 States(cache())) {
  if (!options.speculates) return;
  if (executor_.draft_head() != nullptr) {
    draft_model_ = std::make_unique<HeadDrafter>(executor_, loaded.model().spec.vocab);
  }
  const Speculator::Settings settings{.queues_work = executor_.queues_work(),
                                      .spare_rows = limits_.generated_rows - limits_.sequences,
                                      .fixed_drafts = options.fixed_drafts};
  speculator_ = std::make_unique<Speculator>(loaded.model(), settings, std::move(draft_model_));
}

SequenceId Engine::Submit(const Request& request, Listener listener) {
  if (request.continuation.empty()) {
    Generation generation = StartGeneration(request, loaded_->model(), cache().tokens, std::move(listener.on_text),
                                            std::move(listener.on_reasoning));
    generation.WatchLogprobs(std::move(listener.on_logprobs));
    return Submit(std::make_unique<Generating>(request, room(), std::move(generation)), request.tiles,
                  std::move(listener.on_done));
  }
  Scoring::Text text{.tokens = request.prompt, .first_scored = static_cast<int>(request.prompt.size())};
  text.tokens.insert(text.tokens.end(), request.continuation.begin(), request.continuation.end());
  text.prompt_length = static_cast<int>(text.tokens.size());
  return Submit(std::make_unique<Scoring>(std::move(text), loaded_->model().spec.vocab, std::max(request.logprobs, 1)),
                request.tiles, std::move(listener.on_done));
}

SequenceId Engine::Submit(std::unique_ptr<Responder> responder, PromptTiles tiles, DoneListener on_done) {
  Turn turn = responder->Start();
  const int length = static_cast<int>(turn.tokens.size());
  if (length > cache().tokens) {
    throw OutOfMemoryError(
        fmt::format("the prompt has {} tokens and the KV cache holds {}; raise --kv-tokens or free memory", length,
                    cache().tokens));
  }
  if (LargestTile(tiles) > tile_tokens_) throw OutOfMemoryError("the job started with no room for such an image");
  const SequenceId id = scheduler_.Add(std::move(turn.tokens), tiles.spans,
                                       CourseOf(length, turn.first_scored, turn.grows_to, turn.is_provisional));
  active_.emplace(id, Active{std::move(responder), std::move(on_done), std::move(tiles), turn.grows_to});
  return id;
}

Result Engine::Run(std::unique_ptr<Responder> responder, PromptTiles tiles) {
  Result result;
  Submit(std::move(responder), std::move(tiles), [&](Result done) { result = std::move(done); });
  while (!idle()) Step();
  return result;
}

void Engine::Feed(SequenceId id, const Turn& turn) {
  active_.at(id).grows_to = turn.grows_to;
  const int length = turn.kept + static_cast<int>(turn.tokens.size());
  scheduler_.Continue(id, turn.kept, turn.tokens,
                      CourseOf(length, turn.first_scored, turn.grows_to, turn.is_provisional));
}

void Engine::Cancel(SequenceId id) {
  if (speculator_ != nullptr) speculator_->Forget(id);
  scheduler_.Remove(id);
  active_.erase(id);
}

// LongRoPE rotates all tokens anew once a sequence outgrows the short length. So a course's variant is its RoPE table,
// and it ends where that does.
Course Engine::CourseOf(int length, int first_scored, int grows_to, bool is_provisional) const {
  return {.first_scored = first_scored,
          .grows_to = length <= short_length_ ? std::min(grows_to, short_length_ + 1) : grows_to,
          .variant = RopeOffset(length, short_length_),
          .is_provisional = is_provisional};
}

// The forward pass of this step is queued before the host waits for the last step's tokens, so the device never idles.
// Sampling is queued after, when those tokens can go into its penalties and masks. Only a step with drafts, or one from
// which a model will draft, ends before the next is planned.
bool Engine::Step() {
  const int64_t pool_requests = PoolRequests(loaded_->backend());
  ModelDrafter* drafter = nullptr;
  if (speculator_ != nullptr) {
    Speculate();
    drafter = speculator_->ModelDrafterFor(std::min(static_cast<int>(active_.size()), limits_.sequences));
  }
  StepPlan plan = scheduler_.Schedule();
  if (plan.empty()) return FinishStepInFlight();
  const Matrix logits =
      executor_.Forward(plan, [&](SequenceId id) { return &active_.at(id).tiles; }, drafter != nullptr);
  FinishStepInFlight();
  StartSampling(plan, logits);

  ++counters_.steps;
  const int64_t drafted_before = counters_.drafted_tokens;
  for (const StepPiece& piece : plan.pieces) {
    counters_.prompt_tokens += piece.role == Role::kPrompt ? piece.count : 0;
    counters_.drafted_tokens += piece.drafted;
  }
  if (plan.pieces.back().role == Role::kGenerated) {
    counters_.decode_step_allocations += PoolRequests(loaded_->backend()) - pool_requests;
  }
  const std::vector<StepPiece> pieces = drafter != nullptr ? plan.pieces : std::vector<StepPiece>();
  in_flight_ = std::move(plan);
  if (!executor_.queues_work() || drafter != nullptr || counters_.drafted_tokens > drafted_before) FinishStepInFlight();
  for (int row = 0; const StepPiece& piece : pieces) {
    const auto active = active_.find(piece.sequence);
    if (active != active_.end() && (piece.role == Role::kPrompt || active->second.responder->generation() != nullptr)) {
      drafter->See(piece, row, scheduler_.TokensOf(piece.sequence));
    }
    row += piece.count;
  }
  return true;
}

void Engine::Speculate() {
  std::vector<Draft> drafts;
  std::vector<DraftRoom> rooms = scheduler_.DraftRooms();
  if (std::ssize(rooms) > Speculator::kMostSequences) rooms.clear();
  for (const DraftRoom& room : rooms) {
    if (Generation* generation = active_.at(room.sequence).responder->generation()) {
      drafts.push_back({room.sequence, room.known, generation, room.in_flight, room.most, loaded_->model().spec.vocab});
    }
  }
  speculator_->Choose(drafts, /*has_all_tokens=*/in_flight_.empty());
  for (const Draft& draft : drafts) scheduler_.Draft(draft.sequence, std::span(draft.tokens).subspan(draft.in_flight));
}

void Engine::StartSampling(const StepPlan& plan, Matrix logits) {
  SampleBatch& batch = executor_.sampler().NewBatch();
  for (size_t end = 0; const StepPiece& piece : plan.pieces) {
    end += piece.count;
    if (piece.sampled == 0) continue;
    const auto active = active_.find(piece.sequence);
    if (active == active_.end()) {
      for (int row = 0; row < piece.sampled; ++row) batch.Add({});
      continue;
    }
    Responder& responder = *active->second.responder;
    const size_t vocab = logits.cols;
    if (responder.sees_logits()) {
      host_logits_.resize(piece.sampled * vocab);
      Download(loaded_->backend(), std::span(host_logits_),
               static_cast<const float*>(logits.data) + batch.rows.size() * vocab);
    }
    for (int row = 0; row < piece.sampled - piece.drafted; ++row) {
      if (responder.sees_logits()) responder.See(std::span(host_logits_).subspan(row * vocab, vocab));
      responder.Ask(batch);
    }
    if (piece.drafted > 0) AskAfterDrafts(active->second, std::span(plan.tokens).first(end).last(piece.drafted), batch);
  }
  executor_.sampler().Start(logits);
}

// The token that was in flight when they were made may have led to labels.
void Engine::AskAfterDrafts(Active& active, std::span<const int32_t> drafts, SampleBatch& batch) {
  Generation* generation = active.responder->generation();
  active.premise = generation != nullptr ? std::optional(generation->premise()) : std::nullopt;
  for (size_t count = 1; count <= drafts.size(); ++count) {
    generation != nullptr ? generation->Ask(batch, drafts.first(count)) : batch.Add({});
  }
}

bool Engine::FinishStepInFlight() {
  if (in_flight_.empty()) return false;
  const StepPlan plan = std::exchange(in_flight_, {});
  Sampler& sampler = executor_.sampler();
  sampler.Finish();
  if (speculator_ != nullptr) speculator_->Time(plan);
  scheduler_.Commit(plan, sampler.tokens());
  size_t row = 0;
  for (size_t tokens_end = 0; const StepPiece& piece : plan.pieces) {
    const int end = piece.first_position + piece.count;
    for (int position = end - piece.sampled; position < end - piece.drafted; ++position) {
      Follow(piece.sequence, position, sampler.row(row++));
    }
    tokens_end += piece.count;
    Verify(piece.sequence, end - piece.drafted, std::span(plan.tokens).first(tokens_end).last(piece.drafted), row);
    row += piece.drafted;
  }
  return true;
}

// A draft's row is the one that plain decoding would compute next exactly if the draft was sampled, and the row was
// asked for what the answer now wants.
void Engine::Verify(SequenceId id, int position, std::span<const int32_t> drafts, size_t row) {
  const Sampler& sampler = executor_.sampler();
  for (const int32_t draft : drafts) {
    const auto active = active_.find(id);
    if (active == active_.end() || sampler.tokens()[row - 1] != draft) return;
    const Generation* generation = active->second.responder->generation();
    if (generation == nullptr || generation->premise() != active->second.premise) return;
    ++counters_.accepted_tokens;
    scheduler_.Accept(id, sampler.tokens()[row]);
    Follow(id, position++, sampler.row(row++));
  }
}

void Engine::Follow(SequenceId id, int position, const Sampled& sampled) {
  const auto entry = active_.find(id);
  if (entry == active_.end()) return;
  Active& active = entry->second;
  const int generated_before = active.responder->generated_tokens();
  const Turn turn = active.responder->Take(sampled);
  counters_.generated_tokens += active.responder->generated_tokens() - generated_before;

  if (turn.kind == Turn::Kind::kEnd) {
    const Active ended = std::move(active);
    Cancel(id);
    ended.on_done(ended.responder->TakeResult());
  } else if (turn.kind == Turn::Kind::kFeed) {
    Feed(id, turn);
  } else if (active.grows_to > 0) {
    if (turn.kind == Turn::Kind::kPause) {
      active.grows_to = 0;
      scheduler_.Pause(id);
    }
    // The sampled token lies at position + 1.
    if (position + 1 == short_length_ && active.grows_to != position + 2) {
      scheduler_.Continue(id, position + 2, {}, CourseOf(position + 2, position + 1, active.grows_to));
    }
  }
}

int64_t Engine::free_pages() const {
  int64_t pages = 0;
  const size_t groups = cache().pages.size() + (cache().states > 0 ? 1 : 0);
  for (size_t group = 0; group < groups; ++group) pages += scheduler_.available(group);
  return pages;
}

EngineCounters Engine::counters() const {
  EngineCounters counters = counters_;
  counters.scheduler = scheduler_.counters();
  return counters;
}

}  // namespace rote
