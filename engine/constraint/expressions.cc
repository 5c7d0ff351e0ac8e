#include "engine/constraint/expressions.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "kernels/error.h"
#include "kernels/sampling.h"

namespace rote {

Expressions::Expressions() : nodes_(2), facts_{{}, {.matches_empty = true}} {}

Expression Expressions::Range(uint8_t first, uint8_t last) {
  return Intern({.kind = Kind::kRange, .min = first, .max = last});
}

Expression Expressions::OneOf(std::string_view bytes) {
  Expression any = kNoText;
  for (const uint8_t byte : bytes) any = Either(any, Range(byte, byte));
  return any;
}

Expression Expressions::Text(std::string_view bytes) {
  Expression text = kEmptyText;
  for (; !bytes.empty(); bytes.remove_suffix(1)) text = Sequence({Range(bytes.back(), bytes.back()), text});
  return text;
}

Expression Expressions::Sequence(std::initializer_list<Expression> parts) {
  if (std::ranges::count(parts, kNoText) > 0) return kNoText;
  Expression rest = kEmptyText;
  for (const Expression part : std::views::reverse(parts)) {
    if (part == kEmptyText) continue;
    rest = rest == kEmptyText ? part : Intern({.kind = Kind::kSequence, .a = part, .b = rest});
  }
  return rest;
}

Expression Expressions::Either(Expression a, Expression b) {
  if (a == kNoText || a == b) return b;
  if (b == kNoText) return a;
  return Intern({.kind = Kind::kEither, .a = std::min(a, b), .b = std::max(a, b)});
}

// A balanced tree, as derivatives recurse through it.
Expression Expressions::AnyOf(std::span<const Expression> options) {
  if (options.size() < 2) return options.empty() ? kNoText : options[0];
  return Either(AnyOf(options.first(options.size() / 2)), AnyOf(options.subspan(options.size() / 2)));
}

Expression Expressions::Repeat(Expression part, uint32_t min, uint32_t max) {
  Require(!MatchesEmpty(part), "each repetition takes a byte");
  if (min > max) return kNoText;
  if (part == kNoText || max == 0) return min == 0 ? kEmptyText : kNoText;
  return Intern({.kind = Kind::kRepeat, .a = part, .min = min, .max = max});
}

Expression Expressions::Without(Expression all, Expression excluded) {
  if (all == kNoText || excluded == kNoText) return all;
  if (all == kEmptyText) return MatchesEmpty(excluded) ? kNoText : kEmptyText;
  if (const Node inner = nodes_[all]; inner.kind == Kind::kWithout) return Without(inner.a, Either(inner.b, excluded));
  // Only kNoText may be empty, or an answer could reach a dead end. So look for a text that remains.
  for (std::vector<std::pair<Expression, Expression>> open = {{all, excluded}}; !open.empty();) {
    const auto [rest, excluded_rest] = open.back();
    open.pop_back();
    const std::bitset<256> first = facts_[rest].first;
    if ((first & ~facts_[excluded_rest].first).any() || (MatchesEmpty(rest) && !MatchesEmpty(excluded_rest))) {
      return Intern({.kind = Kind::kWithout, .a = all, .b = excluded});
    }
    for (size_t byte = 0; byte < first.size(); ++byte) {
      if (first[byte]) open.emplace_back(After(rest, byte), After(excluded_rest, byte));
    }
  }
  return kNoText;
}

Expression Expressions::Marked(Expression part, uint32_t mark) {
  return Intern({.kind = Kind::kMarked, .a = part, .min = mark});
}

Expression Expressions::After(Expression from, std::string_view bytes) {
  for (const uint8_t byte : bytes) from = After(from, byte);
  return from;
}

std::optional<uint8_t> Expressions::OnlyFirstByte(Expression expression) const {
  if (facts_[expression].first.count() != 1) return std::nullopt;
  uint8_t byte = 0;
  while (!StartsWith(expression, byte)) ++byte;
  return byte;
}

std::optional<uint32_t> Expressions::LeadingRepeats(Expression expression, Expression part) const {
  const Facts& facts = facts_[expression];
  return facts.leading_part == part ? std::optional(facts.leading_repeats) : std::nullopt;
}

std::vector<uint32_t> Expressions::LeadingMarks(Expression fork) const {
  std::set<uint32_t> marks;
  std::set<Expression> visited;
  for (std::vector<Expression> open = {fork}; !open.empty();) {
    const Expression expression = open.back();
    open.pop_back();
    if (!IsFork(expression)) {
      marks.insert(facts_[expression].leading_mark);
    } else if (visited.insert(expression).second) {
      const Node& node = nodes_[expression];
      open.push_back(node.a);
      if (node.kind == Kind::kEither) open.push_back(node.b);
    }
  }
  return {marks.begin(), marks.end()};
}

void Expressions::Truncate(size_t size) {
  nodes_.resize(size);
  nodes_.shrink_to_fit();
  facts_.resize(size);
  facts_.shrink_to_fit();
  derivatives_ = {};
  places_ = {};
  for (Expression place = kEmptyText + 1; place < size; ++place) places_.Add(nodes_[place], place);
}

size_t Expressions::Hash::operator()(uint64_t key) const { return MixBits(key); }

size_t Expressions::Hash::operator()(const Node& node) const {
  const uint64_t counts = (uint64_t{node.min} << 32 | node.max) + static_cast<uint64_t>(node.kind);
  return MixBits(MixBits(uint64_t{node.a} << 32 | node.b) + counts);
}

Expression Expressions::Intern(const Node& node) {
  ++work_;
  if (const std::optional<Expression> known = places_.Find(node)) return *known;
  const auto place = static_cast<Expression>(nodes_.size());
  places_.Add(node, place);
  facts_.push_back(FactsOf(node));
  nodes_.push_back(node);
  return place;
}

Expressions::Facts Expressions::FactsOf(const Node& node) const {
  if (node.kind == Kind::kPaths || node.kind == Kind::kDistinct) return FactsOfFolded(node);
  Facts facts = facts_[node.a];
  const Facts& second = facts_[node.b];
  switch (node.kind) {
    case Kind::kConstant:
    case Kind::kPaths:
    case Kind::kDistinct:
      break;
    case Kind::kName:
      facts.leading_part = kNoText;
      break;
    case Kind::kRange:
      for (uint32_t byte = node.min; byte <= node.max; ++byte) facts.first.set(byte);
      break;
    case Kind::kSequence:
      if (facts.matches_empty) facts.first |= second.first;
      facts.matches_empty &= second.matches_empty;
      break;
    case Kind::kEither:
      facts.first |= second.first;
      facts.matches_empty |= second.matches_empty;
      if (facts.leading_part != second.leading_part) facts.leading_part = kNoText;
      facts.leading_repeats = std::max(facts.leading_repeats, second.leading_repeats);
      if (facts.leading_mark != second.leading_mark) {
        facts.leading_mark = std::max({facts.leading_mark, second.leading_mark, kSeveralMarks});
      }
      break;
    case Kind::kRepeat:
      facts.matches_empty = node.min == 0;
      facts.leading_part = node.a;
      facts.leading_repeats = node.max;
      facts.leading_mark = kNoMark;
      break;
    case Kind::kWithout:
      facts.matches_empty &= !second.matches_empty;
      facts.leading_part = kNoText;
      facts.leading_mark = kNoMark;
      break;
    case Kind::kMarked:
      facts.leading_mark = node.min;
      break;
  }
  return facts;
}

Expression Expressions::Derivative(Expression from, uint8_t byte) {
  const uint64_t key = uint64_t{from} << 8 | byte;
  if (const std::optional<Expression> known = derivatives_.Find(key)) return *known;
  ++work_;
  const Expression rest = Derive(nodes_[from], byte);
  derivatives_.Add(key, rest);
  return rest;
}

// Takes a copy, as nodes_ may grow. The byte is one that the node can start with.
Expression Expressions::Derive(Node node, uint8_t byte) {
  if (node.kind == Kind::kPaths || node.kind == Kind::kDistinct) return Unfold(node, byte);
  const Expression first = After(node.a, byte);
  switch (node.kind) {
    case Kind::kName: {
      if (first == kNoText) return kNoText;
      const Expression start = Sequence({node.b, Range(byte, byte)});
      if (first != kEmptyText) return Intern({Kind::kName, first, start, node.min, node.max});
      return Sequence({name_slots_[node.min].separator, NamesFrom(node.min + 1, Either(node.max, start))});
    }
    case Kind::kSequence:
      return Either(Sequence({first, node.b}), MatchesEmpty(node.a) ? After(node.b, byte) : kNoText);
    case Kind::kEither:
      return Either(first, After(node.b, byte));
    case Kind::kRepeat: {
      const Counts left = node.counts().OneFewer();
      return Sequence({first, Repeat(node.a, left.min, left.max)});
    }
    case Kind::kWithout:
      return Without(first, After(node.b, byte));
    case Kind::kMarked:
      return first;
    default:
      return kEmptyText;
  }
}

}  // namespace rote
