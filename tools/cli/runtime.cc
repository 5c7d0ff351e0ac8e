#include "tools/cli/runtime.h"

#include <fmt/core.h>
#include <link.h>

#include <future>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "engine/request_json.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/progress.h"

namespace rote {
namespace {

std::unique_ptr<Backend> MakeBackend(const EngineFlags& flags, std::string& why_not_gpu) {
  if (flags.device.kind == DeviceChoice::Kind::kCuda) return MakeCudaBackend(flags.device.index);
  if (flags.device.kind == DeviceChoice::Kind::kAuto) {
    const CudaSurvey survey = SurveyCudaDevices();
    for (int index = 0; index < std::ssize(survey.devices); ++index) {
      if (survey.devices[index].problem.empty()) return MakeCudaBackend(index);
    }
    why_not_gpu = survey.devices.empty() ? survey.problem : survey.devices.front().problem;
  }
  return MakeCpuBackend(flags.threads);
}

std::string DeviceName(const DeviceInfo& device, const EngineFlags& flags) {
  std::string name = fmt::format("{} ({})", device.kind, device.name);
  if (flags.options.general_attention && device.kind != "cpu") name += ", general attention";
  if (flags.quantize) name += fmt::format(", --quantize {}", NameOf(*flags.quantize));
  return name;
}

// A dl_iterate_phdr callback, which stops at the first object: the executable.
int AppendBuildId(dl_phdr_info* object, size_t /*size*/, void* name) {
  for (const Elf64_Phdr& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
    const auto* notes = reinterpret_cast<const uint8_t*>(object->dlpi_addr + segment.p_vaddr);
    for (size_t at = 0; at < segment.p_memsz;) {
      const auto& note = *reinterpret_cast<const Elf64_Nhdr*>(notes + at);
      at += sizeof(note) + RoundUp<size_t>(note.n_namesz, 4);
      for (size_t i = 0; note.n_type == NT_GNU_BUILD_ID && i < note.n_descsz; ++i) {
        *static_cast<std::string*>(name) += fmt::format("{}{:02x}", i == 0 ? "+" : "", notes[at + i]);
      }
      at += RoundUp<size_t>(note.n_descsz, 4);
    }
  }
  return 1;
}

std::string DescribeSampling(Json defaults, const Model& model) {
  for (const char* key : {"system", "template_args", "stop", "logprobs", "images", "schema", "choices"}) {
    defaults.erase(key);
  }
  const SamplingSettings used =
      RequestResolver(model, /*context=*/2).Resolve({{"prompt_token_ids", {0}}}, defaults).sampling;
  std::string text = used.temperature == 0 ? "greedy"
                                           : fmt::format("temperature {}, top-k {}, top-p {}, min-p {}",
                                                         used.temperature, used.top_k, used.top_p, used.min_p);
  if (used.has_penalties()) {
    text += fmt::format(", repetition penalty {}, presence penalty {}, frequency penalty {}", used.repetition_penalty,
                        used.presence_penalty, used.frequency_penalty);
  }
  return fmt::format("{}, seed {}, at most {} tokens", text, DumpJson(defaults["seed"]),
                     DumpJson(defaults["max_tokens"]));
}

}  // namespace

ModelLocation FetchModel(const std::string& name, ModelFiles files) {
  std::optional<Progress> progress;
  return LocateModel(name, files, [&](std::string_view file, uint64_t done_bytes, uint64_t total_bytes) {
    if (done_bytes >= total_bytes) {
      progress.reset();
      Log(LogLevel::kInfo, fmt::format("downloaded {} ({})", file, FormatBytes(total_bytes)));
      return;
    }
    if (!progress) progress.emplace();
    progress->Update(static_cast<double>(done_bytes) / static_cast<double>(total_bytes),
                     fmt::format("downloading {}: {} of {}", file, FormatBytes(done_bytes), FormatBytes(total_bytes)));
  });
}

Runtime OpenRuntime(const EngineFlags& flags) {
  const ModelLocation location = FetchModel(flags.model, ModelFiles::kAll);
  std::optional<Quantisation> quantisation;
  if (flags.quantize) {
    quantisation = {*flags.quantize, flags.threads > 0
                                         ? flags.threads
                                         : static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U))};
  }
  // A CUDA context takes a few tenths of a second to start, and a large tokenizer about as long to read. The files get
  // the second thread, because CUDA's choice of device holds only for the thread that made it.
  std::future<Model> model = std::async(std::launch::async, OpenModel, location, quantisation);
  Runtime runtime;
  runtime.backend = MakeBackend(flags, runtime.why_not_gpu);
  runtime.device_name = DeviceName(runtime.backend->Info(), flags);
  runtime.model = model.get();

  const int own_context = runtime.model.spec.context;
  if (flags.context > own_context) {
    throw InputError(fmt::format("--context is {}; the model's own context holds {}", flags.context, own_context));
  }
  runtime.context = flags.context > 0 ? flags.context : own_context;
  return runtime;
}

std::string BuildName() {
  std::string name(kVersion);
  dl_iterate_phdr(AppendBuildId, &name);
  return name;
}

void AnnounceDevice(const Runtime& runtime) {
  if (!runtime.why_not_gpu.empty()) Log(LogLevel::kInfo, fmt::format("running on the CPU: {}", runtime.why_not_gpu));
  const DeviceInfo device = runtime.backend->Info();
  Log(LogLevel::kDebug, fmt::format("model {}, device {} ({}), context {}", runtime.model.location.path().string(),
                                    device.kind, device.name, runtime.context));
}

void AnnounceJob(const std::string& model_name, const Runtime& runtime, const Json& defaults) {
  AnnounceDevice(runtime);
  Log(LogLevel::kInfo,
      fmt::format("model {} on {}; {}", model_name, runtime.device_name, DescribeSampling(defaults, runtime.model)));
}

}  // namespace rote
