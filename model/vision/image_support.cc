#include "model/vision/image_support.h"

#include <fmt/core.h>

#include <vector>

#include "kernels/error.h"
#include "model/support/ascii.h"
#include "model/support/file.h"
#include "model/support/folder_files.h"
#include "model/vision/connectors.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> ListMmprojFiles(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator("." / folder, ignored)) {
    const std::string name = AsciiLowerCase(entry.path().filename().string());
    if (name.ends_with(".gguf") && name.find("mmproj") != std::string::npos) {
      files.push_back(folder / entry.path().filename());
    }
  }
  return files;
}

ImageSupport OpenMmproj(const fs::path& path, const ModelLocation& location, const ModelSpec& spec,
                        const Tokenizer* tokenizer) {
  const std::vector<int32_t> token =
      tokenizer == nullptr ? std::vector<int32_t>()
                           : tokenizer->Encode({.text = std::string(kQwenImageToken)}, /*add_special=*/false);
  if (token.size() != 1) {
    throw ModelError(fmt::format("{} has no token {} for images", location.gguf.string(), kQwenImageToken));
  }
  ImageSupport support{.mmproj = std::make_unique<GgufFile>(path)};
  support.connector = MakeQwenConnector(*support.mmproj, token[0]);
  const GgufFile model = GgufFile::OpenHeader(GgufParts(location.gguf).front());
  const double deep_layers = model.ValueOr("qwen3vl.n_deepstack_layers", 0.0);
  if (support.mmproj->ValueOr<double>("clip.vision.projection_dim", spec.hidden) != spec.hidden ||
      deep_layers != static_cast<double>(support.connector->spec().deep_layers.size())) {
    throw ModelError(
        fmt::format("{} is the image encoder of another model than {}", path.string(), location.gguf.string()));
  }
  static_cast<void>(support.Survey(spec, model));
  return support;
}

}  // namespace

ImageSupport ImageSupport::OfFolder(const fs::path& folder) {
  ImageSupport support{.connector = Connector::Load(folder)};
  if (support.connector != nullptr || !FileExists(folder / kConfigFile)) return support;
  const Config config(folder / kConfigFile);
  if (config.String("model_type", "").starts_with("gemma4")) {
    support.advice = "rote runs only the text of Gemma 4";
  } else if (config.Has("vision_config")) {
    support.advice = "its folder has no preprocessor_config.json";
  }
  return support;
}

ImageSupport ImageSupport::OfGguf(const ModelLocation& location, const ModelSpec& spec, const Tokenizer* tokenizer) {
  if (spec.ropes.front().axes.empty()) {
    if (location.mmproj.empty()) return {};
    throw ModelError(fmt::format("--mmproj is for Qwen3-VL and Qwen3.5, and this model is {}", spec.family));
  }
  if (!location.mmproj.empty()) return OpenMmproj(location.mmproj, location, spec, tokenizer);
  const std::vector<fs::path> files = ListMmprojFiles(location.gguf.parent_path());
  if (files.size() != 1) {
    return {.advice =
                fmt::format("{} mmproj files lie beside it, so name its image encoder with --mmproj", files.size())};
  }
  // Text does not depend on a file that nobody named.
  try {
    return OpenMmproj(files[0], location, spec, tokenizer);
  } catch (const ModelError& error) {
    return {.advice = error.what()};
  }
}

WeightSummary ImageSupport::Survey(const ModelSpec& spec, const Checkpoint& checkpoint) const {
  if (connector->spec().deep_layers.size() >= spec.layers.size()) {
    throw ModelError("the vision tower has features for more layers than follow the decoder's first");
  }
  WeightStore store(mmproj != nullptr ? *mmproj : checkpoint, nullptr, DType::kF32);
  connector->LoadWeights(spec.hidden, store);
  return store.summary();
}

}  // namespace rote
