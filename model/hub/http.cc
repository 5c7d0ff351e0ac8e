#include "model/hub/http.h"

#include <curl/curl.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <array>
#include <exception>

#include "kernels/error.h"
#include "model/support/ascii.h"

namespace rote {
namespace {

using CurlLong = long;  // NOLINT(google-runtime-int): the type of libcurl's numeric options.

constexpr int kConnectSeconds = 15;
constexpr size_t kMaxOtherBytes = size_t{1} << 20;  // Of headers, and of the body of an error or a redirect.

// Loaded for the first download, so that rote starts without it and the thirty libraries that it needs.
struct CurlLibrary {
  CurlLibrary() : handle(dlopen("libcurl.so.4", RTLD_LAZY)) {}

  template <typename Function>
  Function* Find(const char* name) const {
    void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
    if (function != nullptr) return reinterpret_cast<Function*>(function);
    throw SystemError(fmt::format("downloads need libcurl; install it (Debian's libcurl4): {}", dlerror()));
  }

  void* handle;
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name of a member.
#define ROTE_FROM_CURL(name) decltype(&curl_##name) name = Find<decltype(curl_##name)>("curl_" #name)
  ROTE_FROM_CURL(easy_init);
  ROTE_FROM_CURL(easy_cleanup);
  ROTE_FROM_CURL(easy_setopt);
  ROTE_FROM_CURL(easy_getinfo);
  ROTE_FROM_CURL(easy_perform);
  ROTE_FROM_CURL(easy_strerror);
  ROTE_FROM_CURL(slist_append);
  ROTE_FROM_CURL(slist_free_all);
#undef ROTE_FROM_CURL
};

const CurlLibrary& Curl() {
  static const CurlLibrary kLibrary;
  return kLibrary;
}

// The state that libcurl's callbacks share.
struct Exchange {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  uint64_t body_bytes = 0;
  size_t other_bytes = 0;
  std::exception_ptr thrown;

  [[nodiscard]] int Status() const {
    CurlLong status = 0;
    Curl().easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  // Whether to go on.
  bool CountOther(size_t bytes) { return (other_bytes += bytes) <= kMaxOtherBytes; }

  // Exceptions must not unwind through C.
  bool Try(const std::function<void()>& action) {
    try {
      action();
    } catch (...) {
      thrown = std::current_exception();
    }
    return thrown == nullptr;
  }
};

size_t OnHeader(char* data, size_t /*one*/, size_t size, void* state) {
  auto& exchange = *static_cast<Exchange*>(state);
  const std::string_view line(data, size);
  const auto keep = [&] {
    if (line.starts_with("HTTP/")) exchange.response.headers.clear();  // What came before was a proxy's.
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    exchange.response.headers[AsciiLowerCase(Trimmed(line.substr(0, colon)))] = Trimmed(line.substr(colon + 1));
  };
  return exchange.CountOther(size) && exchange.Try(keep) ? size : 0;
}

size_t OnBody(char* data, size_t /*one*/, size_t size, void* state) {
  auto& exchange = *static_cast<Exchange*>(state);
  const int status = exchange.Status();
  if (status != 200 && status != 206) return exchange.CountOther(size) ? size : 0;
  // A server may ignore the range and send the whole file.
  const uint64_t offset = (status == 206 ? exchange.request.first_byte : 0) + exchange.body_bytes;
  exchange.body_bytes += size;
  return exchange.Try([&] { exchange.request.on_body(offset, {data, size}); }) ? size : 0;
}

int OnWait(void* state, curl_off_t /*total*/, curl_off_t /*done*/, curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  auto& exchange = *static_cast<Exchange*>(state);
  return !exchange.request.on_wait || exchange.Try(exchange.request.on_wait) ? 0 : 1;
}

bool MayRecover(CURLcode code, int status, bool was_answered) {
  switch (code) {
    case CURLE_OK:
      return status == 408 || status == 429 || status >= 500;
    case CURLE_COULDNT_CONNECT:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
      return was_answered;  // A machine with no network should hear so at once.
    case CURLE_GOT_NOTHING:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_SSL_CONNECT_ERROR:
      return true;
    default:
      return false;
  }
}

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(int stall_seconds) : curl_(Curl().easy_init(), Curl().easy_cleanup) {
  CURL* curl = curl_.get();
  if (curl == nullptr) throw SystemError("cannot start libcurl");
  Curl().easy_setopt(curl, CURLOPT_USERAGENT, "rote");
  Curl().easy_setopt(curl, CURLOPT_BUFFERSIZE, CurlLong{512} << 10);
  Curl().easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CurlLong{kConnectSeconds});
  Curl().easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, CurlLong{1});
  Curl().easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, CurlLong{stall_seconds});
  Curl().easy_setopt(curl, CURLOPT_NOPROGRESS, CurlLong{0});
  Curl().easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  Curl().easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  Curl().easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnWait);
  // The curl program reads these, but the library does not. The last one that is set wins.
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    const std::string bundle = EnvironmentVariable(variable);
    if (!bundle.empty()) Curl().easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }
}

HttpResponse HttpClient::Send(const HttpRequest& request) {
  CURL* curl = curl_.get();
  Exchange exchange = {curl, request};
  const std::string authorization = "Authorization: Bearer " + request.bearer_token;
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      request.bearer_token.empty() ? nullptr : Curl().slist_append(nullptr, authorization.c_str()),
      Curl().slist_free_all);
  const std::string range = fmt::format("{}-", request.first_byte);
  std::array<char, CURL_ERROR_SIZE> detail = {};

  Curl().easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  Curl().easy_setopt(curl, request.on_body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, CurlLong{1});
  Curl().easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  Curl().easy_setopt(curl, CURLOPT_RANGE, request.first_byte > 0 ? range.c_str() : nullptr);
  Curl().easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  for (const CURLoption option : {CURLOPT_HEADERDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA}) {
    Curl().easy_setopt(curl, option, &exchange);
  }
  const CURLcode code = Curl().easy_perform(curl);
  Curl().easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (exchange.thrown) std::rethrow_exception(exchange.thrown);

  HttpResponse& response = exchange.response;
  response.status = exchange.Status();
  if (code != CURLE_OK) response.failure = Trimmed(detail[0] != '\0' ? detail.data() : Curl().easy_strerror(code));
  if (exchange.other_bytes > kMaxOtherBytes) {
    response.failure = fmt::format("its answer, HTTP {}, has over {} that is not the file", response.status,
                                   FormatBytes(kMaxOtherBytes));
  }
  response.may_recover = MayRecover(code, response.status, was_answered_);
  was_answered_ |= response.status != 0;
  const char* redirect = nullptr;
  Curl().easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  return std::move(response);
}

std::string PercentEncode(std::string_view text) {
  std::string encoded;
  for (const char& c : text) {
    encoded += IsWord({&c, 1}, "-._~") ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

}  // namespace rote
