#ifndef ROTE_MODEL_VISION_GEMMA3_H_
#define ROTE_MODEL_VISION_GEMMA3_H_

#include <memory>

#include "model/families/config.h"
#include "model/vision/connector.h"

namespace rote {

// From config.json and the image processor's settings.
std::unique_ptr<Connector> MakeGemma3Connector(const Config& config, const Config& processor);

}  // namespace rote

#endif  // ROTE_MODEL_VISION_GEMMA3_H_
