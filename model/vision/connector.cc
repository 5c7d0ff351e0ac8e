#include "model/vision/connector.h"

#include <array>

#include "model/formats/file.h"
#include "model/vision/gemma3.h"
#include "model/vision/idefics3.h"

namespace rote {
namespace {

bool HasImageProcessor(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "processor_config.json";
  return FileExists(folder / "preprocessor_config.json") || (FileExists(path) && Config(path).Has("image_processor"));
}

Config ReadImageProcessor(const std::filesystem::path& folder) {
  if (const std::filesystem::path path = folder / "processor_config.json"; FileExists(path)) {
    if (const Config processor(path); processor.Has("image_processor")) return processor.Object("image_processor");
  }
  return Config(folder / "preprocessor_config.json");
}

}  // namespace

Resample ReadFilter(const Config& processor, int fallback) {
  constexpr std::array kPillowFilters = {Resample::kLanczos, Resample::kBilinear, Resample::kBicubic};
  return kPillowFilters[processor.Int("resample", {1, 3}, fallback) - 1];
}

std::unique_ptr<Connector> Connector::Load(const std::filesystem::path& folder) {
  if (!FileExists(folder / "config.json")) return nullptr;
  const Config config(folder / "config.json");
  const std::string model_type = config.String("model_type", "");
  const std::filesystem::path processor_path = folder / "processor_config.json";
  std::unique_ptr<Connector> connector;
  if (model_type == "idefics3" || model_type == "smolvlm") {
    connector = MakeIdefics3Connector(config, ReadImageProcessor(folder));
  } else if (model_type == "gemma3" && HasImageProcessor(folder)) {  // Models tuned on text may come without one.
    connector = MakeGemma3Connector(config, ReadImageProcessor(folder));
  }
  if (connector == nullptr || !FileExists(processor_path)) return connector;

  const Config processor(processor_path);
  const int tokens = connector->spec().tokens_per_tile;
  if (const char* key = model_type == "gemma3" ? "image_seq_length" : "image_seq_len";
      processor.IsActive(key, tokens)) {
    processor.Refuse(key, "config.json makes " + std::to_string(tokens) + " tokens of a tile");
  }
  return connector;
}

}  // namespace rote
