#include "model/hub/hub.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "model/hub/hub_cache.h"
#include "model/hub/hub_client.h"
#include "model/support/ascii.h"
#include "model/support/file.h"
#include "model/support/unicode.h"
#include "model/weights/gguf.h"
#include "model/weights/safetensors.h"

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

// The variable that forbids downloads, or null.
const char* OfflineVariable() {
  for (const char* name : {"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) {
    const std::string value = AsciiLowerCase(EnvironmentVariable(name));
    if (value == "1" || value == "true" || value == "yes" || value == "on") return name;
  }
  return nullptr;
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
  HubModel(HubName name, ModelFiles files, DownloadProgress progress, ModelJudge judge)
      : name_(std::move(name)),
        needs_weights_(files != ModelFiles::kWithoutWeights),
        updates_(files == ModelFiles::kNewest && OfflineVariable() == nullptr),
        progress_(std::move(progress)),
        judge_(std::move(judge)),
        cache_(name_.repository) {}

  ModelLocation Locate() {
    const bool is_folder = name_.gguf.empty();
    const std::string first_file = is_folder ? kConfigFile : GgufParts(name_.gguf).front().string();
    const std::optional<std::string> cached = cache_.FindCommit(name_.revision, first_file);
    const bool is_usable = cached && HasRequiredFiles(*cached);
    if (is_usable && !updates_) {
      if (is_folder) Complete(*cached);
      return Location(*cached);
    }

    RemoteFile first;
    try {
      first = FindFirst(first_file, updates_ ? std::nullopt : cached);
    } catch (const SystemError& error) {
      if (!is_usable) throw;
      spdlog::warn("{}; keeping the cached model", error.what());
      return Location(*cached);
    }
    is_folder ? FetchFolder(first) : FetchGguf(first.commit);
    if (updates_ || !cached) {
      cache_.MoveRevision(name_.revision, first.commit);
    } else if (first.commit != *cached) {
      cache_.Pin(name_.revision, first_file, first.commit);
    }
    return Location(first.commit);
  }

 private:
  // What the hub says of the optional files that a snapshot lacks.
  struct SmallFiles {
    std::vector<RemoteFile> present;
    std::vector<std::string> absent;
  };

  [[nodiscard]] ModelLocation Location(const std::string& commit) const {
    const fs::path folder = cache_.Snapshot(commit);
    return {folder, commit, name_.gguf.empty() ? fs::path() : folder / GgufParts(name_.gguf).front()};
  }

  [[nodiscard]] bool HasRequiredFiles(const std::string& commit) const {
    const fs::path folder = cache_.Snapshot(commit);
    if (name_.gguf.empty()) return FileExists(folder / kConfigFile) && (!needs_weights_ || HasWeights(folder));
    return std::ranges::all_of(GgufParts(name_.gguf), [&](const fs::path& part) { return FileExists(folder / part); });
  }

  // The optional files that are neither cached nor known to be absent. Asking for each by name needs no listing, which
  // mirrors may not serve.
  [[nodiscard]] std::vector<std::string> UnknownFiles(const std::string& commit) const {
    std::vector<std::string> unknown;
    for (const std::string file : kSettingsFiles) {
      if (file == kConfigFile || FileExists(cache_.Snapshot(commit) / file)) continue;
      if (updates_ || !cache_.IsKnownAbsent(commit, file)) unknown.push_back(file);
    }
    return unknown;
  }

  HubClient& Client() {
    if (const char* variable = OfflineVariable()) {
      throw ModelError(fmt::format("{}@{} is not wholly in the cache, and {} is set; unset it to download",
                                   name_.repository, name_.revision, variable));
    }
    return client_ ? *client_ : client_.emplace(name_.repository, HubTokenFile());
  }

  // Its commit is the one that every other file comes from: the cached one, unless the file is newer than that.
  RemoteFile FindFirst(const std::string& file, const std::optional<std::string>& cached) {
    if (const auto found = cached ? Client().Find(*cached, file).file : std::nullopt) return *found;
    if (!cached || !FileExists(cache_.Snapshot(*cached) / file)) {
      if (const auto found = Client().Find(name_.revision, file).file) return *found;
    }
    throw ModelError(fmt::format("the hub has no {} for {}@{} (HTTP 404); check the name and the revision{}", file,
                                 name_.repository, cached.value_or(name_.revision),
                                 cached ? ", or use rote pull" : ""));
  }

  SmallFiles FindSmallFiles(const std::string& commit) {
    SmallFiles files;
    for (const std::string& name : UnknownFiles(commit)) {
      const HubClient::Answer answer = Client().Find(commit, name);
      if (answer.file) files.present.push_back(*answer.file);
      if (answer.is_known_absent) files.absent.push_back(name);
      // Nearly every repository has these two, and answers change without them.
      if (!answer.file && !answer.is_known_absent &&
          (name == "generation_config.json" || name == "tokenizer_config.json")) {
        spdlog::warn("the hub gave no {} for {}, and did not say that there is none; going on without it", name,
                     name_.repository);
      }
    }
    return files;
  }

  void StoreSmallFiles(const std::string& commit, const SmallFiles& files) {
    for (const RemoteFile& file : files.present) Store(file, kMaxFileBytes);
    for (const std::string& name : files.absent) cache_.RecordAbsent(commit, name);
  }

  // Another tool may have left no record of which files the repository lacks, and a mirror may give none.
  void Complete(const std::string& commit) {
    std::vector<std::string> unknown = UnknownFiles(commit);
    if (unknown.empty()) return;
    SmallFiles files;
    try {
      Client().StopRetrying();
      files = FindSmallFiles(commit);
    } catch (const Error& error) {
      const bool has_tokenizer = FileExists(cache_.Snapshot(commit) / "tokenizer.json") ||
                                 FileExists(cache_.Snapshot(commit) / "tokenizer.model");
      if (has_tokenizer && std::ranges::count(unknown, "tokenizer_config.json") > 0) {
        throw ModelError(fmt::format("the cached {} lacks tokenizer_config.json: {}", name_.repository, error.what()));
      }
      // Few repositories have these two, and not every tool asks for them.
      std::erase_if(unknown, [](const std::string& name) { return name == kAdapterFile || name == kToolTemplateFile; });
      if (unknown.empty()) return;
      spdlog::warn("the cached {} may be incomplete, and the hub cannot be asked; going on without {}",
                   name_.repository, fmt::join(unknown, ", "));
    }
    StoreSmallFiles(commit, files);
  }

  // The config is the last of the small files, so that a snapshot that was cut off lacks a required one.
  void FetchFolder(const RemoteFile& config) {
    const fs::path folder = cache_.Snapshot(config.commit);
    StoreSmallFiles(config.commit, FindSmallFiles(config.commit));
    if (!FileExists(folder / kConfigFile)) Store(config, kMaxFileBytes);
    if (!needs_weights_ || HasWeights(folder)) return;
    judge_(Location(config.commit));
    if (Fetch(config.commit, std::string(kWeightsFile))) return;
    if (!Fetch(config.commit, std::string(kShardIndexFile), kMaxFileBytes)) {
      throw ModelError(fmt::format("{} has neither {} nor {}, and rote reads no other weights", name_.repository,
                                   kWeightsFile, kShardIndexFile));
    }
    for (const std::string& shard : MissingShards(folder)) {
      if (Fetch(config.commit, shard)) continue;
      throw ModelError(fmt::format("{} lacks {}, which its {} lists", name_.repository, shard, kShardIndexFile));
    }
  }

  void FetchGguf(const std::string& commit) {
    for (const fs::path& part : GgufParts(name_.gguf)) {
      if (FileExists(cache_.Snapshot(commit) / part)) continue;
      const std::optional<RemoteFile> file = Client().Find(commit, part).file;
      if (!file) {
        throw ModelError(fmt::format("{} lacks {}, a part of {}", name_.repository, part.string(), name_.gguf));
      }
      cache_.Fetch(*file, Client(), progress_, [&](const fs::path& start) { return JudgeHeader(start, part); });
    }
  }

  // False if the header is not all there.
  [[nodiscard]] bool JudgeHeader(const fs::path& start, const fs::path& part) const {
    try {
      judge_({.folder = start.parent_path(), .gguf = start});
      return true;
    } catch (const TruncatedFile&) {
      return false;
    } catch (const ModelError& error) {
      throw ModelError(ReplaceAll(error.what(), start.string(), fmt::format("{}:{}", name_.repository, part.string())));
    }
  }

  // False if the commit lacks the file.
  bool Fetch(const std::string& commit, const std::string& name, std::optional<uint64_t> max_bytes = {}) {
    const HubClient::Answer answer = Client().Find(commit, name);
    if (answer.file) Store(*answer.file, max_bytes);
    if (answer.is_known_absent) cache_.RecordAbsent(commit, name);
    return answer.file.has_value();
  }

  // What is too large to read must not fill the disk first.
  void Store(const RemoteFile& file, std::optional<uint64_t> max_bytes) {
    if (max_bytes && file.size > *max_bytes) {
      throw ModelError(fmt::format("{} of {} has {} bytes; the limit is {}", file.name, name_.repository, file.size,
                                   FormatBytes(*max_bytes)));
    }
    cache_.Fetch(file, Client(), progress_);
  }

  HubName name_;
  bool needs_weights_;
  bool updates_;
  DownloadProgress progress_;
  ModelJudge judge_;
  HubCache cache_;
  std::optional<HubClient> client_;  // Made only when the cache falls short.
};

}  // namespace

ModelLocation LocateModel(const std::string& name, ModelFiles files, const DownloadProgress& progress,
                          const ModelJudge& judge) {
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
    return HubModel(*hub_name, files, progress, judge).Locate();
  } catch (const fs::filesystem_error& error) {
    throw SystemError(fmt::format("cannot write {}: {}; HF_HUB_CACHE chooses another folder", error.path1().string(),
                                  error.code().message()));
  }
}

}  // namespace rote
