#ifndef ROTE_ENGINE_SERVER_REFUSAL_H_
#define ROTE_ENGINE_SERVER_REFUSAL_H_

#include <string>
#include <string_view>

#include "kernels/error.h"

namespace rote {

// The server's own reason not to take a request.
class Refusal : public Error {
 public:
  Refusal(int status, std::string_view code, const std::string& message) : Error(code, message), status_(status) {}

  [[nodiscard]] int status() const { return status_; }  // Of HTTP.

 private:
  int status_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_SERVER_REFUSAL_H_
