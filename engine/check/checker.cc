#include "engine/check/checker.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/check/near_match.h"
#include "engine/request/resolver.h"

namespace rote {
namespace {

void Answer(std::span<CaseRun> runs, Engine engine, const std::function<void(size_t answered)>& on_progress) {
  size_t unanswered = 0;
  for (CaseRun& run : runs) {
    if (run.result.error) continue;
    const auto on_done = [&run, &unanswered](Result result) {
      run.result = std::move(result);
      --unanswered;
    };
    try {
      engine.Submit(run.request, {.on_done = on_done});
      ++unanswered;
    } catch (const OutOfMemoryError& error) {
      run.result.error = error;
    }
  }
  while (!engine.idle()) {
    engine.Step();
    on_progress(runs.size() - unanswered);
  }
}

// Whether a constrained answer has the same text in other tokens, as one whose labels were not chosen whole may have.
bool IsRespelt(std::span<const int32_t> recorded, const CaseRun& run, const Model& model) {
  const auto text_of = [&](std::span<const int32_t> tokens) {
    return Decode(*model.tokenizer, tokens, {.keep_special = true});
  };
  return run.request.constraint != nullptr && run.request.constraint->has_labels() &&
         text_of(recorded) == text_of(run.result.tokens);
}

void JudgeRecording(const Recording& recording, const CheckSettings& settings, const LoadedModel& loaded,
                    const std::function<Engine&()>& judge, CaseRun& run) {
  const std::optional<std::string> difference = CompareTokens(recording.tokens, run.result.tokens);
  if (!difference) return;
  const auto fail = [&](std::string_view reason) {
    const std::string& device = recording.platform.device;
    const std::string origin = device == settings.platform.device ? "" : fmt::format("; it was recorded on {}", device);
    run.verdict.faults.push_back(fmt::format("token_ids: {}; {}{}", *difference, reason, origin));
  };
  if (recording.platform == settings.platform) {
    fail("it was recorded with this build and device");
  } else if (run.request.sampling.temperature != 0) {
    fail("sampled tokens hold only for the build and device that recorded them");
  } else {
    try {
      // Sound weights pass the recorded tokens even if the engine is broken. The judge is fed every token, alone and
      // with no prefix cache, so it can judge today's tokens too.
      const Gap recorded = IsRespelt(recording.tokens, run, loaded.model())
                               ? Gap()
                               : WidestGap(run.request, recording.tokens, "the recorded answer", judge());
      const Gap todays = WidestGap(run.request, run.result.tokens, "today's answer", judge());
      const bool todays_is_wider = todays.nats > recorded.nats;
      const Gap gap = todays_is_wider ? todays : recorded;
      run.gap = gap.nats;
      const std::string widest = fmt::format("{} token {} is {:.4g} nats below the best",
                                             todays_is_wider ? "today's" : "recorded", gap.position, gap.nats);
      if (gap.nats <= settings.tolerance) {
        run.verdict.near_match = fmt::format("{}; {}", *difference, widest);
      } else {
        fail(fmt::format("{}, and the tolerance is {}", widest, settings.tolerance));
      }
    } catch (const InputError& error) {
      fail(error.what());
    }
  }
}

// Fills the first of `runs`, until their tiles take too much memory to add more. Returns how many.
size_t ResolveGroup(std::span<const Case> cases, const RequestFields& defaults, RequestResolver& resolver,
                    std::span<CaseRun> runs) {
  size_t count = 0;
  for (size_t pixel_bytes = 0; count < cases.size() && pixel_bytes < kMostWaitingPixelBytes; ++count) {
    CaseRun& run = runs[count];
    try {
      const Row& row = cases[count].row;
      if (row.error) throw InputError(*row.error);
      run.request = resolver.Resolve(row.fields, defaults);
      for (const auto& tile : run.request.tiles.pixels) pixel_bytes += tile->rgb.size();
    } catch (const InputError& error) {
      run.result.error = error;
    }
  }
  return count;
}

void RunGroup(std::span<const Case> cases, LoadedModel& loaded, const CheckSettings& settings,
              const std::function<void(size_t answered)>& on_progress, std::span<CaseRun> runs) {
  int longest = 0;
  int tile_tokens = 0;
  for (const CaseRun& run : runs) {
    longest = std::max(longest, LongestLength(run.request, settings.context));
    tile_tokens = std::max(tile_tokens, LargestTile(run.request.tiles));
  }
  const auto job_of = [&](int64_t requests) {
    return JobSize{.requests = requests, .longest_request = longest, .tile_tokens = tile_tokens};
  };
  loaded.backend().pool().Trim();
  if (longest > 0) Answer(runs, Engine(loaded, settings.engine, job_of(std::ssize(runs))), on_progress);

  std::optional<Engine> judge;
  const auto start_judge = [&]() -> Engine& {
    if (judge) return *judge;
    loaded.backend().pool().Trim();
    EngineOptions options = settings.engine;
    options.kv_tokens = longest;
    options.prefix_cache = options.speculates = false;
    return judge.emplace(loaded, options, job_of(1));
  };
  for (size_t i = 0; i < cases.size(); ++i) {
    CaseRun& run = runs[i];
    run.verdict = {.name = cases[i].row.id.Unquoted(), .answer = run.result.text.value_or("")};
    if (const std::optional<Error>& error = run.result.error) {
      run.verdict.faults.push_back(fmt::format("{}: {}", error->code(), error->what()));
      continue;
    }
    if (cases[i].recording) JudgeRecording(*cases[i].recording, settings, loaded, start_judge, run);
    for (const Expectation& find_fault : cases[i].expectations) {
      if (const std::optional<std::string> fault = find_fault(run.result)) run.verdict.faults.push_back(*fault);
    }
  }
}

}  // namespace

std::vector<CaseRun> RunCases(std::span<const Case> cases, const RequestFields& defaults, const Model& model,
                              Backend& backend, const CheckSettings& settings,
                              const std::function<void(size_t answered)>& on_progress) {
  std::vector<CaseRun> runs(cases.size());
  RequestResolver resolver(model, settings.context, settings.images);
  LoadedModel loaded(model, backend);
  for (size_t done = 0; done < cases.size();) {
    const size_t count = ResolveGroup(cases.subspan(done), defaults, resolver, std::span(runs).subspan(done));
    const std::span<CaseRun> group = std::span(runs).subspan(done, count);
    RunGroup(
        cases.subspan(done, count), loaded, settings, [&](size_t answered) { on_progress(done + answered); }, group);
    for (CaseRun& run : group) run.request.tiles = {};
    done += count;
  }
  return runs;
}

}  // namespace rote
