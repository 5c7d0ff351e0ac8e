#include "engine/constraint/automaton.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>

#include "kernels/error.h"
#include "model/support/unicode.h"

namespace rote {

Automaton::Automaton(const Key& start, const Describe& describe, std::string_view subject) {
  constexpr size_t kMaxWork = 500'000;
  std::map<Key, int> numbers = {{start, 0}};
  std::vector<const Key*> keys = {&numbers.begin()->first};
  size_t work = 0;
  while (states_.size() < keys.size()) {
    State state;
    state.accepts = describe(*keys[states_.size()], [&](CodeRange codes, const Key& to) {
      work += 1 + to.size();
      if (work > kMaxWork) {
        throw InputError(fmt::format("{} would take too long to compile; simplify it", subject));
      }
      const auto [entry, is_new] = numbers.try_emplace(to, keys.size());
      if (is_new) keys.push_back(&entry->first);
      state.edges.push_back({codes, entry->second});
    });
    edges_ += state.edges.size();
    states_.push_back(std::move(state));
  }
}

Automaton Automaton::Intersection(const Automaton& other) const {
  const auto describe = [&](const Key& pair, const AddEdge& add) {
    for (const Edge& own : states_[pair[0]].edges) {
      for (const Edge& theirs : other.states_[pair[1]].edges) {
        const CodeRange both = {std::max(own.codes.first, theirs.codes.first),
                                std::min(own.codes.last, theirs.codes.last)};
        if (both.first <= both.last) add(both, {own.to, theirs.to});
      }
    }
    return states_[pair[0]].accepts && other.states_[pair[1]].accepts;
  };
  return {{0, 0}, describe, "a string with several patterns or formats"};
}

bool Automaton::Accepts(std::string_view text) const {
  const State* state = states_.data();
  while (!text.empty()) {
    const Character next = FirstCharacter(text);
    const auto edge = std::ranges::find_if(
        state->edges, [&](const Edge& any) { return any.codes.first <= next.code && next.code <= any.codes.last; });
    if (edge == state->edges.end()) return false;
    state = &states_[edge->to];
    text.remove_prefix(next.size);
  }
  return state->accepts;
}

Expression Automaton::Texts(Expressions& pool, Counts length, Expression (*spell)(Expressions&, CodeRange)) const {
  std::map<CodeRange, Expression> spellings;
  std::vector<Expressions::Junction> junctions;
  for (const State& state : states_) {
    std::map<uint32_t, std::vector<Expression>> by_target;
    for (const auto [codes, to] : state.edges) {
      const auto [entry, is_new] = spellings.try_emplace(codes);
      if (is_new) entry->second = spell(pool, codes);
      if (entry->second != kNoText) by_target[to].push_back(entry->second);
    }
    Expressions::Junction& junction = junctions.emplace_back();
    junction.accepts = state.accepts;
    for (const auto& [to, texts] : by_target) junction.steps.push_back({pool.AnyOf(texts), to});
  }
  return pool.Paths(std::move(junctions), length);
}

// It is split until each byte has a range of its own.
Expression Utf8Of(Expressions& pool, CodeRange codes) {
  const auto [first, last] = codes;
  if (first > last || (first >= 0xD800 && last <= 0xDFFF)) return kNoText;
  const auto split_after = [&](char32_t code) {
    return pool.Either(Utf8Of(pool, {codes.first, code}), Utf8Of(pool, {code + 1, codes.last}));
  };
  for (const char32_t limit : {0x7F, 0x7FF, 0xD7FF, 0xDFFF, 0xFFFF}) {
    if (first <= limit && limit < last) return split_after(limit);
  }
  for (const char32_t low_bits : {0x3F, 0xFFF, 0x3FFFF}) {
    if (last <= 0x7F || (first | low_bits) == (last | low_bits)) break;
    if ((first & low_bits) != 0) return split_after(first | low_bits);
    if ((last & low_bits) != low_bits) return split_after((last & ~low_bits) - 1);
  }
  std::string lowest;
  std::string highest;
  AppendUtf8(first, lowest);
  AppendUtf8(last, highest);
  Expression bytes = kEmptyText;
  for (size_t i = lowest.size(); i-- > 0;) bytes = pool.Sequence({pool.Range(lowest[i], highest[i]), bytes});
  return bytes;
}

}  // namespace rote
