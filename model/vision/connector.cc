#include "model/vision/connector.h"

#include <array>
#include <optional>

#include "model/support/file.h"
#include "model/support/folder_files.h"
#include "model/vision/connectors.h"

namespace rote {

Resample ReadFilter(const Config& processor, int fallback) {
  constexpr std::array kPillowFilters = {Resample::kLanczos, Resample::kBilinear, Resample::kBicubic};
  return kPillowFilters[processor.Int("resample", {1, 3}, fallback) - 1];
}

std::unique_ptr<Connector> Connector::Load(const std::filesystem::path& folder) {
  if (!FileExists(folder / kConfigFile)) return nullptr;
  const Config config(folder / kConfigFile);
  const std::string model_type = config.String("model_type", "");
  const bool is_gemma3 = model_type == "gemma3";
  const bool is_qwen = model_type == "qwen3_5" || model_type == "qwen3_5_moe" || model_type == "qwen3_vl";
  if (!is_gemma3 && !is_qwen && model_type != "idefics3" && model_type != "smolvlm") return nullptr;

  std::optional<Config> processor;
  if (const std::filesystem::path path = folder / "processor_config.json"; FileExists(path)) processor.emplace(path);
  const bool is_nested = processor && processor->Has("image_processor");
  const std::filesystem::path own_file = folder / "preprocessor_config.json";
  // Models tuned on text may have no settings.
  if ((is_gemma3 || is_qwen) && !is_nested && !FileExists(own_file)) return nullptr;
  const Config image_processor = is_nested ? processor->Object("image_processor") : Config(own_file);
  if (is_qwen) return MakeQwenConnector(config, image_processor);
  std::unique_ptr<Connector> connector =
      is_gemma3 ? MakeGemma3Connector(config, image_processor) : MakeIdefics3Connector(config, image_processor);

  const int tokens = connector->spec().most_tile_tokens;
  if (const char* key = is_gemma3 ? "image_seq_length" : "image_seq_len";
      processor && processor->IsActive(key, tokens)) {
    processor->Refuse(key, "config.json makes " + std::to_string(tokens) + " tokens of a tile");
  }
  return connector;
}

}  // namespace rote
