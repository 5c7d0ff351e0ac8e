#include "model/formats/hub.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "model/formats/ascii.h"
#include "model/formats/file.h"
#include "model/formats/gguf.h"
#include "model/formats/hub_cache.h"
#include "model/formats/hub_client.h"
#include "model/formats/safetensors.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";

struct HubName {
  std::string repository;
  std::string revision;
  std::string gguf = {};
};

bool IsRepositoryPart(std::string_view part) {
  constexpr size_t kMaxLength = 96;
  // The cache joins the parts with "--", so two names could otherwise share a folder.
  return IsWord(part, "-._") && part.size() <= kMaxLength && !part.starts_with('.') && !part.starts_with('-') &&
         !part.ends_with('-') && part.find("--") == std::string_view::npos && part.find("..") == std::string_view::npos;
}

// A revision or a file, which may have slashes, as in refs/pr/1.
bool IsPlainPath(const fs::path& path) {
  return !path.empty() &&
         std::ranges::all_of(path, [](const fs::path& part) { return IsPlainFileName(part.string()); });
}

std::optional<HubName> ParseHubName(std::string name) {
  std::string gguf;
  if (const size_t colon = name.find(':'); colon != std::string::npos) {
    gguf = name.substr(colon + 1);
    name.resize(colon);
    if (!gguf.ends_with(".gguf") || !IsPlainPath(gguf)) return std::nullopt;
  }
  const size_t at = name.find('@');
  HubName parsed = {name.substr(0, at), at == std::string::npos ? "main" : name.substr(at + 1), gguf};
  const size_t slash = parsed.repository.find('/');
  if (slash == std::string::npos || !IsRepositoryPart(parsed.repository.substr(0, slash)) ||
      !IsRepositoryPart(parsed.repository.substr(slash + 1)) || !IsPlainPath(parsed.revision)) {
    return std::nullopt;
  }
  return parsed;
}

bool IsOffline() {
  const std::string value = AsciiLowerCase(EnvironmentVariable("HF_HUB_OFFLINE"));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

std::vector<std::string> MissingShards(const fs::path& folder) {
  std::vector<std::string> missing;
  for (const auto& [shard, tensors] : ReadShardIndex(folder / kShardIndexFile)) {
    if (!FileExists(folder / shard)) missing.push_back(shard);
  }
  return missing;
}

bool HasWeights(const fs::path& folder) {
  return FileExists(folder / kWeightsFile) || (FileExists(folder / kShardIndexFile) && MissingShards(folder).empty());
}

class HubModel {
 public:
  HubModel(HubName name, ModelFiles files, const DownloadProgress& progress)
      : name_(std::move(name)),
        needs_weights_(files == ModelFiles::kAll),
        progress_(progress ? progress : [](std::string_view, uint64_t, uint64_t) {}),
        cache_(name_.repository) {}

  ModelLocation Locate() {
    const std::optional<std::string> cached = cache_.FindCommit(name_.revision);
    if (!name_.gguf.empty()) return LocateGguf(cached);
    const bool is_usable = cached && HasRequiredFiles(*cached);
    if (is_usable && UnknownFiles(*cached).empty()) return Location(*cached);

    RemoteFile config;
    try {
      config = FindFirst(kConfigFile);
    } catch (const Error&) {
      // Another tool filled the cache, and left no record of which files the repository lacks.
      if (!is_usable) throw;
      spdlog::warn("the cached {} may be incomplete, and the hub cannot be asked; going on without {}",
                   name_.repository, fmt::join(UnknownFiles(*cached), ", "));
      return Location(*cached);
    }
    FetchSmallFiles(config);
    if (needs_weights_) FetchWeights(config.commit);
    cache_.RecordCommit(name_.revision, config.commit);
    return Location(config.commit);
  }

 private:
  ModelLocation LocateGguf(std::optional<std::string> commit) {
    const std::vector<fs::path> parts = GgufParts(name_.gguf);
    const auto is_cached = [&](const fs::path& part) { return FileExists(cache_.Snapshot(*commit) / part); };
    if (!commit || !std::ranges::all_of(parts, is_cached)) {
      commit = FindFirst(name_.gguf).commit;
      for (const fs::path& part : parts) {
        if (is_cached(part) || Fetch(*commit, part)) continue;
        throw ModelError(fmt::format("{} lacks {}, a part of {}", name_.repository, part.string(), name_.gguf));
      }
      cache_.RecordCommit(name_.revision, *commit);
    }
    return {cache_.Snapshot(*commit), *commit, cache_.Snapshot(*commit) / parts.front()};
  }

  [[nodiscard]] ModelLocation Location(const std::string& commit) const { return {cache_.Snapshot(commit), commit}; }

  [[nodiscard]] bool HasRequiredFiles(const std::string& commit) const {
    const fs::path folder = cache_.Snapshot(commit);
    return FileExists(folder / kConfigFile) && (!needs_weights_ || HasWeights(folder));
  }

  // The optional files that are neither cached nor known to be absent. Asking for each by name needs no listing, which
  // mirrors may not serve.
  [[nodiscard]] std::vector<std::string> UnknownFiles(const std::string& commit) const {
    std::vector<std::string> unknown;
    for (const std::string file : kSettingsFiles) {
      if (file == kConfigFile || FileExists(cache_.Snapshot(commit) / file)) continue;
      if (!cache_.IsKnownAbsent(commit, file)) unknown.push_back(file);
    }
    return unknown;
  }

  // The first request. Its answer fixes the commit that every other file comes from.
  RemoteFile FindFirst(const std::string& file) {
    if (IsOffline()) {
      throw ModelError(fmt::format("{}@{} is not wholly in the cache, and HF_HUB_OFFLINE is set; unset it to download",
                                   name_.repository, name_.revision));
    }
    client_.emplace(name_.repository, HubTokenFile());
    if (auto found = client_->Find(name_.revision, file)) return *found;
    throw ModelError(fmt::format("the hub has no {} for {}@{} (HTTP 404); check the name and the revision", file,
                                 name_.repository, name_.revision));
  }

  // The config comes last, so that a snapshot that was cut off lacks a required file.
  void FetchSmallFiles(const RemoteFile& config) {
    std::vector<std::string> absent;
    for (const std::string& file : UnknownFiles(config.commit)) {
      if (!Fetch(config.commit, file, kMaxFileBytes)) absent.push_back(file);
    }
    if (!FileExists(cache_.Snapshot(config.commit) / kConfigFile)) Store(config, kMaxFileBytes);
    // Only now is it clear that the endpoint serves this commit, and that its 404s were about the files.
    for (const std::string& file : absent) cache_.RecordAbsent(config.commit, file);
  }

  void FetchWeights(const std::string& commit) {
    const fs::path folder = cache_.Snapshot(commit);
    if (HasWeights(folder) || Fetch(commit, std::string(kWeightsFile))) return;
    if (!Fetch(commit, std::string(kShardIndexFile), kMaxFileBytes)) {
      throw ModelError(fmt::format("{} has neither {} nor {}, and rote reads no other weights", name_.repository,
                                   kWeightsFile, kShardIndexFile));
    }
    cache_.RecordAbsent(commit, std::string(kWeightsFile));
    for (const std::string& shard : MissingShards(folder)) {
      if (Fetch(commit, shard)) continue;
      throw ModelError(fmt::format("{} lacks {}, which its {} lists", name_.repository, shard, kShardIndexFile));
    }
  }

  // False if the commit lacks the file.
  bool Fetch(const std::string& commit, const std::string& name, std::optional<uint64_t> max_bytes = {}) {
    const std::optional<RemoteFile> file = client_->Find(commit, name);
    if (file) Store(*file, max_bytes);
    return file.has_value();
  }

  // What is too large to read must not fill the disk first.
  void Store(const RemoteFile& file, std::optional<uint64_t> max_bytes) {
    if (max_bytes && file.size > *max_bytes) {
      throw ModelError(fmt::format("{} of {} has {} bytes; the limit is {}", file.name, name_.repository, file.size,
                                   FormatBytes(*max_bytes)));
    }
    cache_.Fetch(file, *client_, progress_);
  }

  HubName name_;
  bool needs_weights_;
  DownloadProgress progress_;
  HubCache cache_;
  std::optional<HubClient> client_;  // Made only when the cache falls short.
};

}  // namespace

ModelLocation LocateModel(const std::string& name, ModelFiles files, const DownloadProgress& progress) {
  if (std::error_code ignored; fs::is_directory(name, ignored)) return {name, ""};
  if (name.ends_with(".gguf") && FileExists(name)) return {fs::path(name).parent_path(), "", name};
  if (name.ends_with(".gguf") && name.find(':') == std::string::npos) {
    throw ModelError(fmt::format("there is no file '{}'; one on the hub is named org/name:file.gguf", name));
  }
  if (FileExists(name)) {
    throw ModelError(fmt::format("{} is a file; name the folder that holds config.json, or a .gguf file", name));
  }

  const std::optional<HubName> hub_name = ParseHubName(name);
  if (!hub_name) {
    throw ModelError(
        fmt::format("there is no model folder '{}', and it is not a hub name, org/name[@revision][:file.gguf]", name));
  }
  if (const std::string first_part = name.substr(0, name.find('/')); FileExists(first_part)) {
    throw ModelError(
        fmt::format("there is no model folder '{}'; it is taken as a path because {} exists here", name, first_part));
  }
  try {
    return HubModel(*hub_name, files, progress).Locate();
  } catch (const fs::filesystem_error& error) {
    throw SystemError(fmt::format("cannot write {}: {}; HF_HUB_CACHE chooses another folder", error.path1().string(),
                                  error.code().message()));
  }
}

}  // namespace rote
