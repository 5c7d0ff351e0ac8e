#ifndef ROTE_MODEL_HUB_LISTING_H_
#define ROTE_MODEL_HUB_LISTING_H_

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

// Lists of files, from a folder, the cache or the hub, and the GGUF models in them.
namespace rote {

struct ListedFile {
  std::string name;
  uint64_t size = 0;
};

// The files below a folder.
std::vector<ListedFile> ListFolder(const std::filesystem::path& folder, bool recursive);

// The GGUF models among the files, without image encoders: each one's first part, with the size of all. Unless `tag` is
// empty, only those that it names.
std::vector<ListedFile> GgufModelsIn(std::span<const ListedFile> files, const std::string& tag = "");

// Whether there is a GGUF model, and no safetensors.
bool HasOnlyGguf(std::span<const ListedFile> files);

// The one GGUF model that `tag` names. Throws ModelError that lists what there is, each after `prefix`.
std::string ChooseGguf(std::span<const ListedFile> files, const std::string& tag, const std::string& prefix);

}  // namespace rote

#endif  // ROTE_MODEL_HUB_LISTING_H_
