#ifndef ROTE_ENGINE_CONSTRAINT_EXPRESSIONS_H_
#define ROTE_ENGINE_CONSTRAINT_EXPRESSIONS_H_

#include <bitset>
#include <compare>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/constraint/flat_map.h"

namespace rote {

// A set of byte strings, named by its place in an Expressions.
using Expression = uint32_t;

inline constexpr Expression kNoText = 0;  // The only expression that matches nothing, so any other can be completed.
inline constexpr Expression kEmptyText = 1;
inline constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();

struct Counts {
  uint32_t min = 0;
  uint32_t max = kUnbounded;

  auto operator<=>(const Counts&) const = default;

  [[nodiscard]] bool Has(size_t count) const { return count >= min && count <= max; }
  // What is left once one is taken.
  [[nodiscard]] Counts OneFewer() const { return {min == 0 ? 0 : min - 1, max == kUnbounded ? kUnbounded : max - 1}; }
};

// Regular expressions over bytes, matched by derivatives (Brzozowski): what may follow a byte is again an expression.
// Equal expressions are stored once and derivatives are remembered, so an expression is also the state of an automaton
// that is built as far as it is used.
class Expressions {
 public:
  static constexpr size_t kMostDistinctItems = 64;

  struct Junction {
    struct Step {
      Expression text = kNoText;  // Not empty.
      uint32_t to = 0;
    };

    bool accepts = false;
    std::vector<Step> steps;
  };

  Expressions();

  Expression Range(uint8_t first, uint8_t last);
  Expression OneOf(std::string_view bytes);
  Expression Text(std::string_view bytes);
  Expression Sequence(std::initializer_list<Expression> parts);
  Expression Either(Expression a, Expression b);
  Expression AnyOf(std::span<const Expression> options);
  Expression AnyOf(std::initializer_list<Expression> options) { return AnyOf({options.begin(), options.end()}); }
  Expression Optional(Expression part) { return Either(part, kEmptyText); }
  // `part` must not match the empty text.
  Expression Repeat(Expression part, uint32_t min, uint32_t max);
  // `excluded` must be finite.
  Expression Without(Expression all, Expression excluded);
  // The same texts as `part`, which must not match the empty text, with a number that shows until a byte is taken.
  Expression Marked(Expression part, uint32_t mark);

  // The next three would be too large if they were written out.
  // The ways from the first junction to one that accepts, in so many steps. Throws InputError if that is too much work.
  Expression Paths(std::vector<Junction> junctions, Counts steps);
  // One or more of the items, each at most once, in any order.
  Expression Distinct(std::vector<Expression> items, Expression separator, Counts count);
  // So many texts of `name` that all differ, and then `end`. A name must be the start of no other.
  Expression DistinctNames(Expression name, Expression separator, uint32_t count, Expression end);

  Expression After(Expression from, uint8_t byte) { return StartsWith(from, byte) ? Derivative(from, byte) : kNoText; }
  Expression After(Expression from, std::string_view bytes);

  [[nodiscard]] bool StartsWith(Expression expression, uint8_t byte) const { return facts_[expression].first[byte]; }
  [[nodiscard]] std::optional<uint8_t> OnlyFirstByte(Expression expression) const;
  [[nodiscard]] bool MatchesEmpty(Expression expression) const { return facts_[expression].matches_empty; }
  // If every alternative starts with a Repeat of `part`, the highest `max` among them.
  [[nodiscard]] std::optional<uint32_t> LeadingRepeats(Expression expression, Expression part) const;
  // Whether every alternative starts with a mark, and not all with the same.
  [[nodiscard]] bool IsFork(Expression expression) const { return facts_[expression].leading_mark == kSeveralMarks; }
  // Those of a fork, in rising order.
  [[nodiscard]] std::vector<uint32_t> LeadingMarks(Expression fork) const;

  [[nodiscard]] size_t size() const { return nodes_.size(); }
  // How many expressions were asked for or derived. It bounds both time and memory.
  [[nodiscard]] size_t work() const { return work_; }
  // Drops all derivatives, and all expressions but the first `size`.
  void Truncate(size_t size);

 private:
  enum class Kind : uint8_t {
    kConstant,
    kRange,
    kSequence,
    kEither,
    kRepeat,
    kWithout,
    kMarked,
    kPaths,
    kDistinct,
    kName
  };

  static constexpr uint32_t kNoMark = kUnbounded;
  static constexpr uint32_t kSeveralMarks = kUnbounded - 1;

  struct Node {
    Kind kind = Kind::kConstant;
    Expression a = kNoText;
    Expression b = kNoText;
    uint32_t min = 0;
    uint32_t max = 0;

    bool operator==(const Node&) const = default;

    [[nodiscard]] Counts counts() const { return {min, max}; }
  };

  struct Hash {
    size_t operator()(uint64_t key) const;
    size_t operator()(const Node& node) const;
  };

  struct Facts {
    std::bitset<256> first;
    bool matches_empty = false;
    Expression leading_part = kNoText;
    uint32_t leading_repeats = 0;
    uint32_t leading_mark = kNoMark;  // Unless every alternative has one.
  };

  // A kPaths node's `a` is one of these, and its counts are the steps that are left.
  struct PathStart {
    Junction junction;
    // To acceptance, by the least that there must be. Unbounded if there is no way.
    std::vector<uint32_t> fewest_steps;
  };
  // A kDistinct node's `a` is one of these, and its counts have a bit for each item that was taken.
  struct Items {
    std::vector<Expression> items;
    Expression separator = kNoText;
    Counts count;
  };
  // A kName node's `min` is one of these. Its `a` is the rest of a name, `b` the start, and `max` the earlier names.
  struct NameSlot {
    Expression name = kNoText;
    Expression separator = kNoText;
    Expression end = kNoText;  // Only the last slot has one.
  };

  Expression PathsFrom(uint32_t start, Counts steps);
  Expression NamesFrom(uint32_t slot, Expression earlier);
  // The alternatives of a kPaths or kDistinct node that start with this byte.
  Expression Unfold(const Node& node, uint8_t byte);
  [[nodiscard]] bool HasPath(uint32_t start, Counts steps) const;
  [[nodiscard]] Facts FactsOfFolded(const Node& node) const;

  Expression Intern(const Node& node);
  [[nodiscard]] Facts FactsOf(const Node& node) const;
  Expression Derivative(Expression from, uint8_t byte);
  Expression Derive(Node node, uint8_t byte);

  std::vector<PathStart> path_starts_;
  std::vector<Items> item_lists_;
  std::vector<NameSlot> name_slots_;
  std::vector<Node> nodes_;
  std::vector<Facts> facts_;
  FlatMap<Node, Expression, Hash> places_;
  FlatMap<uint64_t, Expression, Hash> derivatives_;  // By expression and byte.
  size_t work_ = 0;
};

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_EXPRESSIONS_H_
