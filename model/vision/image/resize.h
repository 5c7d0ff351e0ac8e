#ifndef ROTE_MODEL_VISION_IMAGE_RESIZE_H_
#define ROTE_MODEL_VISION_IMAGE_RESIZE_H_

#include <cstdint>

#include "model/vision/image/image.h"

namespace rote {

enum class Resample : uint8_t { kBilinear, kBicubic, kLanczos };

// Gives the bytes of Pillow 13's Image.resize. All sizes must be positive. Thread-safe.
Image Resize(const Image& image, int width, int height, Resample filter);

}  // namespace rote

#endif  // ROTE_MODEL_VISION_IMAGE_RESIZE_H_
