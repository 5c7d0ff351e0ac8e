#ifndef ROTE_MODEL_VISION_IMAGE_IMAGE_H_
#define ROTE_MODEL_VISION_IMAGE_IMAGE_H_

#include <cstdint>
#include <string_view>
#include <vector>

namespace rote {

struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> rgb;  // [height, width, 3]
};

// Decodes a JPEG, PNG or WebP file (of an animation, the first frame), turned upright by its EXIF orientation and with
// white behind whatever is transparent. Colour profiles are not applied, as in Pillow. Other formats, damaged files and
// images over 100 megapixels throw InputError with the code "invalid_image" and `name` in its message. Thread-safe.
Image DecodeImage(std::string_view bytes, std::string_view name);

}  // namespace rote

#endif  // ROTE_MODEL_VISION_IMAGE_IMAGE_H_
