#ifndef ROTE_ENGINE_REQUEST_MESSAGE_IMAGES_H_
#define ROTE_ENGINE_REQUEST_MESSAGE_IMAGES_H_

#include <filesystem>

#include "engine/request/fields.h"
#include "engine/request/image_loader.h"

// Where a request names images: in `images`, and in parts of its messages.
namespace rote {

struct ImageOrigins {
  // `own` is a request without its defaults, and `access` is for the paths in it. Those of flags may be anywhere.
  ImageOrigins(const RequestFields& own, const ImageAccess& access)
      : parts(access), list(own.images ? access : ImageAccess()) {}

  ImageAccess parts;
  ImageAccess list;
};

bool HasImages(const RequestFields& fields);

void LoadListedImages(const RequestFields& fields, const ImageOrigins& origins, ImageLoader& images);

// Leaves every image part bare, as templates expect. `images` fills the bare parts, or else opens the first user
// message.
void LoadMessageImages(const RequestFields& fields, const ImageOrigins& origins, Json& messages, ImageLoader& images);

// Changes the paths to suit a file in the folder `to`.
void MoveImagePaths(RequestFields& fields, const ImageOrigins& origins, const std::filesystem::path& to);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_MESSAGE_IMAGES_H_
