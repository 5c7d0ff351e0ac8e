#include <fmt/core.h>

#include <algorithm>

#include "tools/bench/ceilings.h"
#include "tools/bench/rates.h"
#include "tools/cli/commands.h"
#include "tools/cli/runtime.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

void PrintRate(std::string_view name, double rate, double ceiling) {
  WriteStdout(fmt::format("{0}_tokens_per_second: {1:.1f}\n{0}_ceiling: {2:.1f}\n", name, rate, ceiling));
}

}  // namespace

int Bench(const BenchOptions& options) {
  const Runtime runtime = OpenRuntime(options.engine);
  const Model& model = runtime.model;
  Backend& backend = *runtime.backend;
  const DeviceInfo device = backend.Info();
  const int prompt =
      options.prompt > 0 ? options.prompt : std::min(device.queues_work ? 2048 : 256, runtime.context - 1);
  const int batch = options.batch > 0 ? options.batch : device.queues_work ? 256 : 16;
  EngineOptions engine_options = options.engine.options;
  engine_options.prefix_cache = false;
  engine_options.max_batch = batch;
  const int chunk = PrefillChunk(engine_options, backend);
  const int longest = std::max(prompt + 1, DecodeLength(batch, options.depth, chunk));
  if (longest > runtime.context) {
    throw InputError(fmt::format("the benchmark needs {} tokens of context and has {}; lower --prompt or --depth",
                                 longest, runtime.context));
  }
  AnnounceRuntime(runtime);

  const Ceilings ceilings = MeasureCeilings(backend, model);
  WriteStdout(
      fmt::format("device: {}\ndevice_name: {}\nmemory_gigabytes_per_second: {:.1f}\nmatmul_teraflops: {:.3f}\n",
                  device.kind, device.name, ceilings.bytes_per_second / 1e9, ceilings.flops / 1e12));
  Engine engine(model, backend, engine_options, {.requests = batch, .longest_request = longest});
  PrintRate("prefill", PrefillRate(engine, model.spec.vocab, prompt), ceilings.PrefillRate(prompt));
  PrintRate("decode", DecodeRate(engine, model.spec.vocab, 1, options.depth, chunk),
            ceilings.DecodeRate(1, options.depth));
  if (batch > 1) {
    PrintRate("batch", DecodeRate(engine, model.spec.vocab, batch, options.depth, chunk),
              ceilings.DecodeRate(batch, options.depth));
  }
  return kExitDone;
}

}  // namespace rote
