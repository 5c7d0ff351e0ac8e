#ifndef ROTE_MODEL_VISION_SIGLIP_H_
#define ROTE_MODEL_VISION_SIGLIP_H_

#include <string>
#include <vector>

#include "model/vision/connector.h"
#include "model/vision/tower_spec.h"

// The SigLIP tower, whose tiles all have one size.
namespace rote {

// `vision.tower` holds what absent keys mean. `processor` is the image processor's settings.
void ReadSiglipSpec(const Config& vision_config, const Config& processor, VisionSpec& vision);

// All but the projections. Its tensors' names start with one of `prefixes`.
TowerWeights LoadSiglipWeights(const TowerSpec& spec, const std::vector<std::string>& prefixes, WeightStore& store);

}  // namespace rote

#endif  // ROTE_MODEL_VISION_SIGLIP_H_
