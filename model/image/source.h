#ifndef ROTE_MODEL_IMAGE_SOURCE_H_
#define ROTE_MODEL_IMAGE_SOURCE_H_

#include <filesystem>
#include <string>
#include <string_view>

namespace rote {

struct ImageFile {
  std::string name;  // For messages: short and on one line.
  std::string bytes;
};

// `source` is a base64 `data:` URL or the path of a regular file, which if relative starts from `base_folder`. Anything
// else, and over 256 MiB, throws InputError with the code "invalid_image": no URL is ever fetched. Thread-safe.
ImageFile ReadImageSource(std::string_view source, const std::filesystem::path& base_folder);

bool IsDataUrl(std::string_view source);

// A source that gives these bytes.
std::string DataUrl(std::string_view bytes);

}  // namespace rote

#endif  // ROTE_MODEL_IMAGE_SOURCE_H_
