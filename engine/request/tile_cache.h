#ifndef ROTE_ENGINE_REQUEST_TILE_CACHE_H_
#define ROTE_ENGINE_REQUEST_TILE_CACHE_H_

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "engine/schedule/image_span.h"
#include "model/vision/connector.h"

namespace rote {

// Keeps the tiles of the last pictures, so that rows which share one decode and resize it once. Thread-safe.
class TileCache {
 public:
  // Calls `make` unless it has the tiles of the file with this digest, or another thread is making them.
  std::shared_ptr<const TiledImage> Get(const ImageDigest& digest, const std::function<TiledImage()>& make);

 private:
  struct Entry {
    ImageDigest digest{};
    std::mutex making;
    std::shared_ptr<const TiledImage> image;  // Under `making`.
    size_t bytes = 0;                         // Under the cache's mutex.
  };

  std::shared_ptr<Entry> Touch(const ImageDigest& digest);
  void Trim();

  std::mutex mutex_;
  std::list<std::shared_ptr<Entry>> entries_;  // The last used first.
};

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_TILE_CACHE_H_
