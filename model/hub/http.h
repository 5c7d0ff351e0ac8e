#ifndef ROTE_MODEL_HUB_HTTP_H_
#define ROTE_MODEL_HUB_HTTP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace rote {

struct HttpRequest {
  std::string url;
  std::string bearer_token;  // Empty: none.
  uint64_t first_byte = 0;
  // Receives the body of a 200 or 206 answer, each piece with its offset in the file. Without it the request is a HEAD.
  std::function<void(uint64_t offset, std::string_view piece)> on_body;
  std::function<void()> on_wait;  // Optional. Called at least once a second.
};

struct HttpResponse {
  std::string failure;       // Why the exchange broke off; empty if it did not.
  bool may_recover = false;  // Whether the same request may do better later.
  int status = 0;
  std::string redirect;                        // An absolute URL, or empty.
  std::map<std::string, std::string> headers;  // Names are in lower case.

  [[nodiscard]] std::string Header(const std::string& name) const;  // Empty if absent.
};

// Makes one exchange at a time over libcurl, and keeps connections open between them. It follows no redirects, so that
// the caller decides who sees the token. What a request's callbacks throw passes through.
class HttpClient {
 public:
  explicit HttpClient(int stall_seconds);

  HttpResponse Send(const HttpRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> curl_;
  bool was_answered_ = false;
};

// Escapes all but letters, digits and "-._~".
std::string PercentEncode(std::string_view text);

}  // namespace rote

#endif  // ROTE_MODEL_HUB_HTTP_H_
