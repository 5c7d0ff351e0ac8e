#ifndef ROTE_MODEL_HUB_HUB_CLIENT_H_
#define ROTE_MODEL_HUB_HUB_CLIENT_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "model/hub/http.h"
#include "model/hub/hub.h"
#include "model/hub/listing.h"

namespace rote {

struct RemoteFile {
  std::string name;
  std::string commit;
  std::string etag;  // Names its blob: the SHA-256 of a large file, or git's id of a small one. Safe in a path.
  uint64_t size = 0;
};

// One repository at $HF_ENDPOINT, through its /resolve/ URLs, which mirrors serve too. Retries what may recover. Throws
// ModelError for what the hub refuses, and SystemError when the network or the disk fails.
class HubClient {
 public:
  HubClient(std::string repository, const std::filesystem::path& token_file);

  struct Answer {
    std::optional<RemoteFile> file;  // Empty after a 404.
    bool is_known_absent = false;    // The hub itself said so. A bare 404 may be a proxy's passing fault.
  };

  Answer Find(const std::string& revision, const std::string& name);
  // Through the hub's API. Only a choice among GGUF files needs it.
  std::vector<ListedFile> List(const std::string& revision);
  // For questions that can go unanswered.
  void StopRetrying() { retries_ = false; }

  // Adds to `partial` what it lacks of the file's size.
  void Download(const RemoteFile& file, const std::filesystem::path& partial, const DownloadProgress& progress);

 private:
  [[nodiscard]] std::string Url(const std::string& revision, const std::string& name) const;
  HttpResponse SendWithRetries(const HttpRequest& request);
  HttpResponse FollowRedirects(HttpRequest request);
  [[noreturn]] void Fail(const HttpResponse& response, const std::string& revision, const std::string& name) const;

  std::string repository_;
  std::string endpoint_;  // With no final slash.
  std::string token_;
  HttpClient http_;
  bool retries_ = true;
};

}  // namespace rote

#endif  // ROTE_MODEL_HUB_HUB_CLIENT_H_
