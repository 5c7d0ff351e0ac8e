#ifndef ROTE_MODEL_FAMILIES_FAMILIES_H_
#define ROTE_MODEL_FAMILIES_FAMILIES_H_

#include <filesystem>

#include "model/spec.h"
#include "model/support/config.h"

namespace rote {

// Throws ModelError that names an unknown architecture, or a key whose value rote cannot honour.
ModelSpec SpecFromConfig(const Config& config);
// The same for a folder's config.json.
ModelSpec ReadModelSpec(const std::filesystem::path& folder);

}  // namespace rote

#endif  // ROTE_MODEL_FAMILIES_FAMILIES_H_
