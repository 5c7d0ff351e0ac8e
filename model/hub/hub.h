#ifndef ROTE_MODEL_HUB_HUB_H_
#define ROTE_MODEL_HUB_HUB_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace rote {

struct ModelLocation {
  std::filesystem::path folder;
  std::string revision;                // The hub's commit; empty for a local model.
  std::filesystem::path gguf = {};     // The file that was named, if the model is GGUF.
  std::filesystem::path mmproj = {};   // Its image encoder, if that was named too.
  std::filesystem::path adapter = {};  // The folder of a LoRA adapter to merge.

  [[nodiscard]] const std::filesystem::path& path() const { return gguf.empty() ? folder : gguf; }
};

// Only the last moves a cached model on to the hub's newest commit.
enum class ModelFiles : uint8_t { kWithoutWeights, kAll, kNewest };

// Called often while a file downloads, last with done == total. It may throw to stop the download.
using DownloadProgress = std::function<void(std::string_view file, uint64_t done_bytes, uint64_t total_bytes)>;

// Sees a folder before its weights are downloaded, or the start of a GGUF file. It throws ModelError to refuse the
// model, and TruncatedFile to see more.
using ModelJudge = std::function<void(const ModelLocation& location)>;

// Turns a folder, a GGUF file or a HubName into local files, downloading what the Hugging Face cache lacks. A name
// whose first part exists locally is a path. A cached model needs no network. An adapter is found as a folder is.
ModelLocation LocateModel(const std::string& name, ModelFiles files, const DownloadProgress& progress,
                          const ModelJudge& judge);

// By its first bytes.
bool IsGgufFile(const std::filesystem::path& path);

}  // namespace rote

#endif  // ROTE_MODEL_HUB_HUB_H_
