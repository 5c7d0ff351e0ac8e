#include "tools/cli/fetch.h"

#include <fmt/core.h>

#include <optional>

#include "model/model.h"
#include "tools/cli/log.h"
#include "tools/cli/progress.h"

namespace rote {

ModelLocation FetchModel(const ModelChoice& model, ModelFiles files) {
  std::optional<Progress> progress;
  const auto show = [&](std::string_view file, uint64_t done_bytes, uint64_t total_bytes) {
    if (done_bytes >= total_bytes) {
      progress.reset();
      Log(LogLevel::kInfo, fmt::format("downloaded {} ({})", file, FormatBytes(total_bytes)));
      return;
    }
    if (!progress) progress.emplace();
    progress->Update(static_cast<double>(done_bytes) / static_cast<double>(total_bytes),
                     fmt::format("downloading {}: {} of {}", file, FormatBytes(done_bytes), FormatBytes(total_bytes)));
  };
  if (model.mmproj && !model.mmproj->ends_with(".gguf")) {
    throw InputError(fmt::format("--mmproj is \"{}\"; expected a .gguf file, or org/name:file.gguf", *model.mmproj));
  }
  ModelLocation location = LocateModel(model.name, files, show, RefuseUnlessSupported);
  if (model.mmproj) location.mmproj = LocateModel(*model.mmproj, files, show, [](const ModelLocation&) {}).path();
  return location;
}

}  // namespace rote
