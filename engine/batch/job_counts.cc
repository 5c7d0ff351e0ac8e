#include "engine/batch/job_counts.h"

#include <algorithm>

#include "engine/batch/record.h"
#include "engine/constraint/constraint.h"

namespace rote {
namespace {

void CountChoices(const Task& task, JobCounts& counts) {
  constexpr size_t kMostCounted = 10'000;
  const Constraint* constraint = task.requests[0].constraint.get();
  if (constraint == nullptr || !constraint->is_choices()) return;
  // A choice that no answer takes is listed too.
  if (counts.by_choice.empty()) {
    for (const std::string& choice : constraint->choices()) counts.by_choice[choice] = 0;
  }
  for (const std::string& answer : AnswersOf(task)) {
    ++counts.with_choices;
    if (counts.by_choice.size() < kMostCounted || counts.by_choice.contains(answer)) ++counts.by_choice[answer];
  }
}

}  // namespace

void JobCounts::Add(const Task& task) {
  if (task.ends_row) ++rows;
  if (task.error) {
    ++failed;
    return;
  }
  CountChoices(task, *this);
  if (task.saved) {
    ++kept;
    if (task.ends_row) ++kept_rows;
    return;
  }
  ++generated;
  const auto is_cut_short = [](const Result& result) { return result.finish_reason == FinishReason::kLength; };
  if (std::ranges::any_of(task.results, is_cut_short)) ++cut_short;
  if (std::ranges::any_of(task.results, &Result::reached_budget)) ++reached_budget;
}

}  // namespace rote
