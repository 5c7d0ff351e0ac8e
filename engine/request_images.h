#ifndef ROTE_ENGINE_REQUEST_IMAGES_H_
#define ROTE_ENGINE_REQUEST_IMAGES_H_

#include <filesystem>

#include "engine/prompt_images.h"
#include "model/formats/json.h"

// Where a request object names images: in `images`, and in parts of its messages.
namespace rote {

// Where relative image paths start.
struct ImageFolders {
  std::filesystem::path parts;
  std::filesystem::path list;  // Of `images`, which may come from flags.
};

ImageFolders FoldersOf(const Json& request, const std::filesystem::path& folder);

void LoadListedImages(const Json& fields, const ImageFolders& folders, ImageLoader& images);

// Leaves every image part bare, as templates expect. `images` fills the bare parts, or else opens the first user
// message.
void LoadMessageImages(const Json& fields, const ImageFolders& folders, Json& messages, ImageLoader& images);

// Changes the paths to suit a file in the folder `to`.
void MoveImagePaths(Json& fields, const ImageFolders& folders, const std::filesystem::path& to);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_IMAGES_H_
