// The expressions that are kept as tables, and unfolded only as far as an answer goes.

#include <algorithm>
#include <bit>
#include <deque>

#include "engine/constraint/expressions.h"
#include "kernels/error.h"

namespace rote {
namespace {

uint64_t Joined(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

// Breadth first, from the junctions that accept.
std::vector<uint32_t> FewestSteps(std::span<const Expressions::Junction> junctions) {
  std::vector<std::vector<uint32_t>> sources(junctions.size());
  std::vector<uint32_t> fewest(junctions.size(), kUnbounded);
  std::deque<uint32_t> open;
  for (uint32_t from = 0; from < junctions.size(); ++from) {
    for (const auto& step : junctions[from].steps) sources[step.to].push_back(from);
    if (junctions[from].accepts) fewest[open.emplace_back(from)] = 0;
  }
  for (; !open.empty(); open.pop_front()) {
    for (const uint32_t from : sources[open.front()]) {
      if (fewest[from] == kUnbounded) fewest[open.emplace_back(from)] = fewest[open.front()] + 1;
    }
  }
  return fewest;
}

}  // namespace

Expression Expressions::Paths(std::vector<Junction> junctions, Counts steps) {
  constexpr size_t kMaxWork = 1'000'000;
  size_t size = 0;
  for (const Junction& junction : junctions) size += 1 + junction.steps.size();
  if (size * steps.min > kMaxWork) {
    throw InputError("a pattern or format with so high a minLength would take too long to compile");
  }
  work_ += size * (1 + steps.min);

  const auto first = static_cast<uint32_t>(path_starts_.size());
  for (size_t index = 0; const uint32_t fewest : FewestSteps(junctions)) {
    for (Junction::Step& step : junctions[index].steps) step.to += first;
    path_starts_.push_back({std::move(junctions[index++]), {fewest}});
  }
  for (uint32_t least = 1; least <= steps.min; ++least) {
    for (PathStart& start : std::span(path_starts_).subspan(first)) {
      uint32_t fewest = kUnbounded;
      for (const auto& step : start.junction.steps) {
        fewest = std::min(fewest, path_starts_[step.to].fewest_steps[least - 1]);
      }
      start.fewest_steps.push_back(fewest == kUnbounded ? fewest : fewest + 1);
    }
  }
  return PathsFrom(first, steps);
}

bool Expressions::HasPath(uint32_t start, Counts steps) const {
  const uint32_t fewest = path_starts_[start].fewest_steps[steps.min];
  return fewest != kUnbounded && fewest <= steps.max;
}

Expression Expressions::PathsFrom(uint32_t start, Counts steps) {
  if (!HasPath(start, steps)) return kNoText;
  const Expression paths = Intern({.kind = Kind::kPaths, .a = start, .min = steps.min, .max = steps.max});
  return facts_[paths].first.none() ? kEmptyText : paths;
}

Expression Expressions::Distinct(std::vector<Expression> items, Expression separator, Counts count) {
  Require(items.size() <= kMostDistinctItems, "each item has a bit");
  count = {std::max(count.min, 1U), std::min(count.max, static_cast<uint32_t>(items.size()))};
  if (count.min > count.max) return kNoText;
  item_lists_.push_back({std::move(items), separator, count});
  return Intern({.kind = Kind::kDistinct, .a = static_cast<uint32_t>(item_lists_.size()) - 1});
}

Expression Expressions::DistinctNames(Expression name, Expression separator, uint32_t count, Expression end) {
  if (name == kNoText || separator == kNoText || end == kNoText) return kNoText;
  const auto first = static_cast<uint32_t>(name_slots_.size());
  work_ += count;
  name_slots_.resize(first + count, {name, separator});
  name_slots_.back().end = end;
  return NamesFrom(first, kNoText);
}

Expression Expressions::NamesFrom(uint32_t slot, Expression earlier) {
  const Expression name = Without(name_slots_[slot].name, earlier);
  if (const Expression end = name_slots_[slot].end; end != kNoText) return Sequence({name, end});
  return Intern({Kind::kName, name, kEmptyText, slot, earlier});
}

Expressions::Facts Expressions::FactsOfFolded(const Node& node) const {
  Facts facts;
  if (node.kind == Kind::kDistinct) {
    for (uint64_t taken = Joined(node.min, node.max); const Expression item : item_lists_[node.a].items) {
      if (taken % 2 == 0) facts.first |= facts_[item].first;
      taken /= 2;
    }
    return facts;
  }
  const Junction& junction = path_starts_[node.a].junction;
  facts.matches_empty = junction.accepts && node.min == 0;
  for (const auto [text, to] : junction.steps) {
    if (node.max > 0 && HasPath(to, node.counts().OneFewer())) facts.first |= facts_[text].first;
  }
  return facts;
}

Expression Expressions::Unfold(const Node& node, uint8_t byte) {
  std::vector<Expression> options;
  if (node.kind == Kind::kPaths) {
    for (const auto [text, to] : path_starts_[node.a].junction.steps) {
      if (StartsWith(text, byte)) {
        options.push_back(Sequence({After(text, byte), PathsFrom(to, node.counts().OneFewer())}));
      }
    }
    return AnyOf(options);
  }
  const auto& [items, separator, count] = item_lists_[node.a];
  for (size_t index = 0; index < items.size(); ++index) {
    const uint64_t taken = Joined(node.min, node.max) | uint64_t{1} << index;
    if (taken == Joined(node.min, node.max) || !StartsWith(items[index], byte)) continue;
    const auto so_far = static_cast<uint32_t>(std::popcount(taken));
    const Node rest = {Kind::kDistinct, node.a, kNoText, static_cast<uint32_t>(taken),
                       static_cast<uint32_t>(taken >> 32)};
    const Expression more = so_far < count.max ? Sequence({separator, Intern(rest)}) : kNoText;
    options.push_back(Sequence({After(items[index], byte), so_far < count.min ? more : Optional(more)}));
  }
  return AnyOf(options);
}

}  // namespace rote
