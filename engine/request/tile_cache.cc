#include "engine/request/tile_cache.h"

#include <algorithm>

namespace rote {

std::shared_ptr<const TiledImage> TileCache::Get(const ImageDigest& digest, const std::function<TiledImage()>& make) {
  const std::shared_ptr<Entry> entry = Touch(digest);
  const std::scoped_lock making(entry->making);
  if (entry->image != nullptr) return entry->image;
  entry->image = std::make_shared<const TiledImage>(make());
  const std::scoped_lock lock(mutex_);
  for (const Image& tile : entry->image->tiles) entry->bytes += tile.rgb.size();
  Trim();
  return entry->image;
}

std::shared_ptr<TileCache::Entry> TileCache::Touch(const ImageDigest& digest) {
  const std::scoped_lock lock(mutex_);
  const auto known = std::ranges::find(entries_, digest, &Entry::digest);
  if (known != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, known);
    return entries_.front();
  }
  Trim();
  entries_.emplace_front(std::make_shared<Entry>())->digest = digest;
  return entries_.front();
}

void TileCache::Trim() {
  constexpr size_t kMostBytes = size_t{128} << 20;
  constexpr size_t kLeastEntryBytes = kMostBytes / 256;  // So that the list stays short.
  size_t bytes = 0;
  std::erase_if(entries_,
                [&](const auto& entry) { return (bytes += std::max(entry->bytes, kLeastEntryBytes)) > kMostBytes; });
}

}  // namespace rote
