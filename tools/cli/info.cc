#include <fmt/format.h>

#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "model/decoder.h"
#include "model/model.h"
#include "tools/cli/build_name.h"
#include "tools/cli/commands.h"
#include "tools/cli/fetch.h"
#include "tools/cli/shared_flags.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr const char* kInfoNotes = R"(
A model that is not on this machine is downloaded first.

Examples:
  rote info
  rote info -m HuggingFaceTB/SmolLM2-135M-Instruct)";

template <typename T>
void PrintFact(std::string_view name, const T& value) {
  WriteStdout(fmt::format("{}: {}\n", name, value));
}

void PrintDevices() {
  const DeviceInfo cpu = MakeCpuBackend(/*threads=*/1)->Info();
  PrintFact("cpu", fmt::format("{}, {}", cpu.name, FormatBytes(cpu.total_bytes)));
  const CudaSurvey survey = SurveyCudaDevices();
  if (survey.devices.empty()) PrintFact("cuda", fmt::format("none ({})", survey.problem));
  for (size_t index = 0; index < survey.devices.size(); ++index) {
    const CudaDevice& device = survey.devices[index];
    const std::string problem = device.problem.empty() ? "" : fmt::format(" (unusable: {})", device.problem);
    PrintFact(fmt::format("cuda:{}", index),
              fmt::format("{}, {}{}", device.name, FormatBytes(device.total_bytes), problem));
  }
}

std::string ListTypes(const WeightSummary& weights) {
  std::vector<std::string> types;
  types.reserve(weights.bytes_by_type.size());
  for (const auto& [dtype, bytes] : weights.bytes_by_type) {
    types.push_back(fmt::format("{} of {}", FormatBytes(bytes), NameOf(dtype)));
  }
  return fmt::format("{}", fmt::join(types, ", "));
}

std::string MemoryNeed(const Model& model, size_t weight_bytes, DType kv_type) {
  const size_t token_bytes = KvBytesPerToken(model.spec, kv_type);
  return fmt::format("{} for weights and {} a token for KV; {} with a full context", FormatBytes(weight_bytes),
                     FormatBytes(token_bytes),
                     FormatBytes(weight_bytes + KvBytesOfSequence(model.spec, kv_type, model.spec.context)));
}

std::string DescribeImages(const Connector* connector) {
  if (connector == nullptr) return "no";
  const VisionSpec& spec = connector->spec();
  if (spec.tile_side == 0) {
    return fmt::format("a token for each {0}x{0} pixels, up to {1}", spec.tower.square_pixels(), spec.most_tile_tokens);
  }
  return fmt::format("{0} tokens for each tile of {1}x{1} pixels", spec.most_tile_tokens, spec.tile_side);
}

void PrintModel(const Model& model) {
  const ModelSpec& spec = model.spec;
  PrintFact(model.location.gguf.empty() ? "folder" : "file", model.location.path().string());
  if (!model.location.revision.empty()) PrintFact("revision", model.location.revision);
  PrintFact("family", spec.family);
  PrintFact("parameters", model.weights.parameters);
  PrintFact("dtype", NameOf(model.weights.dtype));
  if (IsQuantised(model.weights.dtype)) PrintFact("tensors", ListTypes(model.weights));
  PrintFact("layers", spec.layers.size());
  PrintFact("hidden", spec.hidden);
  const LayerSpec& first = spec.layers.front();
  PrintFact("ffn", first.mlp.width);
  const LayerSpec& last = spec.layers.back();
  if (last.experts) {
    PrintFact("experts",
              fmt::format("{} of {}, each {} wide", last.experts->chosen, last.experts->count, last.experts->width));
  }
  if (spec.state_floats > 0) PrintFact("state", FormatBytes(sizeof(float) * spec.state_floats) + " a sequence");
  PrintFact("heads", first.attention.heads.heads);
  PrintFact("kv_heads", first.attention.heads.kv_heads);
  PrintFact("head_dim", first.attention.heads.head_dim);
  PrintFact("vocab", spec.vocab);
  PrintFact("context", spec.context);
  PrintFact("memory_on_cpu", MemoryNeed(model, model.weights.bytes_on_cpu, DType::kF32));
  PrintFact("memory_on_gpu", MemoryNeed(model, model.weights.bytes_on_gpu, model.weights.dtype));
  PrintFact("tokenizer", model.tokenizer == nullptr ? "no" : "yes");
  PrintFact("chat_template", model.chat_template == nullptr ? "no" : "yes");
  PrintFact("images", DescribeImages(model.images.connector.get()));
  PrintFact("end_tokens", fmt::format("[{}]", fmt::join(model.defaults.end_tokens, ",")));
}

int Info(const ModelChoice& model) {
  std::optional<Model> opened;
  if (!model.name.empty()) opened = OpenModel(FetchModel(model, ModelFiles::kAll));
  PrintFact("version", kVersion);
  PrintDevices();
  if (opened) PrintModel(*opened);
  return kExitDone;
}

}  // namespace

void AddInfo(Command program) {
  const auto model = std::make_shared<ModelChoice>(ModelChoice{.name = ""});
  Command command = program.AddCommand("info", "Describe this build, the devices and a model", kInfoNotes,
                                       [model] { return Info(*model); });
  AddModelFlag(command, *model);
}

}  // namespace rote
