#include "tools/cli/fetch.h"

#include <fmt/core.h>

#include <optional>

#include "model/model.h"
#include "model/support/config.h"
#include "model/weights/adapter.h"
#include "tools/cli/log.h"
#include "tools/cli/progress.h"

namespace rote {
namespace {

bool IsAdapter(const ModelLocation& location) {
  return location.gguf.empty() && FileExists(location.folder / kAdapterFile);
}

std::string BaseOf(const std::filesystem::path& adapter) {
  const Config config(adapter / kAdapterFile);
  const std::string name = config.String("base_model_name_or_path", "");
  if (name.empty() || (name.starts_with('/') && !FileExists(name))) {
    config.Refuse("base_model_name_or_path", "name the model with -m, and the adapter with --adapter");
  }
  Log(LogLevel::kInfo, fmt::format("the adapter's model is {}", name));
  return config.Has("revision") && !FileExists(name) ? name + "@" + config.String("revision") : name;
}

}  // namespace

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
  if (model.mmproj && !model.mmproj->ends_with(".gguf") && !IsGgufFile(*model.mmproj)) {
    throw InputError(fmt::format("--mmproj is \"{}\"; expected a .gguf file, or org/name:file.gguf", *model.mmproj));
  }
  const auto locate = [&](const std::string& name) { return LocateModel(name, files, show, RefuseUnlessSupported); };
  // With no model named, an adapter brings its own.
  const bool follows_adapter = model.adapter && model.source == ModelChoice::Source::kDefault;
  ModelLocation location = locate(follows_adapter ? *model.adapter : model.name);
  std::filesystem::path adapter = IsAdapter(location) ? location.folder : "";
  if (model.adapter) {
    const ModelLocation named = follows_adapter ? location : locate(*model.adapter);
    if (!IsAdapter(named)) {
      throw ModelError(fmt::format("--adapter is \"{}\", which has no {}", *model.adapter, kAdapterFile));
    }
    if (!follows_adapter && !adapter.empty()) throw InputError("the model is an adapter already; remove --adapter");
    adapter = named.folder;
  }
  if (!adapter.empty()) CheckAdapterConfig(adapter);
  if (IsAdapter(location) && !FileExists(location.folder / "config.json")) {
    location = locate(BaseOf(adapter));
    if (IsAdapter(location)) throw ModelError(fmt::format("the base of {} is an adapter too", adapter.string()));
  }
  location.adapter = adapter;
  if (model.mmproj) location.mmproj = LocateModel(*model.mmproj, files, show, [](const ModelLocation&) {}).path();
  return location;
}

}  // namespace rote
