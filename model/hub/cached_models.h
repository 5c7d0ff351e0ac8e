#ifndef ROTE_MODEL_HUB_CACHED_MODELS_H_
#define ROTE_MODEL_HUB_CACHED_MODELS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "model/hub/listing.h"

namespace rote {

// Each repository in the cache or, of one with GGUF files, each of those, by the name that runs it.
std::vector<ListedFile> ListCachedModels();

// Removes all revisions of a repository, or of one GGUF model in it. Returns the bytes that were freed.
uint64_t RemoveCachedModel(const std::string& name);

}  // namespace rote

#endif  // ROTE_MODEL_HUB_CACHED_MODELS_H_
