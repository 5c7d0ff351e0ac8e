#include "engine/server/http.h"

// The default of 5 makes clients that come together wait a second for their packets to be sent again.
#define CPPHTTPLIB_LISTEN_BACKLOG 4096
// Each idle connection wakes this often to look for a stop.
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 200000
#include <fmt/core.h>
#include <httplib.h>
#include <sys/resource.h>

#include <future>
#include <list>

#include "kernels/error.h"

namespace rote {
namespace {

// httplib's own pool can leave a connection waiting behind another's long answer.
class ConnectionThreads final : public httplib::TaskQueue {
 public:
  explicit ConnectionThreads(int most) : most_(most) {}

  bool enqueue(std::function<void()> serve) override {
    std::erase_if(threads_, [](const std::future<void>& thread) {
      return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (std::ssize(threads_) >= most_) return false;
    try {
      threads_.push_back(std::async(std::launch::async, std::move(serve)));
    } catch (const std::system_error&) {
      return false;
    }
    return true;
  }

  void shutdown() override { threads_.clear(); }

 private:
  int most_;
  std::list<std::future<void>> threads_;
};

void RaiseFileLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

ServedRequest RequestOf(const httplib::Request& request) {
  return {.method = request.method,
          .path = request.path,
          .header = [&request](const std::string& name) { return request.get_header_value(name); },
          .read_body = [](const ByteTaker& /*take*/) { return true; },
          .has_left = request.is_connection_closed};
}

void Respond(ServedResponse given, httplib::Response& response) {
  response.status = given.status;
  for (const auto& [name, value] : given.headers) response.set_header(name, value);
  if (!given.stream) return response.set_content(std::move(given.body), given.content_type);
  response.set_chunked_content_provider(
      given.content_type, [stream = std::move(given.stream)](size_t /*offset*/, httplib::DataSink& sink) {
        stream([&](std::string_view bytes) { return bytes.empty() || sink.write(bytes.data(), bytes.size()); });
        sink.done();
        return true;
      });
}

}  // namespace

struct HttpServer::Listener {
  httplib::Server server;
  Settings settings;
  int socket = -1;
  std::future<bool> accepting;
};

HttpServer::HttpServer(const std::string& host, int port) : listener_(std::make_unique<Listener>()) {
  // httplib's default, SO_REUSEPORT, would let a second server, with another model, share the port unnoticed.
  listener_->server.set_socket_options([this](int socket) {
    httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    listener_->socket = socket;
  });
  listener_->server.set_tcp_nodelay(true);
  if (!listener_->server.bind_to_port(host, port)) {
    const std::string cause = listener_->socket < 0 ? "the name is unknown" : std::generic_category().message(errno);
    throw SystemError(
        fmt::format("cannot listen on {} port {}: {}; choose another --host or --port", host, port, cause));
  }
  httplib::detail::get_local_ip_and_port(listener_->socket, address_, port_);
}

HttpServer::~HttpServer() { Stop(); }

void HttpServer::Start(Settings settings) {
  using Handled = httplib::Server::HandlerResponse;
  RaiseFileLimit();
  const Settings& kept = listener_->settings = std::move(settings);
  httplib::Server& server = listener_->server;
  server.new_task_queue = [&kept] { return new ConnectionThreads(kept.most_connections); };  // It takes ownership.
  server.set_keep_alive_timeout(kept.idle_time).set_read_timeout(kept.idle_time).set_write_timeout(kept.idle_time);
  server.set_keep_alive_max_count(std::numeric_limits<int>::max()).set_payload_max_length(kept.most_body_bytes);

  // Every request reaches `answer` before its body is read.
  server.set_pre_routing_handler([&kept](const httplib::Request& request, httplib::Response& response) {
    const bool has_body = request.has_header("Content-Length") || request.has_header("Transfer-Encoding");
    if (request.method == "POST" && has_body && !request.is_multipart_form_data()) return Handled::Unhandled;
    Respond(kept.answer(RequestOf(request)), response);
    return Handled::Handled;
  });
  server.Post("[^]*", [&kept](const httplib::Request& request, httplib::Response& response,
                              const httplib::ContentReader& reader) {
    ServedRequest posted = RequestOf(request);
    posted.read_body = [&](const ByteTaker& take) {
      return reader([&](const char* bytes, size_t size) {
        take({bytes, size});
        return true;
      });
    };
    Respond(kept.answer(posted), response);
  });
  server.set_error_handler([&kept](const httplib::Request& /*request*/, httplib::Response& response) {
    if (response.body.empty()) response.set_content(kept.body_for_bad_http(response.status), "application/json");
  });
  server.set_logger([&kept](const httplib::Request& request, const httplib::Response& response) {
    kept.on_response(request.method, request.path, response.status);
  });
  listener_->accepting = std::async(std::launch::async, [&server] { return server.listen_after_bind(); });
  server.wait_until_ready();
}

void HttpServer::Stop() {
  if (!listener_->accepting.valid()) return;
  listener_->server.stop();
  listener_->accepting.get();
}

}  // namespace rote
