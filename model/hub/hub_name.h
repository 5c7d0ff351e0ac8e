#ifndef ROTE_MODEL_HUB_HUB_NAME_H_
#define ROTE_MODEL_HUB_HUB_NAME_H_

#include <filesystem>
#include <optional>
#include <string>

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

}  // namespace rote

#endif  // ROTE_MODEL_HUB_HUB_NAME_H_
