#include "engine/constraint/pattern.h"

#include <fmt/core.h>

#include <algorithm>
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

std::map<std::string_view, std::string> Formats() {
  // Days that exist, from the year 1.
  const std::string fourths = "(0[48]|[2468][048]|[13579][26])";
  const std::string date = R"(((000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d{3})-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8]))"
                           R"(|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d)" +
                           fourths + "|" + fourths + "00)-02-29)";
  // RFC 3339, without the leap second, which most parsers refuse.
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
  const std::string hours = R"(T(\d{1,5}H(\d{1,5}M(\d{1,5}S)?)?|\d{1,5}M(\d{1,5}S)?|\d{1,5}S))";
  const std::string days = R"((\d{1,4}Y(\d{1,4}M(\d{1,5}D)?)?|\d{1,4}M(\d{1,5}D)?|\d{1,5}D))";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string label = "[A-Za-z0-9]([A-Za-z0-9-]{0,38}[A-Za-z0-9])?";
  const std::string plain = R"(([\w.~!$&'()*+,;=-]|%[0-9A-Fa-f]{2}))";
  const std::string path = "(" + plain + "|[:@/])*";
  const std::string query = "(" + plain + "|[:@/?])*";
  const std::string authority = "((" + plain + "|:)*@)?" + plain + R"(*(:\d{1,5})?)";
  const auto hex = [](int count) { return fmt::format("[0-9A-Fa-f]{{{}}}", count); };
  return {{"date", date},
          {"date-time", date + "T" + time},
          {"duration", R"(P(\d{1,4}W|)" + days + "(" + hours + ")?|" + hours + ")"},
          {"email", R"([\w%'+-]{1,32}(\.[\w%'+-]{1,15}){0,2}@()" + label + R"(\.){1,4}[A-Za-z]{2,18})"},
          {"ipv4", byte + R"((\.)" + byte + "){3}"},
          {"time", time},
          {"uri", "[A-Za-z][A-Za-z0-9+.-]{0,31}:(//" + authority + "(/" + path + ")?|/?(" + plain + "|[:@])" + path +
                      R"()(\?)" + query + ")?(#" + query + ")?"},
          {"uuid", hex(8) + "(-" + hex(4) + "){3}-" + hex(12)},
          {"uuid4", hex(8) + "-" + hex(4) + "-4" + hex(3) + "-[89ABab]" + hex(3) + "-" + hex(12)}};
}

}  // namespace

Automaton CompilePattern(std::string_view source, Matching matching) { return Places(source, matching).Determinise(); }

std::string_view PatternOfFormat(std::string_view format) {
  static const std::map<std::string_view, std::string> kFormats = Formats();
  const auto found = kFormats.find(format);
  return found != kFormats.end() ? found->second : std::string_view();
}

}  // namespace rote
