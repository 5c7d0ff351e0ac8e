#ifndef ROTE_MODEL_VISION_IMAGE_SOURCE_H_
#define ROTE_MODEL_VISION_IMAGE_SOURCE_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rote {

struct ImageFile {
  std::string name;  // For messages: short and on one line.
  std::string bytes;
};

struct ImageAccess {
  std::filesystem::path folder;              // Where relative paths start.
  std::vector<std::filesystem::path> roots;  // Resolved. If there are any, a file must lie under one of them.
  bool reads_files = true;                   // A server does not, for its clients.

  // The file that a path leads to, whether or not it exists, if it may be read.
  [[nodiscard]] std::optional<std::filesystem::path> Find(std::string_view path) const;
};

// `source` is a base64 `data:` URL or the path of a regular file. Anything else, and over 256 MiB, throws InputError
// with the code "invalid_image": no URL is ever fetched. Thread-safe.
ImageFile ReadImageSource(std::string_view source, const ImageAccess& access);

bool IsDataUrl(std::string_view source);

// A source that gives these bytes.
std::string DataUrl(std::string_view bytes);

}  // namespace rote

#endif  // ROTE_MODEL_VISION_IMAGE_SOURCE_H_
