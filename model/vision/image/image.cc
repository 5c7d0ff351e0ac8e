#include "model/vision/image/image.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/error.h"
#include "model/vision/image/formats.h"

namespace rote {
namespace {

using std::string_view_literals::operator""sv;

struct Signature {
  std::string_view format;
  size_t offset;
  std::string_view bytes;
  StoredImage (*decode)(std::string_view) = nullptr;  // Null for a format that is known only to be refused by name.
};

constexpr auto kSignatures = std::to_array<Signature>({
    {"JPEG", 0, "\xff\xd8\xff", DecodeJpeg},
    {"PNG", 0, "\x89PNG", DecodePng},
    {"WebP", 8, "WEBP", DecodeWebp},
    {"GIF", 0, "GIF8"},
    {"AVIF", 4, "ftypavi"},
    {"HEIC", 4, "ftyphe"},
    {"HEIC or AVIF", 4, "ftypmif1"},
    {"TIFF", 0, "II*\0"sv},
    {"TIFF", 0, "MM\0*"sv},
    {"BMP", 0, "BM"},
    {"PDF", 0, "%PDF"},
});

StoredImage DecodeByContent(std::string_view bytes) {
  if (bytes.empty()) throw InputError("it is empty");
  const auto unsupported = [](std::string_view format) {
    return InputError(fmt::format("its format is {}; convert it to JPEG, PNG or WebP", format));
  };
  for (const Signature& signature : kSignatures) {
    if (bytes.size() < signature.offset || !bytes.substr(signature.offset).starts_with(signature.bytes)) continue;
    if (signature.decode == nullptr) throw unsupported(signature.format);
    return signature.decode(bytes);
  }
  if (bytes.substr(0, 1024).find("<svg") != std::string_view::npos) throw unsupported("SVG");
  throw InputError("it is not a JPEG, PNG or WebP file");
}

// EXIF is a TIFF file: a byte order, 42, and the offset of a counted list of 12-byte entries (tag, type, count, value).
// Like image viewers, this takes an image whose EXIF data is damaged to be upright.
uint32_t ExifOrientation(std::string_view exif) {
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr uint32_t kLongType = 4;
  if (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  const bool is_big_endian = exif.starts_with("MM");
  const auto number = [&](size_t offset, size_t size) {
    uint32_t value = 0;
    if (offset + size > exif.size()) return value;
    for (size_t i = 0; i < size; ++i) {
      value = value << 8 | static_cast<uint8_t>(exif[offset + (is_big_endian ? i : size - 1 - i)]);
    }
    return value;
  };
  if (number(2, 2) != 42) return 1;
  const size_t list = number(4, 4);
  for (size_t i = 0; i < number(list, 2); ++i) {
    const size_t entry = list + 2 + i * 12;
    if (number(entry, 2) == kOrientationTag) return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return 1;
}

Image Upright(Image stored, uint32_t orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  // The stored image is mirrored along either axis or both, and then perhaps transposed.
  const bool mirror_x = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirror_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transpose = orientation >= 5;
  Image upright = {stored.width, stored.height, std::vector<uint8_t>(stored.rgb.size())};
  if (transpose) std::swap(upright.width, upright.height);
  for (size_t y = 0; std::cmp_less(y, stored.height); ++y) {
    for (size_t x = 0; std::cmp_less(x, stored.width); ++x) {
      size_t column = mirror_x ? stored.width - 1 - x : x;
      size_t row = mirror_y ? stored.height - 1 - y : y;
      if (transpose) std::swap(column, row);
      std::copy_n(&stored.rgb[(y * stored.width + x) * 3], 3, &upright.rgb[(row * upright.width + column) * 3]);
    }
  }
  return upright;
}

}  // namespace

Image DecodeImage(std::string_view bytes, std::string_view name) {
  try {
    StoredImage stored = DecodeByContent(bytes);
    return Upright(std::move(stored.image), ExifOrientation(stored.exif));
  } catch (const InputError& reason) {
    throw InvalidImage(name, reason.what());
  }
}

}  // namespace rote
