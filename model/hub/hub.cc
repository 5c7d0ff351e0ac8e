#include "model/hub/hub.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/error.h"
#include "model/hub/hub_cache.h"
#include "model/hub/hub_client.h"
#include "model/hub/hub_name.h"
#include "model/hub/listing.h"
#include "model/support/ascii.h"
#include "model/support/file.h"
#include "model/support/folder_files.h"
#include "model/support/unicode.h"
#include "model/weights/gguf.h"
#include "model/weights/safetensors.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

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

bool LacksAdapterWeights(const fs::path& folder) {
  return FileExists(folder / kAdapterFile) && !FileExists(folder / kAdapterWeightsFile);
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
    if (!name_.tag.empty()) {
      const std::vector<ListedFile> cached = GgufModelsIn(cache_.Files(), name_.tag);
      name_.gguf = cached.size() == 1 ? cached.front().name : Choose(Client().List(name_.revision));
    }
    if (name_.gguf.empty()) name_.gguf = cache_.FindLoneGguf(name_.revision);
    if (!name_.gguf.empty()) return LocateBy(GgufParts(name_.gguf).front());
    if (IsCached(kAdapterFile) && !IsCached(kConfigFile)) return LocateBy(kAdapterFile);
    try {
      return LocateBy(kConfigFile);
    } catch (const ModelError&) {
      if (!has_access_) throw;
      if (std::optional<ModelLocation> other = LocateOtherKind()) return *std::move(other);
      throw;
    }
  }

 private:
  [[nodiscard]] bool IsCached(const std::string& file) const {
    const std::optional<std::string> commit = cache_.FindCommit(name_.revision, file);
    return commit && FileExists(cache_.Snapshot(*commit) / file);
  }

  [[nodiscard]] std::string Choose(std::span<const ListedFile> files) const {
    return ChooseGguf(files, name_.tag,
                      name_.repository + (name_.revision == "main" ? "" : "@" + name_.revision) + ":");
  }

  // A repository without a whole model in safetensors may hold an adapter, or GGUF files.
  std::optional<ModelLocation> LocateOtherKind() {
    bool is_adapter = false;
    std::vector<ListedFile> files;
    try {
      Client().StopRetrying();
      is_adapter = !Client().Find(name_.revision, kConfigFile).file && Client().Find(name_.revision, kAdapterFile).file;
      if (!is_adapter) files = Client().List(name_.revision);
    } catch (const Error&) {
      return std::nullopt;
    }
    client_.reset();
    if (is_adapter) return LocateBy(kAdapterFile);
    const auto is_weights = [](const ListedFile& file) {
      return file.name == kWeightsFile || file.name == kShardIndexFile;
    };
    if (GgufModelsIn(files).empty() || std::ranges::any_of(files, is_weights)) return std::nullopt;
    name_.gguf = Choose(files);
    ModelLocation location = LocateBy(name_.gguf);
    cache_.RecordLoneGguf(name_.revision, name_.gguf);
    return location;
  }

  // The first file is a config, or the first part of a GGUF model.
  ModelLocation LocateBy(const std::string& first_file) {
    const bool is_folder = name_.gguf.empty();
    const std::optional<std::string> cached = cache_.FindCommit(name_.revision, first_file);
    const bool is_usable = cached && HasRequiredFiles(*cached, first_file);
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

  // What the hub says of the optional files that a snapshot lacks.
  struct SmallFiles {
    std::vector<RemoteFile> present;
    std::vector<std::string> absent;
  };

  [[nodiscard]] ModelLocation Location(const std::string& commit) const {
    const fs::path folder = cache_.Snapshot(commit);
    return {folder, commit, name_.gguf.empty() ? fs::path() : folder / GgufParts(name_.gguf).front()};
  }

  [[nodiscard]] bool HasRequiredFiles(const std::string& commit, const std::string& first_file) const {
    const fs::path folder = cache_.Snapshot(commit);
    if (name_.gguf.empty()) {
      const bool has_weights = (first_file == kAdapterFile || HasWeights(folder)) && !LacksAdapterWeights(folder);
      return FileExists(folder / first_file) && (!needs_weights_ || has_weights);
    }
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
    const auto find = [&](const std::string& revision) {
      const std::optional<RemoteFile> found = Client().Find(revision, file).file;
      has_access_ = true;
      return found;
    };
    if (const auto found = cached ? find(*cached) : std::nullopt) return *found;
    if (!cached || !FileExists(cache_.Snapshot(*cached) / file)) {
      if (const auto found = find(name_.revision)) return *found;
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
    if (!FileExists(folder / config.name)) Store(config, kMaxFileBytes);
    if (needs_weights_ && LacksAdapterWeights(folder)) Fetch(config.commit, kAdapterWeightsFile);
    if (!needs_weights_ || config.name == kAdapterFile || HasWeights(folder)) return;
    judge_(Location(config.commit));
    if (Fetch(config.commit, kWeightsFile)) return;
    if (!Fetch(config.commit, kShardIndexFile, kMaxFileBytes)) {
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
  bool has_access_ = false;  // The hub has said whether a file is there.
  DownloadProgress progress_;
  ModelJudge judge_;
  HubCache cache_;
  std::optional<HubClient> client_;  // Made only when the cache falls short.
};

// Beside GGUF files there is often a config.json too.
ModelLocation LocateInFolder(const fs::path& folder) {
  const std::vector<ListedFile> files = ListFolder(folder, /*recursive=*/false);
  if (!HasOnlyGguf(files)) return {folder, ""};
  return {folder, "", folder / ChooseGguf(files, "", (folder / "").string())};
}

}  // namespace

bool IsGgufFile(const fs::path& path) {
  std::string start(4, '\0');
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && std::ifstream(path).read(start.data(), 4) && start == "GGUF";
}

ModelLocation LocateModel(const std::string& name, ModelFiles files, const DownloadProgress& progress,
                          const ModelJudge& judge) {
  if (std::error_code ignored; fs::is_directory(name, ignored)) return LocateInFolder(name);
  if ((name.ends_with(".gguf") && FileExists(name)) || IsGgufFile(name)) {
    return {fs::path(name).parent_path(), "", name};
  }
  if (FileExists(name)) {
    throw ModelError(
        fmt::format("{} is a file, and not GGUF; name the folder that holds config.json, or a .gguf file", name));
  }
  const std::optional<HubName> hub_name = HubName::Parse(name);
  if (name.ends_with(".gguf") && (hub_name ? hub_name->gguf.empty() : name.find(':') == std::string::npos)) {
    throw ModelError(fmt::format("there is no file '{}'; one on the hub is named org/name:file.gguf", name));
  }
  if (!hub_name) {
    throw ModelError(
        fmt::format("there is no model folder '{}', and it is not a hub name, org/name[@revision][:Q4_K_M or "
                    ":file.gguf], or the URL of one",
                    name));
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
