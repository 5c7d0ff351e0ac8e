#ifndef ROTE_MODEL_HUB_HUB_NAME_H_
#define ROTE_MODEL_HUB_HUB_NAME_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rote {

// org/name[@revision][:file.gguf or :TAG], perhaps after hf.co/, or the URL of a page of that repository.
struct HubName {
  static std::optional<HubName> Parse(std::string name);

  std::string repository;
  std::string revision = "main";
  std::string gguf = {};
  std::string tag = {};  // As Q4_K_M, with which a GGUF file's name ends.
};

// A revision or a file, which may have slashes, as in refs/pr/1.
bool IsPlainPath(const std::filesystem::path& path);

struct ListedFile {
  std::string name;
  uint64_t size = 0;
};

// The files below a folder.
std::vector<ListedFile> ListFolder(const std::filesystem::path& folder, bool recursive);

// The GGUF models among the files, without image encoders: each one's first part, with the size of all. Unless `tag` is
// empty, only those that it names.
std::vector<ListedFile> GgufModelsIn(std::span<const ListedFile> files, const std::string& tag = "");

// The one such model. Throws ModelError that lists what there is, each after `prefix`.
std::string ChooseGguf(std::span<const ListedFile> files, const std::string& tag, const std::string& prefix);

}  // namespace rote

#endif  // ROTE_MODEL_HUB_HUB_NAME_H_
