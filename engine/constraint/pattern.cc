#include "engine/constraint/pattern.h"

#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>
#include <string>

#include "engine/constraint/pattern_syntax.h"
#include "kernels/error.h"
#include "model/support/json.h"

namespace rote {
namespace {

// Thompson's nondeterministic automaton, whose sets of places become the states of a deterministic one.
class Places {
 public:
  Places(std::string_view source, Matching matching)
      : subject_("the pattern " + AbridgeJson(source)), matching_(matching) {
    const PatternTree any = {.kind = PatternTree::Kind::kRepeat,
                             .parts = {{.kind = PatternTree::Kind::kCharacter, .codes = {{0, kLastCode}}}}};
    pattern_.parts = {ParsePattern(source)};
    if (matching == Matching::kAnywhere) pattern_.parts = {any, pattern_.parts[0]};
    start_ = Add(pattern_, New({}));
  }

  Automaton Determinise() {
    // Only the first state may pass a ^, so it has a key of its own.
    const auto describe = [&](const Automaton::Key& key, const Automaton::AddEdge& add) {
      const bool is_first = key.empty();
      const Automaton::Key from = is_first ? Automaton::Key{start_} : key;
      const std::set<int> places = Closure(from, is_first, /*at_end=*/false);
      if (matching_ == Matching::kAnywhere && places.contains(kDone)) {
        add({0, kLastCode}, {kDone});
      } else {
        AddEdges(places, add);
      }
      return Closure(from, is_first, /*at_end=*/true).contains(kDone);
    };
    return {{}, describe, subject_};
  }

 private:
  static constexpr int kDone = 0;

  struct Place {
    const PatternTree* test = nullptr;  // A character or an anchor. Without one, the way on is free.
    std::vector<int> next = {};
  };

  void Spend(size_t steps) {
    constexpr size_t kMaxSteps = 2'000'000;
    steps_ += steps;
    if (steps_ > kMaxSteps) throw InputError(subject_ + " would take too long to compile; simplify it");
  }

  int New(Place place) {
    Spend(20);
    places_.push_back(std::move(place));
    return static_cast<int>(places_.size()) - 1;
  }

  // Returns the place from which the pattern leads to `next`.
  int Add(const PatternTree& pattern, int next) {
    Spend(1);
    if (pattern.kind == PatternTree::Kind::kSequence) {
      for (const PatternTree& part : std::views::reverse(pattern.parts)) next = Add(part, next);
      return next;
    }
    if (pattern.kind == PatternTree::Kind::kAnyOf) {
      Place fork;
      for (const PatternTree& part : pattern.parts) fork.next.push_back(Add(part, next));
      return New(std::move(fork));
    }
    if (pattern.kind != PatternTree::Kind::kRepeat) return New({&pattern, {next}});
    const auto [min, max] = pattern.counts;
    int start = next;
    if (max == kUnbounded) {
      start = New({});
      const int again = Add(pattern.parts[0], start);
      places_[start].next = {again, next};
    }
    for (uint32_t count = min; max != kUnbounded && count < max; ++count) {
      start = New({nullptr, {Add(pattern.parts[0], start), next}});
    }
    for (uint32_t count = 0; count < min; ++count) start = Add(pattern.parts[0], start);
    return start;
  }

  std::set<int> Closure(std::vector<int> open, bool at_start, bool at_end) {
    std::set<int> reached;
    while (!open.empty()) {
      Spend(1);
      const int index = open.back();
      open.pop_back();
      const auto& [test, next] = places_[index];
      const bool passes = test == nullptr || (test->kind == PatternTree::Kind::kStart && at_start) ||
                          (test->kind == PatternTree::Kind::kEnd && at_end);
      if (reached.insert(index).second && passes) open.insert(open.end(), next.begin(), next.end());
    }
    return reached;
  }

  // A sweep over the codes at which some place's range starts or ends.
  void AddEdges(const std::set<int>& places, const Automaton::AddEdge& add) {
    std::map<char32_t, std::vector<std::pair<int, int>>> changes;  // Of a target's count.
    for (const int index : places) {
      const auto& [test, next] = places_[index];
      if (test == nullptr) continue;
      Spend(test->codes.size());
      for (const auto [first, last] : test->codes) {
        changes[first].emplace_back(next[0], 1);
        changes[last + 1].emplace_back(next[0], -1);
      }
    }
    std::map<int, int> counts;
    for (char32_t first = 0; const auto& [code, of_code] : changes) {
      const auto targets = std::views::keys(counts);
      if (!counts.empty()) add({first, code - 1}, {targets.begin(), targets.end()});
      for (const auto& [target, change] : of_code) {
        counts[target] += change;
        if (counts[target] == 0) counts.erase(target);
      }
      first = code;
    }
  }

  std::string subject_;
  Matching matching_;
  PatternTree pattern_;
  std::vector<Place> places_;
  int start_ = 0;
  size_t steps_ = 0;
};

}  // namespace

Automaton CompilePattern(std::string_view source, Matching matching) { return Places(source, matching).Determinise(); }

}  // namespace rote
