#ifndef ROTE_MODEL_HUB_HUB_CACHE_H_
#define ROTE_MODEL_HUB_HUB_CACHE_H_

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "model/hub/hub.h"
#include "model/hub/hub_client.h"
#include "model/hub/listing.h"

namespace rote {

// Where huggingface_hub saves the user's token.
std::filesystem::path HubTokenFile();
std::filesystem::path HubCacheRoot();

// One repository in the Hugging Face cache, laid out and locked as huggingface_hub does it:
//
//   models--ORG--NAME/blobs/ETAG             a whole, verified file; ETAG.incomplete until then
//                     snapshots/COMMIT/FILE  a relative link to its blob
//                     refs/REVISION          a commit
//                     .no_exist/COMMIT/FILE  empty: the commit lacks the file
//                     trees/COMMIT.json      all the commit's files; rote only reads it
//                     rote_refs/REVISION/FILE  rote's own: the commit of a model that refs/REVISION lacks
//                     rote_lone/REVISION       rote's own: the name of the revision's only GGUF model
//   .locks/models--ORG--NAME/ETAG.lock
//
// Names must be safe in a path. Failed writes throw SystemError or std::filesystem::filesystem_error.
class HubCache {
 public:
  explicit HubCache(const std::string& repository);

  [[nodiscard]] const std::filesystem::path& folder() const { return folder_; }
  // Those of all snapshots, each name once.
  [[nodiscard]] std::vector<ListedFile> Files() const;
  [[nodiscard]] std::filesystem::path Snapshot(const std::string& commit) const;

  // A repository may hold several models, each known by its first file: config.json or a GGUF file.
  [[nodiscard]] std::optional<std::string> FindCommit(const std::string& revision, const std::string& model) const;
  // The models that were cached for the revision stay at their commit.
  void MoveRevision(const std::string& revision, const std::string& commit) const;
  void Pin(const std::string& revision, const std::string& model, const std::string& commit) const;
  // Empty if none is known.
  [[nodiscard]] std::string FindLoneGguf(const std::string& revision) const;
  void RecordLoneGguf(const std::string& revision, const std::string& name) const;

  [[nodiscard]] bool IsKnownAbsent(const std::string& commit, const std::string& name) const;
  // It only saves asking again, so a cache that cannot be written is no fault.
  void RecordAbsent(const std::string& commit, const std::string& name) const;

  // Sees ever more of a download until it returns true. If it throws ModelError, the download is discarded.
  using Inspector = std::function<bool(const std::filesystem::path& start)>;

  // Puts the file in its snapshot, downloading what its blob lacks.
  void Fetch(const RemoteFile& file, HubClient& client, const DownloadProgress& progress,
             const Inspector& inspect = nullptr) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace rote

#endif  // ROTE_MODEL_HUB_HUB_CACHE_H_
