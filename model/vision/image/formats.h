#ifndef ROTE_MODEL_VISION_IMAGE_FORMATS_H_
#define ROTE_MODEL_VISION_IMAGE_FORMATS_H_

#include <string>
#include <string_view>

#include "kernels/error.h"
#include "model/vision/image/image.h"

namespace rote {

// An image as its file stores it, perhaps on its side.
struct StoredImage {
  Image image;
  std::string exif;  // Empty if there is none.
};

// What comes before EXIF data in a JPEG file, and by mistake in some others.
inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

// Each throws InputError that gives only the reason, for the caller to name the file.
StoredImage DecodeJpeg(std::string_view bytes);
StoredImage DecodePng(std::string_view bytes);
StoredImage DecodeWebp(std::string_view bytes);

inline InputError InvalidImage(std::string_view name, std::string_view reason) {
  return InputError(std::string("cannot read image ").append(name).append(": ").append(reason), "invalid_image");
}

}  // namespace rote

#endif  // ROTE_MODEL_VISION_IMAGE_FORMATS_H_
