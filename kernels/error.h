#ifndef ROTE_KERNELS_ERROR_H_
#define ROTE_KERNELS_ERROR_H_

#include <stdexcept>
#include <string>
#include <string_view>

namespace rote {

// Every message is one line that names the file, key or value, and says what to do where that is not plain.
class Error : public std::runtime_error {
 public:
  Error(std::string_view code, const std::string& message) : std::runtime_error(message), code_(code) {}

  // The `code` of an error record.
  [[nodiscard]] std::string_view code() const { return code_; }

 private:
  std::string_view code_;  // Always a literal.
};

// Bad flags or input: exit code 2. Every other Error is exit code 3.
class InputError : public Error {
 public:
  explicit InputError(const std::string& message, std::string_view code = "invalid_request") : Error(code, message) {}
};

// The model's files are missing, damaged or unsupported, or its output is not finite.
class ModelError : public Error {
 public:
  explicit ModelError(const std::string& message) : Error("model_error", message) {}
};

class OutOfMemoryError : public Error {
 public:
  explicit OutOfMemoryError(const std::string& message) : Error("out_of_memory", message) {}
};

// The device, the network or a write failed.
class SystemError : public Error {
 public:
  explicit SystemError(const std::string& message) : Error("system_error", message) {}
};

[[noreturn]] void AbortOnBrokenInvariant(const char* invariant, const char* file, int line);

// For faults in rote itself. Anything that input can cause throws an Error instead.
inline void Require(bool holds, const char* invariant, const char* file = __builtin_FILE(),
                    int line = __builtin_LINE()) {
  if (!holds) AbortOnBrokenInvariant(invariant, file, line);
}

// "1.5 GiB", for messages.
std::string FormatBytes(size_t bytes);

}  // namespace rote

#endif  // ROTE_KERNELS_ERROR_H_
