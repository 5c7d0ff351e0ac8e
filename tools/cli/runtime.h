#ifndef ROTE_TOOLS_CLI_RUNTIME_H_
#define ROTE_TOOLS_CLI_RUNTIME_H_

#include <memory>
#include <string>
#include <utility>

#include "kernels/backend.h"
#include "model/fingerprint.h"
#include "model/model.h"
#include "tools/cli/flags.h"

namespace rote {

inline constexpr const char* kNoTemplateNote = "the model has no chat template, so a prompt is continued as raw text";

struct LoadedDraft {
  LoadedDraft(Model opened, std::unique_ptr<Backend> own) : model(std::move(opened)), backend(std::move(own)) {}

  Model model;
  std::unique_ptr<Backend> backend;
  LoadedModel loaded{model, *backend};
};

// An opened model and the device that it will run on. Only a draft model's weights are loaded yet.
struct Runtime {
  ModelChoice model_choice;
  Model model;
  std::unique_ptr<Backend> backend;
  std::string device_name;  // With the flags that change how it rounds.
  int context = 0;
  std::string why_not_gpu;  // Set if `--device auto` took the CPU.
  std::unique_ptr<LoadedDraft> draft;
  EngineOptions options;

  // For answers in OpenAI's format. A folder or a file goes by its own name, so that they do not depend on where it is.
  [[nodiscard]] std::string ModelName() const;
};

Runtime OpenRuntime(const EngineFlags& flags);

// Call it once the work is known to be possible, so that a failure stays the only line on stderr.
void AnnounceRuntime(const Runtime& runtime);
void AnnounceIfDefault(const ModelChoice& model);
void AnnounceIfRaw(const Model& model, const RequestFields& defaults);

// Refuses flags about thinking and tools that the model cannot honour, before every request would fail for them.
void CheckDefaults(const Model& model, const RequestFields& defaults);

int FingerprintThreads(const EngineFlags& flags);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_RUNTIME_H_
