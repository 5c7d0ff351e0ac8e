#ifndef ROTE_ENGINE_SERVER_HTTP_H_
#define ROTE_ENGINE_SERVER_HTTP_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// A plain face on cpp-httplib, which is slow to compile.
namespace rote {

using ByteTaker = std::function<void(std::string_view bytes)>;

struct ServedRequest {
  std::string method;
  std::string path;
  std::function<std::string(const std::string& name)> header;  // Empty if it is absent.
  // Only for a POST. Returns false unless the whole body came.
  std::function<bool(const ByteTaker& take)> read_body;
  std::function<bool()> has_left;  // The client. A stream may keep this one.
};

struct ServedResponse {
  using Writer = std::function<bool(std::string_view bytes)>;  // False if the client has left, or does not read.

  int status = 200;
  std::string content_type = "application/json";
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
  std::function<void(const Writer& write)> stream;  // In place of the body. It does not throw.
};

// A socket, and a thread for each of its connections.
class HttpServer {
 public:
  struct Settings {
    int most_connections = 0;  // One more is closed at once.
    std::chrono::seconds idle_time{};
    size_t most_body_bytes = 0;                                          // Longer ones are not even read to their end.
    std::function<ServedResponse(const ServedRequest& request)> answer;  // It does not throw.
    std::function<std::string(int status)> body_for_bad_http;
    std::function<void(std::string_view method, std::string_view path, int status)> on_response;
  };

  // Takes the port, or with 0 a free one. Clients wait until Start. Throws SystemError.
  HttpServer(const std::string& host, int port);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  [[nodiscard]] const std::string& address() const { return address_; }  // Numeric.
  [[nodiscard]] int port() const { return port_; }

  void Start(Settings settings);
  // Waits for the connections to end.
  void Stop();

 private:
  struct Listener;

  std::unique_ptr<Listener> listener_;
  std::string address_;
  int port_ = 0;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_HTTP_H_
