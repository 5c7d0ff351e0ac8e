#ifndef ROTE_MODEL_WEIGHTS_ADAPTER_H_
#define ROTE_MODEL_WEIGHTS_ADAPTER_H_

#include <filesystem>
#include <memory>
#include <string>

#include "model/support/folder_files.h"
#include "model/weights/safetensors.h"

// LoRA adapters, as PEFT saves them. Faults throw ModelError.
namespace rote {

// Refuses any other kind, and the options that a merge would get wrong.
void CheckAdapterConfig(const std::filesystem::path& folder);

// The names of a model's two tables, if it stores only one of them for both.
struct TiedTables {
  std::string embedding;
  std::string head;
};

// The base with the adapter merged in, in float32, as each tensor is read. Its files are the base's alone. `adapter`
// must outlive it.
std::unique_ptr<Checkpoint> MergeAdapter(std::unique_ptr<Checkpoint> base, const Safetensors& adapter,
                                         const std::filesystem::path& folder, const TiedTables& tied);

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_ADAPTER_H_
