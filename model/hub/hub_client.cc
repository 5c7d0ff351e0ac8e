#include "model/hub/hub_client.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "kernels/error.h"
#include "model/hub/hub_name.h"
#include "model/support/ascii.h"
#include "model/support/digest.h"
#include "model/support/file.h"
#include "model/support/json.h"

namespace rote {
namespace {

constexpr int kMaxRedirects = 10;

// From Retry-After, which is seconds or a date, or else from the reset time in a 429's `RateLimit: "api";r=0;t=55`.
std::optional<int64_t> SecondsAsked(const HttpResponse& response) {
  const std::string retry_after = response.Header("retry-after");
  if (const auto seconds = ParseWhole<uint32_t>(retry_after)) return seconds;
  if (std::tm date = {}; strptime(retry_after.c_str(), "%a, %d %b %Y %T GMT", &date) != nullptr) {
    return std::max<int64_t>(timegm(&date) - std::time(nullptr), 0);
  }
  std::string limit = response.Header("ratelimit");
  std::erase(limit, ' ');
  const size_t reset = limit.find(";t=");
  if (response.status != 429 || reset == std::string::npos) return std::nullopt;
  limit.erase(0, reset + 3);
  return ParseWhole<uint32_t>(limit.substr(0, limit.find_first_of(";,")));
}

class Backoff {
 public:
  // Waits as long as the hub asks, or else twice as long as the last time. False if it is time to give up.
  bool Wait(const HttpResponse& response) {
    const std::chrono::seconds asked(SecondsAsked(response).value_or(0));
    if (!response.may_recover || failures_ == kRetries || asked > kLongestWait) return false;
    if (asked.count() > 0) {
      spdlog::warn("the hub answers HTTP {}; waiting {} s, as it asks", response.status, asked.count());
    }
    std::this_thread::sleep_for(std::max<std::chrono::milliseconds>(asked, kFirstWait * (1 << failures_++)));
    return true;
  }

 private:
  static constexpr int kRetries = 4;
  static constexpr std::chrono::milliseconds kFirstWait{250};
  static constexpr std::chrono::hours kLongestWait{1};
  int failures_ = 0;
};

class PartialFile {
 public:
  explicit PartialFile(const std::filesystem::path& path) : path_(path), file_(path, O_WRONLY | O_CREAT) {
    Check(file_.get() >= 0);
    const off_t end = lseek(file_.get(), 0, SEEK_END);
    Check(end >= 0);
    size_ = end;
  }

  [[nodiscard]] uint64_t size() const { return size_; }

  void Write(uint64_t offset, std::string_view bytes) {
    Check(file_.WriteAt(offset, bytes));
    size_ = std::max(size_, offset + bytes.size());
  }

  void Sync() const { Check(fsync(file_.get()) == 0); }

 private:
  void Check(bool succeeded) const {
    if (!succeeded) throw UnwritableFile(path_);
  }

  std::filesystem::path path_;
  FileDescriptor file_;
  uint64_t size_ = 0;
};

std::string ReadEndpoint() {
  std::string endpoint(Trimmed(EnvironmentVariable("HF_ENDPOINT"), " /"));
  if (endpoint.empty()) return "https://huggingface.co";
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    throw InputError("HF_ENDPOINT must start with https:// or http://");
  }
  return endpoint;
}

std::string ReadToken(const std::filesystem::path& token_file) {
  const char* variable = Trimmed(EnvironmentVariable("HF_TOKEN")).empty() ? "HUGGING_FACE_HUB_TOKEN" : "HF_TOKEN";
  std::string token(Trimmed(EnvironmentVariable(variable)));
  const std::string source = token.empty() ? token_file.string() : variable;
  if (token.empty() && FileExists(token_file)) token = Trimmed(ReadWholeFile(token_file));
  if (!token.empty() && !IsWord(token, "-._~+/=:")) {
    throw InputError(fmt::format("{} holds characters that a token cannot have", source));
  }
  return token;
}

int ReadStallSeconds() {
  constexpr uint64_t kDefault = 30;
  constexpr uint64_t kLongest = 86400;
  const std::string text = EnvironmentVariable("HF_HUB_DOWNLOAD_TIMEOUT");
  const std::optional<uint64_t> seconds = text.empty() ? kDefault : ParseWhole<uint64_t>(text);
  if (!seconds) throw InputError("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds");
  return static_cast<int>(std::min(*seconds, kLongest));
}

// "scheme://host:port/"
std::string Origin(const std::string& url) { return url.substr(0, url.find('/', url.find("://") + 3)) + "/"; }

// The hub describes a large file in the redirect to where it is stored.
bool DescribesLinkedFile(const HttpResponse& response) {
  return response.headers.contains("x-linked-etag") && response.headers.contains("x-linked-size");
}

std::string EtagOf(const HttpResponse& response) {
  std::string etag = response.Header(response.headers.contains("x-linked-etag") ? "x-linked-etag" : "etag");
  if (etag.starts_with("W/")) etag.erase(0, 2);
  return std::string(Trimmed(etag, "\""));
}

}  // namespace

HubClient::HubClient(std::string repository, const std::filesystem::path& token_file)
    : repository_(std::move(repository)),
      endpoint_(ReadEndpoint()),
      token_(ReadToken(token_file)),
      http_(ReadStallSeconds()) {}

HubClient::Answer HubClient::Find(const std::string& revision, const std::string& name) {
  const HttpRequest request = {.url = Url(revision, name)};
  const HttpResponse response = SendWithRetries(request);

  const std::string error_code = response.Header("x-error-code");  // Mirrors may leave it out.
  if (response.status == 404 && (error_code.empty() || error_code == "EntryNotFound")) {
    return {.is_known_absent = !error_code.empty()};
  }
  if (!response.failure.empty() || (response.status != 200 && response.redirect.empty())) {
    Fail(response, revision, name);
  }

  const auto bad_answer = [&](std::string_view lacking) {
    return SystemError(fmt::format("{} came without {}; check that HF_ENDPOINT names a hub", request.url, lacking));
  };
  const std::string commit = response.Header("x-repo-commit");
  const std::string etag = EtagOf(response);
  const auto size =
      ParseWhole<uint64_t>(response.Header(DescribesLinkedFile(response) ? "x-linked-size" : "content-length"));
  if (!IsHexDigest(commit, kSha1Digits)) throw bad_answer("a valid X-Repo-Commit");
  if (IsHexDigest(revision, kSha1Digits) && commit != revision) throw bad_answer("the commit that was asked for");
  if (!IsHexDigest(etag, kSha1Digits) && !IsHexDigest(etag, kSha256Digits)) throw bad_answer("a hash as its ETag");
  if (!size) throw bad_answer("a size");
  return {.file = RemoteFile{name, commit, etag, *size}};
}

std::vector<ListedFile> HubClient::List(const std::string& revision) {
  std::string body;
  HttpRequest request = {
      .url = fmt::format("{}/api/models/{}/revision/{}?blobs=true", endpoint_, repository_, PercentEncode(revision))};
  request.on_body = [&](uint64_t offset, std::string_view piece) {
    if (offset + piece.size() > kMaxFileBytes) throw SystemError(fmt::format("{} sent too long a list", request.url));
    body.replace(offset, std::string::npos, piece);
  };
  const HttpResponse response = SendWithRetries(request);
  if (!response.failure.empty() || response.status != 200) Fail(response, revision, "the list of files");
  std::vector<ListedFile> files;
  try {
    const Json answer = ParseJson(body);
    for (const Json& file : answer.at("siblings")) {
      files.push_back({file.at("rfilename"), file.value("size", uint64_t{0})});
    }
  } catch (const std::exception&) {
    throw SystemError(fmt::format("{} gave no list of files; name one, as in {}:file.gguf", request.url, repository_));
  }
  std::erase_if(files, [](const ListedFile& file) { return !IsPlainPath(file.name); });
  return files;
}

void HubClient::Download(const RemoteFile& file, const std::filesystem::path& partial,
                         const DownloadProgress& progress) {
  PartialFile output(partial);
  HttpRequest request = {.url = Url(file.commit, file.name)};
  request.on_body = [&](uint64_t offset, std::string_view piece) {
    if (offset + piece.size() > file.size) {
      throw SystemError(fmt::format("{} sent more than the {} bytes that it announced", request.url, file.size));
    }
    output.Write(offset, piece);
  };
  request.on_wait = [&] {
    if (output.size() < file.size) progress(file.name, output.size(), file.size);
  };
  for (Backoff backoff; output.size() < file.size;) {
    request.first_byte = output.size();
    HttpResponse response = FollowRedirects(request);
    if (output.size() == file.size) break;
    if (response.failure.empty() && (response.status == 200 || response.status == 206)) {
      response.failure = "the file ended early";
      response.may_recover = true;
    }
    if (output.size() > request.first_byte) backoff = {};  // A link that often drops still gets there.
    if (!backoff.Wait(response)) Fail(response, file.commit, file.name);
  }
  output.Sync();
}

std::string HubClient::Url(const std::string& revision, const std::string& name) const {
  std::string url = fmt::format("{}/{}/resolve/{}", endpoint_, repository_, PercentEncode(revision));
  for (const std::filesystem::path& part : std::filesystem::path(name)) url += "/" + PercentEncode(part.string());
  return url;
}

HttpResponse HubClient::SendWithRetries(const HttpRequest& request) {
  HttpResponse response = FollowRedirects(request);
  for (Backoff backoff; retries_ && backoff.Wait(response);) response = FollowRedirects(request);
  return response;
}

HttpResponse HubClient::FollowRedirects(HttpRequest request) {
  std::map<std::string, std::string> hub_headers;  // Only the hub sends these, so later answers inherit them.
  bool at_endpoint = true;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    at_endpoint = at_endpoint && request.url.starts_with(Origin(endpoint_));
    request.bearer_token = at_endpoint ? token_ : "";
    HttpResponse response = http_.Send(request);
    for (const char* name : {"x-repo-commit", "x-linked-etag"}) {
      if (response.headers.contains(name)) hub_headers.try_emplace(name, response.Header(name));
      if (hub_headers.contains(name)) response.headers[name] = hub_headers[name];
    }
    if (response.redirect.empty() || (!request.on_body && DescribesLinkedFile(response))) return response;

    const bool stays_plain = request.url.starts_with("http://") && response.redirect.starts_with("http://");
    if (!response.redirect.starts_with("https://") && !stays_plain) {
      return {.failure = "it redirects to an address that is not https"};
    }
    request.url = response.redirect;
  }
  return {.failure = "it redirects too often"};
}

void HubClient::Fail(const HttpResponse& response, const std::string& revision, const std::string& name) const {
  const std::string what = fmt::format("cannot download {} of {} from {}", name, repository_, endpoint_);
  if (!response.failure.empty()) throw SystemError(fmt::format("{}: {}", what, response.failure));
  const std::string message = response.Header("x-error-message");
  const std::string answer =
      fmt::format("{}: HTTP {}{}", what, response.status, message.empty() ? "" : fmt::format(" ({:.400})", message));
  const auto refusal = [&](std::string_view advice) { return ModelError(fmt::format("{}; {}", answer, advice)); };
  switch (response.status) {
    case 401:  // The hub does not tell a private repository from none.
      throw refusal(token_.empty() ? "check the name, or set HF_TOKEN if the model is private or gated"
                                   : "check the name, and that HF_TOKEN or the saved token is valid");
    case 403:
      throw refusal("access is denied; for a gated model, accept its terms on the hub and set HF_TOKEN");
    case 404:
      throw refusal(
          fmt::format("check the name and the revision, {}{}", revision,
                      IsHexDigest(revision, kSha1Digits) ? "; rote pull moves on from a commit that is gone" : ""));
    default:
      const std::optional<int64_t> seconds = SecondsAsked(response);
      throw SystemError(fmt::format("{}; try again {}", answer, seconds ? fmt::format("in {} s", *seconds) : "later"));
  }
}

}  // namespace rote
