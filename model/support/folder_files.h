#ifndef ROTE_MODEL_SUPPORT_FOLDER_FILES_H_
#define ROTE_MODEL_SUPPORT_FOLDER_FILES_H_

#include <array>

// The files that rote reads from the folder of a model or an adapter.
namespace rote {

inline constexpr const char* kConfigFile = "config.json";
inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";
inline constexpr const char* kAdapterFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr const char* kModeloptFile = "hf_quant_config.json";
inline constexpr const char* kToolTemplateFile = "additional_chat_templates/tool_use.jinja";

// All but the weights and their index. The order is part of a model's fingerprint.
inline constexpr std::array kSettingsFiles = {
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    kConfigFile,
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "preprocessor_config.json",
    "processor_config.json",
    kToolTemplateFile,
    kAdapterFile,
    kModeloptFile,
};

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_FOLDER_FILES_H_
