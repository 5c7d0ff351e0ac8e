#ifndef ROTE_MODEL_CHAT_FAILURE_H_
#define ROTE_MODEL_CHAT_FAILURE_H_

#include <cstddef>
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

// The most characters in a string, in the output, or in a container with all that it holds.
inline constexpr size_t kMaxSize = size_t{1} << 26;
inline constexpr size_t kMaxItems = size_t{1} << 22;
// Of syntax trees and of values, which are walked and destroyed by recursion.
inline constexpr int kMaxDepth = 256;

// Bounds the time and memory of one rendering. The unit of work is a character read or written.
class Budget {
 public:
  Budget(size_t allowance, size_t input_size) : left_(allowance + (kPerInputCharacter * input_size)) {}

  void Spend(size_t work) {
    if (work > left_) Fail("the template takes too many steps");
    left_ -= work;
  }
  void Step(size_t count = 1) { Spend(count * kPerStep); }

 private:
  static constexpr size_t kPerInputCharacter = 128;
  static constexpr size_t kPerStep = 16;

  size_t left_;
};

// Counts one level of recursion for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit) : depth_(depth) {
    if (depth_ >= limit) Fail("the template nests or recurses too deeply");
    ++depth_;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace rote::jinja

#endif  // ROTE_MODEL_CHAT_FAILURE_H_
