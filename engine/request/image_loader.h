#ifndef ROTE_ENGINE_REQUEST_IMAGE_LOADER_H_
#define ROTE_ENGINE_REQUEST_IMAGE_LOADER_H_

#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/request/request.h"
#include "engine/request/tile_cache.h"
#include "model/tokenizer/marked_text.h"
#include "model/vision/image/source.h"
#include "model/vision/image_support.h"

namespace rote {

// Whoever prepares many requests waits for some to finish once their tiles take this much memory.
inline constexpr size_t kMostWaitingPixelBytes = size_t{512} << 20;

// Takes one prompt's images from their files to their places among its tokens. Faults throw InputError.
class ImageLoader {
 public:
  // Loading stops once the images alone overfill `context`. `cache` may be null.
  explicit ImageLoader(const ImageSupport& support, int context = std::numeric_limits<int>::max(),
                       TileCache* cache = nullptr)
      : support_(&support), connector_(support.connector.get()), context_(context), cache_(cache) {}

  // Reads, decodes and tiles the prompt's next image. The arguments are those of ReadImageSource.
  void Add(std::string_view source, const ImageAccess& access);

  // Gives each image's text in place of its placeholder. What a user typed is no placeholder.
  [[nodiscard]] MarkedText Expand(MarkedText prompt) const;

  // The image tokens in `tokens` must be exactly those that the images need.
  [[nodiscard]] PromptTiles Place(std::span<const int32_t> tokens) const;

 private:
  const ImageSupport* support_;
  const Connector* connector_;
  int context_;
  TileCache* cache_;
  int64_t tokens_ = 0;
  std::vector<std::string> texts_;  // One for each image.
  PromptTiles tiles_;               // Not yet placed.
};

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_IMAGE_LOADER_H_
