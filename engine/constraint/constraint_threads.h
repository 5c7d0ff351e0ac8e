#ifndef ROTE_ENGINE_CONSTRAINT_CONSTRAINT_THREADS_H_
#define ROTE_ENGINE_CONSTRAINT_CONSTRAINT_THREADS_H_

#include <cstddef>
#include <functional>
#include <span>

#include "engine/constraint/constraint.h"
#include "kernels/backend.h"
#include "kernels/cpu/thread_pool.h"

namespace rote {

// Matches for several rows at once. Rows with one constraint share a thread, as matching adds to its automaton.
class ConstraintThreads {
 public:
  explicit ConstraintThreads(int threads) : threads_(threads) {}

  static int CountFor(int rows, const Backend& backend);

  // Calls work(row) for each row whose constraint is not null, and passes on what it throws.
  void ForEachRow(std::span<const Constraint* const> rows, const std::function<void(size_t row)>& work);

 private:
  cpu::ThreadPool threads_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_CONSTRAINT_THREADS_H_
