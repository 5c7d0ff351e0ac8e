#ifndef ROTE_ENGINE_SERVER_SERVER_H_
#define ROTE_ENGINE_SERVER_SERVER_H_

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <string>

#include "engine/server/admission.h"
#include "engine/server/api_call.h"
#include "engine/server/dispatcher.h"
#include "engine/server/http.h"
#include "engine/server/turns.h"

namespace rote {

struct ServerSettings {
  const Model* model = nullptr;  // It has a tokenizer.
  std::string model_name;
  RequestFields defaults;
  int context = 0;
  std::string host;     // As the user named it.
  std::string api_key;  // Empty if none is needed.
  int max_queue = 0;    // Requests beyond the engine's batch.
  std::chrono::seconds idle_time{};
  // Both are called from any thread, and with nothing of a prompt.
  std::function<void(const std::string& message)> warn;
  std::function<void(const std::string& message)> trace;
};

// OpenAI's API for one engine. A connection's thread reads, resolves and formats, so the engine's only steps.
class Server {
 public:
  // It answers from now until it is destroyed, as long as Step is called.
  Server(HttpServer& http, Engine& engine, ServerSettings settings);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  // If it throws, the clients have been told why.
  void Step();
  // Refuses new requests.
  void Close() { admission_.Close(); }
  [[nodiscard]] int requests() const { return admission_.requests(); }

 private:
  ServedResponse Answer(const ServedRequest& request);
  ServedResponse Route(const ServedRequest& request);
  ServedResponse Complete(const ServedRequest& request, Endpoint endpoint);
  ApiCall ReadCall(const ServedRequest& request, Endpoint endpoint, Admission::Pass& pass);
  [[nodiscard]] Json ModelJson() const;
  void NoteModel(const JsonText& name);
  void NoteResponse(std::string_view method, std::string_view path, int status);

  HttpServer* http_;
  ServerSettings settings_;
  int64_t started_;
  Admission admission_;
  Dispatcher dispatcher_;
  ApiCallReader reader_;
  Turns resolving_;

  std::mutex mutex_;  // For the rest.
  std::map<int, int64_t> responses_;
  bool has_warned_of_model_ = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_SERVER_H_
