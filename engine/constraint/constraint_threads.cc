#include "engine/constraint/constraint_threads.h"

#include <algorithm>
#include <exception>
#include <unordered_map>
#include <vector>

#include "kernels/cpu/machine.h"

namespace rote {

// Beside a GPU the cores are idle, and masks must be ready before its short forward pass ends.
int ConstraintThreads::CountFor(int rows, const Backend& backend) {
  constexpr int kRowsPerThread = 16;
  constexpr int kMostThreads = 12;
  if (!backend.Info().queues_work) return 1;
  return std::clamp(std::min(cpu::UsableCores(cpu::AllowedCpus()), rows / kRowsPerThread), 1, kMostThreads);
}

void ConstraintThreads::ForEachRow(std::span<const Constraint* const> rows, const std::function<void(size_t)>& work) {
  struct Group {
    std::vector<size_t> rows;
    std::exception_ptr failure;
  };
  std::vector<Group> groups;
  std::unordered_map<const Constraint*, size_t> group_of;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (rows[row] == nullptr) continue;
    const auto [entry, is_new] = group_of.try_emplace(rows[row], groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].rows.push_back(row);
  }

  threads_.Run(static_cast<int>(groups.size()), [&](int group, int) {
    try {
      std::ranges::for_each(groups[group].rows, work);
    } catch (...) {
      groups[group].failure = std::current_exception();
    }
  });
  for (const Group& group : groups) {
    if (group.failure) std::rethrow_exception(group.failure);
  }
}

}  // namespace rote
