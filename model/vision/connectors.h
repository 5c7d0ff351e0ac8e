#ifndef ROTE_MODEL_VISION_CONNECTORS_H_
#define ROTE_MODEL_VISION_CONNECTORS_H_

#include <memory>

#include "model/support/config.h"
#include "model/vision/connector.h"
#include "model/weights/gguf.h"

namespace rote {

// Each is from config.json and the image processor's settings.
std::unique_ptr<Connector> MakeGemma3Connector(const Config& config, const Config& processor);
std::unique_ptr<Connector> MakeIdefics3Connector(const Config& config, const Config& processor);  // And SmolVLM.
std::unique_ptr<Connector> MakeQwenConnector(const Config& config, const Config& processor);

// From an mmproj file, for a decoder whose vocabulary has this image token.
inline constexpr std::string_view kQwenImageToken = "<|image_pad|>";
std::unique_ptr<Connector> MakeQwenConnector(const GgufFile& file, int32_t image_token);

}  // namespace rote

#endif  // ROTE_MODEL_VISION_CONNECTORS_H_
