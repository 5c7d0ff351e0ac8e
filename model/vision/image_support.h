#ifndef ROTE_MODEL_VISION_IMAGE_SUPPORT_H_
#define ROTE_MODEL_VISION_IMAGE_SUPPORT_H_

#include <filesystem>
#include <memory>
#include <string>

#include "model/hub/hub.h"
#include "model/tokenizer/tokenizer.h"
#include "model/vision/connector.h"
#include "model/weights/gguf.h"

namespace rote {

// Whether a model takes images, and how.
struct ImageSupport {
  static ImageSupport OfFolder(const std::filesystem::path& folder);
  // Takes the location's mmproj file or, failing that, a lone one beside the model that fits it. `tokenizer` may be
  // null.
  static ImageSupport OfGguf(const ModelLocation& location, const ModelSpec& spec, const Tokenizer* tokenizer);

  // Checks the tower's tensors without loading any.
  [[nodiscard]] WeightSummary Survey(const ModelSpec& spec, const Checkpoint& checkpoint) const;

  std::unique_ptr<Connector> connector;  // Null if it takes none.
  std::unique_ptr<GgufFile> mmproj;      // Null if the tower is in the model's own files.
  std::string advice = "choose one that does, such as HuggingFaceTB/SmolVLM-256M-Instruct";  // If it takes none.
};

}  // namespace rote

#endif  // ROTE_MODEL_VISION_IMAGE_SUPPORT_H_
