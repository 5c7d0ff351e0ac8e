#include "model/hub/cached_models.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "kernels/error.h"
#include "model/hub/hub_cache.h"
#include "model/hub/hub_name.h"
#include "model/support/unicode.h"
#include "model/weights/gguf.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

// A snapshot's links take no room, but without links it holds the files itself.
uint64_t BytesIn(const fs::path& folder) {
  uint64_t bytes = 0;
  for (const auto& [name, size] : ListFolder(folder, /*recursive=*/true)) {
    bytes += fs::is_symlink(folder / name) ? 0 : size;
  }
  return bytes;
}

// A blob goes with its last link, and only if it is this repository's.
void RemoveGguf(const HubCache& cache, const std::string& first_part) {
  const fs::path snapshots = cache.folder() / "snapshots";
  std::set<fs::path> freed;
  std::set<fs::path> kept;
  for (const ListedFile& file : ListFolder(snapshots, /*recursive=*/true)) {
    const std::string name = file.name.substr(file.name.find('/') + 1);
    const bool is_part = name.ends_with(".gguf") && GgufParts(name).front() == first_part;
    (is_part ? freed : kept).insert(fs::canonical(snapshots / file.name));
    if (is_part) fs::remove(snapshots / file.name);
  }
  for (const fs::path& blob : freed) {
    if (!kept.contains(blob) && blob.parent_path() == fs::weakly_canonical(cache.folder() / "blobs")) fs::remove(blob);
  }
}

}  // namespace

std::vector<ListedFile> ListCachedModels() {
  constexpr std::string_view kPrefix = "models--";
  std::vector<ListedFile> models;
  std::error_code absent;
  for (const fs::path& folder : fs::directory_iterator(HubCacheRoot(), absent)) {
    const std::string own = folder.filename();
    const auto name =
        own.starts_with(kPrefix) ? HubName::Parse(ReplaceAll(own.substr(kPrefix.size()), "--", "/")) : std::nullopt;
    if (!name) continue;
    const std::vector<ListedFile> files = HubCache(name->repository).Files();
    uint64_t others = BytesIn(folder);
    for (const auto& [file, size] : GgufModelsIn(files)) {
      models.push_back({name->repository + ":" + file, size});
      others -= std::min(size, others);
    }
    if (!HasOnlyGguf(files)) models.push_back({name->repository, others});
  }
  std::ranges::sort(models, {}, &ListedFile::name);
  return models;
}

uint64_t RemoveCachedModel(const std::string& name) {
  const std::optional<HubName> parsed = HubName::Parse(name);
  // A page's URL, or the tag latest, must not stand for the whole repository.
  if (!parsed || parsed->revision != "main" ||
      (parsed->gguf.empty() && parsed->tag.empty() && !name.ends_with(parsed->repository))) {
    throw InputError(
        fmt::format("'{}' is no name that `rote list` shows; rm takes neither a path nor a revision", name));
  }
  const HubCache cache(parsed->repository);
  const uint64_t before = BytesIn(cache.folder());
  const std::vector<ListedFile> files = cache.Files();
  if (!fs::is_directory(cache.folder()) ||
      (!parsed->gguf.empty() && std::ranges::count(files, parsed->gguf, &ListedFile::name) == 0)) {
    throw ModelError(fmt::format("{} is not in the cache; `rote list` shows what is", name));
  }
  if (parsed->gguf.empty() && parsed->tag.empty()) {
    fs::remove_all(cache.folder());
  } else {
    RemoveGguf(cache, parsed->tag.empty() ? GgufParts(parsed->gguf).front().string()
                                          : ChooseGguf(files, parsed->tag, parsed->repository + ":"));
  }
  const uint64_t freed = before - BytesIn(cache.folder());
  if (cache.Files().empty() && ListFolder(cache.folder() / "blobs", /*recursive=*/false).empty()) {
    fs::remove_all(cache.folder());
  }
  return freed;
}

}  // namespace rote
