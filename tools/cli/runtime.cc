#include "tools/cli/runtime.h"

#include <fmt/core.h>

#include <future>
#include <nlohmann/json.hpp>
#include <optional>
#include <thread>

#include "engine/draft_model.h"
#include "engine/request/prompt.h"
#include "engine/request/thinking_settings.h"
#include "engine/request/tool_settings.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "model/support/file.h"
#include "tools/cli/fetch.h"
#include "tools/cli/log.h"
#include "tools/cli/signals.h"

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

int ThreadCount(const EngineFlags& flags) {
  return flags.threads > 0 ? flags.threads : static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

void LoadDraft(const std::string& name, const EngineFlags& flags, Runtime& runtime) {
  Model model = OpenModel(FetchModel({name, ModelChoice::Source::kFlag}, ModelFiles::kAll));
  RefuseOtherVocabulary(runtime.model, model);
  ExplainBusErrors(model.checkpoint->Files());
  runtime.draft = std::make_unique<LoadedDraft>(std::move(model), MakeBackend(flags, runtime.why_not_gpu));
  runtime.options.draft_model = &runtime.draft->loaded;
}

}  // namespace

std::string Runtime::ModelName() const {
  const ModelLocation& location = model.location;
  if (!location.revision.empty()) return model_choice.name;
  return (location.gguf.empty() ? std::filesystem::weakly_canonical(location.folder) : location.gguf)
      .filename()
      .string();
}

Runtime OpenRuntime(const EngineFlags& flags) {
  if (flags.draft == "") throw InputError("--draft is empty; expected a folder, a .gguf file or org/name");
  if (flags.draft && !flags.options.speculates) throw InputError("--draft has no use with --speculate off");
  const ModelLocation location = FetchModel(flags.model, ModelFiles::kAll);
  std::optional<Quantisation> quantisation;
  if (flags.quantize) quantisation = {*flags.quantize, ThreadCount(flags)};
  // A CUDA context takes a few tenths of a second to start, and a large tokenizer about as long to read. The files get
  // the second thread, because CUDA's choice of device holds only for the thread that made it.
  std::future<Model> model = std::async(std::launch::async, OpenModel, location, quantisation);
  Runtime runtime{.model_choice = flags.model};
  runtime.backend = MakeBackend(flags, runtime.why_not_gpu);
  runtime.device_name = DeviceName(runtime.backend->Info(), flags);
  runtime.model = model.get();
  for (const Checkpoint* checkpoint : runtime.model.Checkpoints()) ExplainBusErrors(checkpoint->Files());

  const int own_context = runtime.model.spec.context;
  if (flags.context > own_context) {
    throw InputError(fmt::format("--context is {}; the model's own context holds {}", flags.context, own_context));
  }
  runtime.context = flags.context > 0 ? flags.context : own_context;
  runtime.options = flags.options;
  if (const std::string count = EnvironmentVariable("ROTE_DRAFTS"); !count.empty()) {
    runtime.options.fixed_drafts = ParseInteger(count, 1, Speculator::kMostDrafts, "ROTE_DRAFTS");
  }
  if (flags.draft) LoadDraft(*flags.draft, flags, runtime);
  return runtime;
}

void AnnounceRuntime(const Runtime& runtime) {
  AnnounceIfDefault(runtime.model_choice);
  if (!runtime.why_not_gpu.empty()) Log(LogLevel::kInfo, fmt::format("running on the CPU: {}", runtime.why_not_gpu));
  if (const GgufFile* mmproj = runtime.model.images.mmproj.get(); mmproj != nullptr && !runtime.model_choice.mmproj) {
    Log(LogLevel::kInfo, fmt::format("using the image encoder {}; --mmproj chooses another", mmproj->path().string()));
  }
  const DeviceInfo device = runtime.backend->Info();
  Log(LogLevel::kDebug, fmt::format("model {}, device {} ({}), context {}", runtime.model.location.path().string(),
                                    device.kind, device.name, runtime.context));
}

void AnnounceIfDefault(const ModelChoice& model) {
  if (model.source != ModelChoice::Source::kDefault || model.adapter) return;
  Log(LogLevel::kInfo, fmt::format("using the default model, {}; -m chooses another", model.name));
}

void AnnounceIfRaw(const Model& model, const RequestFields& defaults) {
  if (model.chat_template != nullptr || defaults.raw == true) return;
  Log(LogLevel::kInfo, kNoTemplateNote);
}

void CheckDefaults(const Model& model, const RequestFields& defaults) {
  CheckThinking(defaults, model);
  if (!defaults.think && !defaults.reasoning_effort && !defaults.offers_tools()) return;
  if (model.chat_template == nullptr) return RefuseTemplateSettings(defaults, "the model has none");
  TemplateArguments(defaults, *model.chat_template);
  if (defaults.offers_tools()) CheckTools(defaults, FindCallSyntax(*model.chat_template));
}

int FingerprintThreads(const EngineFlags& flags) {
  constexpr int kThreadsThatFillMemoryBus = 16;
  return std::min(ThreadCount(flags), kThreadsThatFillMemoryBus);
}

}  // namespace rote
