#ifndef ROTE_MODEL_WEIGHTS_SAFETENSORS_H_
#define ROTE_MODEL_WEIGHTS_SAFETENSORS_H_

#include <array>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace rote {

inline constexpr std::string_view kWeightsFile = "model.safetensors";
inline constexpr std::string_view kShardIndexFile = "model.safetensors.index.json";

inline constexpr const char* kAdapterFile = "adapter_config.json";
inline constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

// All else that rote reads from a folder. The order is part of a model's fingerprint.
inline constexpr std::array kSettingsFiles = {
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",  //
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "preprocessor_config.json",
    "processor_config.json",
    kToolTemplateFile,
    kAdapterFile,
};

// Each shard's file name, which is a plain one, with the tensors that the index places there. Throws ModelError.
std::map<std::string, std::vector<std::string>> ReadShardIndex(const std::filesystem::path& path);

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_SAFETENSORS_H_
