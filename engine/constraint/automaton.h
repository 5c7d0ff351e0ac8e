#ifndef ROTE_ENGINE_CONSTRAINT_AUTOMATON_H_
#define ROTE_ENGINE_CONSTRAINT_AUTOMATON_H_

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "engine/constraint/expressions.h"

namespace rote {

struct CodeRange {
  char32_t first = 0;
  char32_t last = 0;

  auto operator<=>(const CodeRange&) const = default;
};

inline constexpr char32_t kLastCode = 0x10FFFF;

// A deterministic automaton over code points, which starts in state 0. Unlike expressions, two can be intersected.
class Automaton {
 public:
  // What names a state while it is being found.
  using Key = std::vector<int>;
  using AddEdge = std::function<void(CodeRange codes, const Key& to)>;
  // Adds a state's edges, which must not overlap, and returns whether it accepts.
  using Describe = std::function<bool(const Key& state, const AddEdge& add)>;

  // Throws InputError, which names the subject, if there are too many states.
  Automaton(const Key& start, const Describe& describe, std::string_view subject);

  [[nodiscard]] Automaton Intersection(const Automaton& other) const;
  [[nodiscard]] bool Accepts(std::string_view text) const;
  [[nodiscard]] size_t edges() const { return edges_; }
  // Its texts of so many code points, of which `spell` gives the bytes.
  Expression Texts(Expressions& pool, Counts length, Expression (*spell)(Expressions&, CodeRange)) const;

 private:
  struct Edge {
    CodeRange codes;
    int to = 0;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;
  };

  std::vector<State> states_;
  size_t edges_ = 0;
};

// Surrogates have no bytes.
Expression Utf8Of(Expressions& pool, CodeRange codes);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_AUTOMATON_H_
