#ifndef ROTE_MODEL_VISION_CONNECTORS_H_
#define ROTE_MODEL_VISION_CONNECTORS_H_

#include <memory>

#include "model/support/config.h"
#include "model/vision/connector.h"

namespace rote {

// Each is from config.json and the image processor's settings.
std::unique_ptr<Connector> MakeGemma3Connector(const Config& config, const Config& processor);
std::unique_ptr<Connector> MakeIdefics3Connector(const Config& config, const Config& processor);  // And SmolVLM.

}  // namespace rote

#endif  // ROTE_MODEL_VISION_CONNECTORS_H_
