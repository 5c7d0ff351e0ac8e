#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "tools/bench/ceilings.h"
#include "tools/bench/rates.h"
#include "tools/cli/commands.h"
#include "tools/cli/runtime.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kBenchNotes =
    R"(Prints `name: value` lines: tokens per second for one prompt, one sequence and a batch, on random
token ids. On a GPU each has a ceiling: what its memory and arithmetic allow, as measured at the start.

Example:
  rote bench --depth 4096 --batch 1)";

struct BenchOptions {
  EngineFlags engine;
  int prompt = 0;  // 0: the device's default.
  int depth = 256;
  int batch = 0;  // 0: the device's default.
  int drafts = 0;
};

void PrintRate(std::string_view name, double value) { WriteStdout(fmt::format("{}: {:.1f}\n", name, value)); }

int Bench(const BenchOptions& options) {
  const Runtime runtime = OpenRuntime(options.engine);
  const Model& model = runtime.model;
  Backend& backend = *runtime.backend;
  const DeviceInfo device = backend.Info();
  const int prompt =
      options.prompt > 0 ? options.prompt : std::min(device.queues_work ? 2048 : 256, runtime.context - 1);
  const int batch = options.batch > 0 ? options.batch : options.drafts > 0 ? 1 : device.queues_work ? 256 : 16;
  if (batch * options.drafts > kSpareRows) {
    throw InputError(fmt::format("a step verifies at most {} drafts; lower --batch or --drafts", kSpareRows));
  }
  EngineOptions engine_options = options.engine.options;
  engine_options.prefix_cache = false;
  engine_options.max_batch = batch;
  engine_options.speculates = options.drafts > 0;
  engine_options.fixed_drafts = options.drafts;
  const int chunk = PrefillChunk(engine_options, backend);
  const int longest = std::max(prompt + 1, DecodeLength(batch, options.depth, chunk, options.drafts));
  if (longest > runtime.context) {
    throw InputError(
        fmt::format("the benchmark needs {} tokens of context and has {}; lower --prompt, --depth or --drafts", longest,
                    runtime.context));
  }
  AnnounceRuntime(runtime);

  WriteStdout(fmt::format("device: {}\ndevice_name: {}\n", device.kind, device.name));
  // On a CPU only rote's own matmuls could be timed, and those of some models are faster.
  std::optional<Ceilings> ceilings;
  if (device.kind != "cpu") {
    ceilings.emplace(backend, model);
    PrintRate("memory_gigabytes_per_second", ceilings->bytes_per_second() / 1e9);
    PrintRate("matmul_teraflops", ceilings->flops() / 1e12);
  }
  LoadedModel loaded(model, backend);
  Engine engine(loaded, engine_options, {.requests = batch, .longest_request = longest, .tile_tokens = 0});
  PrintRate("prefill_tokens_per_second", PrefillRate(engine, model.spec.vocab, prompt));
  if (ceilings) PrintRate("prefill_ceiling", ceilings->PrefillRate(prompt));
  PrintRate("decode_tokens_per_second", DecodeRate(engine, model.spec.vocab, 1, options.depth, chunk, options.drafts));
  if (ceilings) PrintRate("decode_ceiling", ceilings->DecodeRate(1, options.depth));
  if (batch > 1) {
    PrintRate("batch_tokens_per_second",
              DecodeRate(engine, model.spec.vocab, batch, options.depth, chunk, options.drafts));
    if (ceilings) PrintRate("batch_ceiling", ceilings->DecodeRate(batch, options.depth));
  }
  return kExitDone;
}

}  // namespace

void AddBench(Command program) {
  const auto options = std::make_shared<BenchOptions>();
  Command command = program.AddCommand("bench", "Measure a model's speed on this device", kBenchNotes,
                                       [options] { return Bench(*options); });
  AddCount(command, "--prompt", 1 << 24, "Tokens to prefill (default: 2048 on a GPU, 256 on the CPU)", options->prompt);
  AddCount(command, "--depth", 1 << 24, "Tokens of context while decoding (default: 256)", options->depth);
  AddCount(command, "--batch", 1 << 12, "Sequences in the batch (default: 256 on a GPU, 16 on the CPU)",
           options->batch);
  AddCount(command, "--drafts", Speculator::kMostDrafts,
           "Drafts that each decode step verifies; a step still counts as one token", options->drafts);
  AddEngineFlags(command, options->engine);
  for (const char* name : {"--max-batch", "--no-prefix-cache", "--speculate", "--draft", "--stats"}) {
    command.Remove(name);
  }
}

}  // namespace rote
