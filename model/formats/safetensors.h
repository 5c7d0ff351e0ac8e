#ifndef ROTE_MODEL_FORMATS_SAFETENSORS_H_
#define ROTE_MODEL_FORMATS_SAFETENSORS_H_

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace rote {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

// Each shard's file name, which is a plain one, with the tensors that the index places there. Throws ModelError.
std::map<std::string, std::vector<std::string>> ReadShardIndex(const std::filesystem::path& path);

}  // namespace rote

#endif  // ROTE_MODEL_FORMATS_SAFETENSORS_H_
