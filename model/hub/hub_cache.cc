#include "model/hub/hub_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <fstream>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <thread>

#include "kernels/error.h"
#include "model/hub/hub_name.h"
#include "model/support/ascii.h"
#include "model/support/digest.h"
#include "model/support/file.h"
#include "model/support/folder_files.h"
#include "model/support/json.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> PathVariable(const char* name) {
  const std::string value = EnvironmentVariable(name);
  if (value.empty()) return std::nullopt;
  return value == "~" || value.starts_with("~/") ? EnvironmentVariable("HOME") + value.substr(1) : value;
}

std::optional<fs::path> HubHome() {
  if (auto home = PathVariable("HF_HOME")) return home;
  if (const auto caches = PathVariable("XDG_CACHE_HOME")) return *caches / "huggingface";
  if (const auto user = PathVariable("HOME")) return *user / ".cache/huggingface";
  return std::nullopt;
}

void WriteAtomically(const fs::path& path, std::string_view text) {
  fs::create_directories(path.parent_path());
  const fs::path temporary = fmt::format("{}.{}.tmp", path.string(), getpid());
  if (!(std::ofstream(temporary) << text << std::flush)) throw UnwritableFile(path);
  fs::rename(temporary, path);
}

std::optional<std::string> ReadRef(const fs::path& path) {
  try {
    const std::string commit(Trimmed(ReadWholeFile(path, 2 * kSha1Digits)));
    return IsHexDigest(commit, kSha1Digits) ? std::optional(commit) : std::nullopt;
  } catch (const UnreadableFile&) {
    return std::nullopt;
  }
}

// Shows a download to its inspector each time that it has doubled.
class Inspection {
 public:
  Inspection(fs::path partial, HubCache::Inspector inspect)
      : partial_(std::move(partial)), inspect_(std::move(inspect)) {}

  void Update(uint64_t done_bytes) {
    if (done_bytes < next_look_) return;
    next_look_ = 2 * done_bytes;
    Look();
  }

  void Look() {
    try {
      if (inspect_ && inspect_(partial_)) inspect_ = nullptr;
    } catch (const ModelError&) {
      fs::remove(partial_);
      throw;
    }
  }

 private:
  fs::path partial_;
  HubCache::Inspector inspect_;
  uint64_t next_look_ = 1 << 12;
};

// The lock lasts until the descriptor is closed or the process dies.
std::unique_ptr<FileDescriptor> Lock(const fs::path& path, const std::function<void()>& on_wait) {
  fs::create_directories(path.parent_path());
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(100))) {
    auto file = std::make_unique<FileDescriptor>(path, O_RDWR | O_CREAT);
    if (file->get() < 0) throw UnwritableFile(path);
    // Some file systems have no locks. There, the hash check is what keeps a mixed-up file out.
    const bool is_busy = flock(file->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    // Some versions of huggingface_hub delete a lock file as they release it.
    struct stat status = {};
    const bool is_deleted = fstat(file->get(), &status) == 0 && status.st_nlink == 0;
    if (!is_busy && !is_deleted) return file;
    on_wait();
  }
}

bool Holds(const fs::path& path, const RemoteFile& file) {
  if (!fs::is_regular_file(path) || fs::file_size(path) != file.size) return false;
  const bool is_git_id = file.etag.size() == kSha1Digits;
  const std::string prefix = is_git_id ? fmt::format("blob {}{}", file.size, '\0') : "";
  return HexDigest(is_git_id ? HashFunction::kSha1 : HashFunction::kSha256, {prefix, MappedFile(path).text()}) ==
         file.etag;
}

void DownloadVerified(const RemoteFile& file, const fs::path& partial, HubClient& client,
                      const DownloadProgress& progress) {
  // Writing to a pipe would wait, and writing through a link would leave the cache.
  if (!fs::is_regular_file(fs::symlink_status(partial))) fs::remove(partial);
  // What an earlier run left may be the part that is wrong, so a resumed download gets a second try from the start.
  for (int tries = FileExists(partial) ? 2 : 1; tries > 0; --tries) {
    client.Download(file, partial, progress);
    if (Holds(partial, file)) return;
    fs::remove(partial);
  }
  throw SystemError(fmt::format("the download of {} does not match its hash, {}, and was discarded; try again",
                                file.name, file.etag));
}

}  // namespace

fs::path HubCacheRoot() {
  for (const char* variable : {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}) {
    if (const auto root = PathVariable(variable)) return *root;
  }
  if (const auto home = HubHome()) return *home / "hub";
  throw SystemError("there is no folder to keep models in; set HOME or HF_HOME");
}

fs::path HubTokenFile() {
  if (const auto path = PathVariable("HF_TOKEN_PATH")) return *path;
  const auto home = HubHome();
  return home ? *home / "token" : fs::path();
}

HubCache::HubCache(const std::string& repository) {
  const size_t slash = repository.find('/');
  folder_ = HubCacheRoot() / fmt::format("models--{}--{}", repository.substr(0, slash), repository.substr(slash + 1));
}

fs::path HubCache::Snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

std::optional<std::string> HubCache::FindCommit(const std::string& revision, const std::string& model) const {
  if (IsHexDigest(revision, kSha1Digits)) return revision;
  std::optional<std::string> commit = ReadRef(folder_ / "refs" / revision);
  if (commit && FileExists(Snapshot(*commit) / model)) return commit;
  const std::optional<std::string> pinned = ReadRef(folder_ / "rote_refs" / revision / model);
  return pinned && FileExists(Snapshot(*pinned) / model) ? pinned : commit;
}

void HubCache::MoveRevision(const std::string& revision, const std::string& commit) const {
  const std::optional<std::string> earlier = ReadRef(folder_ / "refs" / revision);
  if (revision == commit || earlier == commit) return;
  if (earlier && FileExists(Snapshot(*earlier))) {
    for (const fs::path& file : fs::recursive_directory_iterator(Snapshot(*earlier))) {
      const fs::path model = file.lexically_relative(Snapshot(*earlier));
      if (model == kConfigFile || model == kAdapterFile || model.extension() == ".gguf") {
        Pin(revision, model, *earlier);
      }
    }
  }
  WriteAtomically(folder_ / "refs" / revision, commit);
}

void HubCache::Pin(const std::string& revision, const std::string& model, const std::string& commit) const {
  WriteAtomically(folder_ / "rote_refs" / revision / model, commit);
}

std::vector<ListedFile> HubCache::Files() const {
  std::map<std::string, uint64_t> sizes;
  for (const auto& [name, size] : ListFolder(folder_ / "snapshots", /*recursive=*/true)) {
    sizes[name.substr(name.find('/') + 1)] = size;
  }
  std::vector<ListedFile> files;
  files.reserve(sizes.size());
  for (const auto& [name, size] : sizes) files.push_back({name, size});
  return files;
}

std::string HubCache::FindLoneGguf(const std::string& revision) const {
  const fs::path path = folder_ / "rote_lone" / revision;
  const std::string name = FileExists(path) ? ReadWholeFile(path) : "";
  return IsPlainPath(name) ? name : "";
}

void HubCache::RecordLoneGguf(const std::string& revision, const std::string& name) const {
  WriteAtomically(folder_ / "rote_lone" / revision, name);
}

bool HubCache::IsKnownAbsent(const std::string& commit, const std::string& name) const {
  if (FileExists(folder_ / ".no_exist" / commit / name)) return true;
  try {
    Json tree = ReadModelJsonObject(folder_ / "trees" / (commit + ".json"));
    return tree["format_version"] == 1 && tree["files"].is_object() && !tree["files"].contains(name);
  } catch (const ModelError&) {
    return false;  // With no readable listing, the hub is asked.
  }
}

void HubCache::RecordAbsent(const std::string& commit, const std::string& name) const {
  const fs::path mark = folder_ / ".no_exist" / commit / name;
  std::error_code ignored;
  fs::create_directories(mark.parent_path(), ignored);
  const FileDescriptor file(mark, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK);
}

void HubCache::Fetch(const RemoteFile& file, HubClient& client, const DownloadProgress& progress,
                     const Inspector& inspect) const {
  const fs::path blob = folder_ / "blobs" / file.etag;
  const fs::path partial = folder_ / "blobs" / (file.etag + ".incomplete");
  const fs::path link = Snapshot(file.commit) / file.name;
  const auto show_other_download = [&] {
    std::error_code absent;
    const uint64_t done = fs::file_size(partial, absent);
    progress(file.name, absent || done >= file.size ? 0 : done, file.size);
  };
  const auto lock =
      Lock(folder_.parent_path() / ".locks" / folder_.filename() / (file.etag + ".lock"), show_other_download);

  if (!Holds(blob, file)) {
    fs::create_directories(blob.parent_path());
    Inspection inspection(partial, inspect);
    DownloadVerified(file, partial, client, [&](std::string_view name, uint64_t done_bytes, uint64_t total_bytes) {
      inspection.Update(done_bytes);
      progress(name, done_bytes, total_bytes);
    });
    inspection.Look();
    fs::rename(partial, blob);
  }
  if (!FileExists(link)) {
    fs::create_directories(link.parent_path());
    fs::remove(link);  // It may be a link to nothing.
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
    fs::remove(folder_ / ".no_exist" / file.commit / file.name);
  }
  progress(file.name, file.size, file.size);
}

}  // namespace rote
