// write_tiles MODEL_FOLDER IMAGE: writes the image's tiles to stdout as bytes, [tiles, height, width, colours].

#include <cstdio>
#include <exception>

#include "kernels/error.h"
#include "model/vision/connector.h"
#include "model/vision/image/source.h"

int main(int argc, char** argv) try {
  const auto connector = argc == 3 ? rote::Connector::Load(argv[1]) : nullptr;
  if (connector == nullptr) throw rote::InputError("expected the folder of a model that takes images, and an image");
  const rote::ImageFile file = rote::ReadImageSource(argv[2], {});
  const rote::TiledImage image = connector->Tile(rote::DecodeImage(file.bytes, file.name));
  for (const rote::Image& tile : image.tiles) std::fwrite(tile.rgb.data(), 1, tile.rgb.size(), stdout);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "write_tiles: %s\n", error.what());
  return 1;
}
