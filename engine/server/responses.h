#ifndef ROTE_ENGINE_SERVER_RESPONSES_H_
#define ROTE_ENGINE_SERVER_RESPONSES_H_

#include <exception>
#include <functional>
#include <memory>
#include <string>

#include "engine/server/admission.h"
#include "engine/server/http.h"
#include "engine/server/reply.h"

// From answers and errors to HTTP.
namespace rote {

// A call in progress, on its client's thread. Its end frees all that the call holds.
class Exchange {
 public:
  Exchange(std::unique_ptr<Admission::Pass> pass, ApiCall call, const Tokenizer& tokenizer,
           const std::string& model_name);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { ticket_->Close(); }

  [[nodiscard]] const std::shared_ptr<Ticket>& ticket() const { return ticket_; }
  Reply& reply() { return reply_; }
  // Waits until the reply has news, or is complete. Throws Error if a sequence failed or the client has left.
  void Await(const std::function<bool()>& has_left);

 private:
  std::unique_ptr<Admission::Pass> pass_;
  std::shared_ptr<Ticket> ticket_;
  Reply reply_;
};

// Waits for the whole answer, or for the start of a stream, so that an early error has its own status.
ServedResponse AwaitResponse(const std::shared_ptr<Exchange>& exchange, const std::function<bool()>& has_left);

// In OpenAI's shape.
ServedResponse ErrorResponse(const std::exception& failure);

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_RESPONSES_H_
