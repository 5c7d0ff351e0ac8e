#include "engine/server/server.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <nlohmann/json.hpp>
#include <thread>

#include "engine/server/access.h"
#include "engine/server/metrics.h"
#include "engine/server/refusal.h"
#include "engine/server/responses.h"

namespace rote {
namespace {

constexpr size_t kMostBodyBytes = size_t{64} << 20;
constexpr size_t kMostHeldBytes = size_t{2} << 30;
constexpr int kSpareConnections = 1024;  // For those that are idle, or are being refused.

Refusal TooLarge() {
  return {413, "request_too_large", fmt::format("the body is over {}", FormatBytes(kMostBodyBytes))};
}

// A refused body is still read, as many clients look for no answer until they have sent it.
std::string ReadBody(const ServedRequest& request, Admission::Pass& pass) {
  std::string body;
  std::optional<Refusal> refusal;
  const bool is_whole = request.read_body([&](std::string_view bytes) {
    if (refusal) return;
    try {
      if (body.size() + bytes.size() > kMostBodyBytes) throw TooLarge();
      pass.Hold(bytes.size());
      body += bytes;
    } catch (const Refusal& cause) {
      refusal = cause;
    }
  });
  if (refusal) throw Refusal(*refusal);
  if (!request.header("Content-Encoding").empty()) throw Refusal(415, "invalid_request", "send the body uncompressed");
  if (!is_whole) throw InputError("the body did not arrive whole");
  if (body.empty()) throw InputError("the request has no JSON body");
  return body;
}

void ExpectMethod(const ServedRequest& request, std::string_view method) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return;
  throw Refusal(405, "method_not_allowed", fmt::format("{} takes {}", AbridgeJson(request.path), method));
}

std::string BodyForBadHttp(int status) {
  return ErrorResponse(status == 413 ? TooLarge() : Refusal(status, "invalid_request", "the request is no valid HTTP"))
      .body;
}

}  // namespace

Server::Server(HttpServer& http, Engine& engine, ServerSettings settings)
    : http_(&http),
      settings_(std::move(settings)),
      started_(std::time(nullptr)),
      admission_(engine.max_batch() + settings_.max_queue, kMostHeldBytes),
      dispatcher_(engine),
      reader_(*settings_.model, settings_.context, settings_.defaults),
      // A decoded picture, or a parsed body, can take hundreds of megabytes.
      resolving_(std::clamp(std::thread::hardware_concurrency(), 4U, 8U)) {
  http.Start({.most_connections = engine.max_batch() + settings_.max_queue + kSpareConnections,
              .idle_time = settings_.idle_time,
              .most_body_bytes = 4 * kMostBodyBytes,
              .answer = std::bind_front(&Server::Answer, this),
              .body_for_bad_http = BodyForBadHttp,
              .on_response = std::bind_front(&Server::NoteResponse, this)});
}

Server::~Server() { http_->Stop(); }

void Server::Step() {
  try {
    dispatcher_.Step();
  } catch (const std::exception& failure) {
    Close();
    dispatcher_.Fail(SystemError(failure.what()));
    throw;
  }
}

ServedResponse Server::Answer(const ServedRequest& request) {
  try {
    if (IsLoopback(http_->address())) RefuseWebPages(request.header("Host"), request.header("Origin"), settings_.host);
    if (!settings_.api_key.empty() && request.path != "/health") {
      CheckApiKey(request.header("Authorization"), settings_.api_key);
    }
    return Route(request);
  } catch (const std::exception& failure) {
    return ErrorResponse(failure);
  }
}

ServedResponse Server::Route(const ServedRequest& request) {
  const std::string& path = request.path;
  if (const std::optional<Endpoint> endpoint = FindEndpoint(path)) {
    ExpectMethod(request, "POST");
    return Complete(request, *endpoint);
  }
  const auto get = [&](const Json& body) {
    ExpectMethod(request, "GET");
    return ServedResponse{.body = DumpJson(body)};
  };
  if (path == "/v1/models") return get({{"object", "list"}, {"data", Json::array({ModelJson()})}});
  if (path == "/v1/models/" + settings_.model_name) return get(ModelJson());
  if (path == "/health") {
    admission_.RefuseIfClosed();
    return get({{"status", "ok"}});
  }
  if (path == "/metrics") {
    ExpectMethod(request, "GET");
    const std::scoped_lock lock(mutex_);
    return {.content_type = "text/plain; version=0.0.4",
            .body = FormatMetrics(dispatcher_.state(), requests(), responses_)};
  }
  throw Refusal(404, "not_found",
                fmt::format("rote does not serve {}; it has /v1/chat/completions, /v1/completions, /v1/models, /health "
                            "and /metrics",
                            AbridgeJson(path)));
}

ServedResponse Server::Complete(const ServedRequest& request, Endpoint endpoint) {
  auto pass = std::make_unique<Admission::Pass>(admission_);
  ApiCall call = ReadCall(request, endpoint, *pass);
  NoteModel(call.model);
  const auto exchange =
      std::make_shared<Exchange>(std::move(pass), std::move(call), *settings_.model->tokenizer, settings_.model_name);
  if (!exchange->reply().is_complete()) dispatcher_.Submit(exchange->ticket());
  return AwaitResponse(exchange, request.has_left);
}

ApiCall Server::ReadCall(const ServedRequest& request, Endpoint endpoint, Admission::Pass& pass) {
  const std::string body = ReadBody(request, pass);
  const std::scoped_lock turn(resolving_);
  return reader_.Read(endpoint, body, [&](size_t bytes) { pass.Hold(bytes); });
}

Json Server::ModelJson() const {
  return {{"id", settings_.model_name},
          {"object", "model"},
          {"created", started_},
          {"owned_by", "rote"},
          {"max_model_len", settings_.context}};
}

void Server::NoteModel(const JsonText& name) {
  if (name.is_null() || name.Unquoted() == settings_.model_name) return;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(has_warned_of_model_, true)) return;
  settings_.warn(fmt::format("requests that name the model {}, or any other, are answered by {}", name.Abridged(),
                             settings_.model_name));
}

void Server::NoteResponse(std::string_view method, std::string_view path, int status) {
  settings_.trace(fmt::format("{} {}", status, AbridgeJson(fmt::format("{} {}", method, path))));
  const std::scoped_lock lock(mutex_);
  ++responses_[status];
}

}  // namespace rote
