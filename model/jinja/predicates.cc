#include "model/jinja/predicates.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "model/jinja/operators.h"

namespace rote::jinja {
namespace {

constexpr auto kTypes = std::to_array<std::pair<std::string_view, Type>>({
    {"undefined", Type::kUndefined},
    {"none", Type::kNone},
    {"boolean", Type::kBool},
    {"integer", Type::kInt},
    {"float", Type::kFloat},
    {"string", Type::kString},
    {"mapping", Type::kDict},
});

// A comparison also goes by its operator.
constexpr auto kComparisons = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"eq", "=="},
    {"equalto", "=="},
    {"ne", "!="},
    {"lt", "<"},
    {"lessthan", "<"},
    {"le", "<="},
    {"gt", ">"},
    {"greaterthan", ">"},
    {"ge", ">="},
    {"in", "in"},
});

bool Holds(std::string_view name, const Value& value, Call& call) {
  if (name == "defined") return !value.is(Type::kUndefined);
  for (const auto& [known, type] : kTypes) {
    if (name == known) return value.is(type);
  }
  for (const auto& [known, op] : kComparisons) {
    if (name == known || name == op) return Compare(op, value, call.Take("other"));
  }
  if (name == "true" || name == "false") return value.is(Type::kBool) && value.IsTrue() == (name == "true");
  if (name == "number") return value.is_number();
  // Jinja's undefined has the methods of a sequence and of a function.
  const bool is_sequence =
      value.is(Type::kUndefined) || value.is(Type::kString) || value.is(Type::kDict) || value.is_indexable_list();
  if (name == "sequence") return is_sequence;
  if (name == "iterable") return is_sequence || value.has_items() || value.is(Type::kLoop);
  if (name == "callable") return value.is(Type::kUndefined) || value.is(Type::kFunction) || value.is(Type::kLoop);
  if (name == "odd" || name == "even") return Calculate("%", value, Value(2)).number() == (name == "odd");
  if (name == "divisibleby") return Calculate("%", value, call.Take("num")).number() == 0;
  if (name == "sameas") {
    const Value other = call.Take("other");
    if (!other.is(Type::kNone) && !other.is(Type::kBool)) Unsupported("'sameas' with other than true, false or none");
    return value.type() == other.type() && value.IsTrue() == other.IsTrue();
  }
  Unsupported(fmt::format("the test '{}'", name));
}

}  // namespace

bool ApplyPredicate(std::string_view name, const Value& value, Call call) {
  Step(2);
  return call.Finish(name, Value(Holds(name, value, call))).IsTrue();
}

}  // namespace rote::jinja
