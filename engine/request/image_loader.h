#ifndef ROTE_ENGINE_REQUEST_IMAGE_LOADER_H_
#define ROTE_ENGINE_REQUEST_IMAGE_LOADER_H_

#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request/request.h"
#include "model/tokenizer/marked_text.h"
#include "model/vision/connector.h"
#include "model/vision/image/source.h"

namespace rote {

// Whoever prepares many requests waits for some to finish once their tiles take this much memory.
inline constexpr size_t kMostWaitingPixelBytes = size_t{512} << 20;

// Takes one prompt's images from their files to their places among its tokens. Faults throw InputError.
class ImageLoader {
 public:
  // `connector` is null for a model that takes no images. Loading stops once the images alone overfill `context`.
  explicit ImageLoader(const Connector* connector, int context = std::numeric_limits<int>::max())
      : connector_(connector), context_(context) {}

  // Reads, decodes and tiles the prompt's next image. The arguments are those of ReadImageSource.
  void Add(std::string_view source, const ImageAccess& access);

  // Gives each image's text in place of its placeholder. What a user typed is no placeholder.
  [[nodiscard]] MarkedText Expand(MarkedText prompt) const;

  // The image tokens in `tokens` must be exactly those that the images need.
  [[nodiscard]] PromptTiles Place(std::span<const int32_t> tokens) const;

 private:
  const Connector* connector_;
  int context_;
  std::vector<std::string> texts_;  // One for each image.
  PromptTiles tiles_;               // Not yet placed.
};

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_IMAGE_LOADER_H_
