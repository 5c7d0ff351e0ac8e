#ifndef ROTE_MODEL_JINJA_FAILURE_H_
#define ROTE_MODEL_JINJA_FAILURE_H_

#include <cstdint>
#include <stdexcept>
#include <string>

namespace rote::jinja {

// Why a template could not be parsed or rendered. ChatTemplate turns it into one of rote's errors.
struct Failure : std::runtime_error {
  enum class Cause : uint8_t { kInvalid, kUnsupported, kRaised };

  Failure(Cause why, const std::string& message, int at = 0) : std::runtime_error(message), cause(why), line(at) {}

  Cause cause;
  int line;  // 0 until it is known.
};

// For what Jinja refuses too, and for the limits.
[[noreturn]] inline void Fail(const std::string& message, int line = 0) {
  throw Failure(Failure::Cause::kInvalid, message, line);
}

// For what Jinja may be able to do, but this subset cannot.
[[noreturn]] inline void Unsupported(const std::string& what, int line = 0) {
  throw Failure(Failure::Cause::kUnsupported, what + " is not supported", line);
}

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_FAILURE_H_
