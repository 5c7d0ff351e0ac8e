#include "model/vision/connector.h"

#include "model/formats/file.h"
#include "model/vision/idefics3.h"

namespace rote {
namespace {

Config ReadImageProcessor(const std::filesystem::path& folder) {
  if (const std::filesystem::path path = folder / "processor_config.json"; FileExists(path)) {
    if (const Config processor(path); processor.Has("image_processor")) return processor.Object("image_processor");
  }
  return Config(folder / "preprocessor_config.json");
}

}  // namespace

std::unique_ptr<Connector> Connector::Load(const std::filesystem::path& folder) {
  if (!FileExists(folder / "config.json")) return nullptr;
  const Config config(folder / "config.json");
  const std::string model_type = config.String("model_type", "");
  if (model_type != "idefics3" && model_type != "smolvlm") return nullptr;
  std::unique_ptr<Connector> connector = MakeIdefics3Connector(config, ReadImageProcessor(folder));
  if (const std::filesystem::path path = folder / "processor_config.json"; FileExists(path)) {
    const int tokens = connector->spec().tokens_per_tile;
    if (const Config processor(path); processor.IsActive("image_seq_len", tokens)) {
      processor.Refuse("image_seq_len", "config.json makes " + std::to_string(tokens) + " tokens of a tile");
    }
  }
  return connector;
}

}  // namespace rote
