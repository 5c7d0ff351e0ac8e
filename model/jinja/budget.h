#ifndef ROTE_MODEL_JINJA_BUDGET_H_
#define ROTE_MODEL_JINJA_BUDGET_H_

#include <cstddef>
#include <memory>
#include <vector>

#include "model/jinja/failure.h"

// The limits on what a template may do. Each fails with a message that gives its number.
namespace rote::jinja {

// The most characters in a string, or in a container with all that it holds.
inline constexpr size_t kMaxSize = size_t{1} << 25;
inline constexpr size_t kMaxItems = size_t{1} << 22;
// Of syntax trees and of values, which are walked and destroyed by recursion.
inline constexpr int kMaxDepth = 256;

// Bounds the time and memory of this thread's rendering while it lives. It belongs to the thread so that the allocator
// and the string functions can draw on it, and no filter, method or operator has to remember to.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();
};

// From now on, and until the budget ends.
void LimitSteps(size_t steps);

// A step takes about as long as evaluating a node, or copying this many characters.
inline constexpr size_t kCharactersPerStep = 16;

void Spend(size_t characters);
inline void Step(size_t count = 1) { Spend(count * kCharactersPerStep); }

// Taking memory also pays for filling it.
void TakeMemory(size_t bytes);
void ReturnMemory(size_t bytes);

// The allocator of everything whose size a template decides.
template <typename T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <typename Other>
  explicit(false) Metered(Metered<Other> /*other*/) {}

  T* allocate(size_t count) {
    TakeMemory(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* block, size_t count) {
    ReturnMemory(count * sizeof(T));
    std::allocator<T>().deallocate(block, count);
  }
  bool operator==(const Metered&) const = default;
};

template <typename T>
using Vector = std::vector<T, Metered<T>>;

template <typename T>
std::shared_ptr<T> Share(T object) {
  return std::allocate_shared<T>(Metered<T>(), std::move(object));
}

// Counts one level of recursion for as long as it lives.
class Nesting {
 public:
  Nesting(int& depth, int limit);
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_BUDGET_H_
