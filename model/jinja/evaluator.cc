#include "model/jinja/evaluator.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <deque>
#include <memory>
#include <span>

#include "model/jinja/filters.h"
#include "model/jinja/members.h"
#include "model/jinja/operators.h"
#include "model/jinja/predicates.h"
#include "model/jinja/printing.h"

namespace rote::jinja {
namespace {

// Statements and expressions in progress. A macro that calls itself adds about five.
constexpr int kMaxRecursion = 1000;

struct Scope {
  std::shared_ptr<Scope> parent;
  Variables variables;
};
using ScopePtr = std::shared_ptr<Scope>;

ScopePtr Inside(ScopePtr parent) { return Share(Scope{.parent = std::move(parent)}); }

Value Range(Call& call) {
  constexpr size_t kSandboxLimit = 100000;
  const Values bounds = call.TakePositional();
  if (bounds.empty() || bounds.size() > 3) Fail("range takes one to three arguments");
  const int64_t stop = bounds[bounds.size() == 1 ? 0 : 1].integer();
  const int64_t step = bounds.size() == 3 ? bounds[2].integer() : 1;
  if (step == 0) Fail("the step of a range is zero");
  Values numbers;
  for (int64_t i = bounds.size() == 1 ? 0 : bounds[0].integer(); step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == kSandboxLimit) Fail(fmt::format("a range has over {} items", kSandboxLimit));
    numbers.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value(std::move(numbers), Type::kRange);
}

Value MakeDict(Call& call) {
  Dict dict;
  const Value source = call.Take("", Value(Values()));
  for (const Value& pair : source.is(Type::kDict) ? source.dict().Pairs() : source.Iterate()) {
    if (pair.items().size() != 2) Fail("dict takes pairs");
    dict.Set(pair.items()[0], pair.items()[1]);
  }
  for (const auto& [name, value] : call.TakeNamed()) dict.Set(Value(Decode(name)), value);
  return Value(std::move(dict));
}

Value RaiseException(Call& call) { throw Failure(Failure::Cause::kRaised, Encode(ToText(call.Take("message")))); }

Value FormatDate(std::chrono::year_month_day date, const Text& format) {
  const std::time_t midnight = std::chrono::system_clock::to_time_t(std::chrono::sys_days(date));
  std::tm time{};
  gmtime_r(&midnight, &time);
  Text out;
  for (TextView rest = format; !rest.empty();) {
    if (!StartsWith(rest, "%")) {
      Append(out, rest.first(1));
      rest = rest.subspan(1);
      continue;
    }
    const TextView directive = rest.first(std::min<size_t>(StartsWith(rest, "%-") ? 3 : 2, rest.size()));
    if (!IsOneOf(directive.back(), "aAbBdDeFHIjmMpRSTuwyY%")) {
      Unsupported(fmt::format("'{}' in strftime_now", Encode(directive)));
    }
    Step(2);
    std::array<char, 64> field{};
    const size_t length = std::strftime(field.data(), field.size(), Encode(directive).c_str(), &time);
    Append(out, {field.data(), length}, directive.back().author);
    rest = rest.subspan(directive.size());
  }
  return Value(std::move(out));
}

class Evaluator {
 public:
  Text Run(const Node& root, Variables variables, std::chrono::year_month_day date) {
    const auto define = [&](const char* name, Function function) {
      variables.emplace(name, Value(std::move(function), Value()));
    };
    define("range", Range);
    define("dict", MakeDict);
    define("namespace", [this](Call& call) { return Value(&namespaces_.emplace_back(MakeDict(call).dict())); });
    define("raise_exception", RaiseException);
    define("strftime_now", [date](Call& call) { return FormatDate(date, call.Take("format").text()); });
    try {
      return Capture(root, Share(Scope{.variables = std::move(variables)}));
    } catch (Failure& failure) {
      failure.line = line_;
      throw;
    }
  }

 private:
  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  Text Capture(const Node& body, const ScopePtr& scope) {
    Text out;
    Execute(body, scope, out);
    return out;
  }

  Flow Execute(const Node& node, const ScopePtr& scope, Text& out) {
    const Nesting nesting(depth_, kMaxRecursion);
    Step();
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kBody:
        for (const Node& statement : parts) {
          if (const Flow flow = Execute(statement, scope, out); flow != Flow::kNext) return flow;
        }
        break;
      case Kind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (Eval(parts[i], scope).IsTrue()) return Execute(parts[i + 1], scope, out);
        }
        break;
      case Kind::kFor:
        return ExecuteFor(node, scope, out);
      case Kind::kPrint:
        AppendText(out, Eval(parts[0], scope));
        break;
      case Kind::kSet:
        Assign(parts[0], Eval(parts[1], scope), scope);
        break;
      case Kind::kMacro:
        // The scope holds the macro, so the macro must not hold the scope.
        scope->variables[node.name] =
            Value([this, &node, home = std::weak_ptr(scope)](Call& call) { return CallMacro(node, home.lock(), call); },
                  Value());
        break;
      default:
        return node.kind == Kind::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kNext;
  }

  // Each round has a scope of its own, so what it sets is gone by the next.
  Flow ExecuteFor(const Node& node, const ScopePtr& scope, Text& out) {
    const Node& target = node.children[0];
    const auto scope_for = [&](const Value& item) {
      ScopePtr round = Inside(scope);
      Assign(target, item, round);
      return round;
    };
    const Value sequence = Eval(node.children[1], scope);
    const Values candidates = sequence.Iterate();
    const auto loop = Share(Loop());
    size_t tried = 0;
    loop->accept_more = [&, &accepted = loop->accepted] {
      if (tried == candidates.size()) return false;
      const Value& candidate = candidates[tried++];
      if (Eval(node.children[2], scope_for(candidate)).IsTrue()) accepted.push_back(candidate);
      return true;
    };
    // As in Jinja, `else` runs unless some round reached the end of the body.
    bool completed_a_round = false;
    Flow flow = Flow::kNext;
    for (size_t index = 0; flow != Flow::kBreak && loop->Reach(index); ++index) {
      loop->index = index;
      const ScopePtr round = scope_for(loop->accepted[index]);
      round->variables["loop"] = Value(loop, sequence);
      flow = Execute(node.children[3], round, out);
      completed_a_round |= flow == Flow::kNext;
    }
    loop->accept_more = nullptr;  // A namespace may keep the loop past the end of this frame.
    return completed_a_round ? Flow::kNext : Execute(node.children[4], Inside(scope), out);
  }

  void Assign(const Node& target, const Value& value, const ScopePtr& scope) {
    Step();
    if (target.kind == Kind::kVariable) {
      scope->variables[target.name] = value;
    } else if (target.kind == Kind::kAttribute) {
      Eval(target.children[0], scope).attributes().Set(target.value, value);
    } else {
      const Values items = value.Iterate();
      if (items.size() != target.children.size()) {
        Fail(fmt::format("cannot unpack {} values into {} names", items.size(), target.children.size()));
      }
      for (size_t i = 0; i < items.size(); ++i) Assign(target.children[i], items[i], scope);
    }
  }

  Value CallMacro(const Node& macro, ScopePtr home, Call& call) {
    if (home == nullptr) Unsupported(fmt::format("calling '{}' after the block that defines it", macro.name));
    const ScopePtr scope = Inside(std::move(home));
    for (const Node& parameter : std::span(macro.children).first(macro.children.size() - 1)) {
      Value value = call.Has(parameter.name) ? call.Take(parameter.name) : Eval(parameter.children[0], scope);
      scope->variables[parameter.name] = std::move(value);
    }
    return Value(Capture(macro.children.back(), scope));
  }

  Value Eval(const Node& node, const ScopePtr& scope) {
    const Nesting nesting(depth_, kMaxRecursion);
    Step();
    line_ = node.line;
    const auto part = [&](size_t index) { return Eval(node.children[index], scope); };
    switch (node.kind) {
      case Kind::kLiteral:
        return node.value;
      case Kind::kVariable:
        return LookUp(node.name, scope.get());
      case Kind::kList:
      case Kind::kTuple:
        return Value(EvalChildren(node, scope), node.kind == Kind::kList ? Type::kList : Type::kTuple);
      case Kind::kDict:
        return EvalDict(node, scope);
      case Kind::kCapture:
        return Value(Capture(node.children[0], Inside(scope)));
      case Kind::kSlice: {
        const Values operands = EvalChildren(node, scope);
        return Slice(operands[0], operands[1], operands[2], operands[3]);
      }
      default:
        break;
    }
    // The rest work on their first child.
    Value first = part(0);
    switch (node.kind) {
      case Kind::kAttribute:
        return GetAttribute(first, node.name, node.value);
      case Kind::kItem:
        return GetItem(first, part(1));
      case Kind::kSign:
        if (!first.is_number()) first.FailAsNot("a number");
        return Calculate("*", first, Value(node.name == "-" ? -1 : 1));
      case Kind::kNot:
        return Value(!first.IsTrue());
      case Kind::kAnd:
        return first.IsTrue() ? part(1) : first;
      case Kind::kOr:
        return first.IsTrue() ? first : part(1);
      case Kind::kConditional:
        return part(first.IsTrue() ? 1 : 2);
      case Kind::kArithmetic:
        return Calculate(node.name, first, part(1));
      case Kind::kComparison:
        return Value(EvalComparisons(node, std::move(first), scope));
      default:
        return EvalCall(node, first, scope);
    }
  }

  Value LookUp(const std::string& name, const Scope* scope) {
    for (; scope != nullptr; scope = scope->parent.get()) {
      Spend(4 + name.size());
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
    }
    return Value::Undefined(name);
  }

  Values EvalChildren(const Node& node, const ScopePtr& scope) {
    Values values;
    for (const Node& child : node.children) values.push_back(Eval(child, scope));
    return values;
  }

  Value EvalDict(const Node& node, const ScopePtr& scope) {
    const Values values = EvalChildren(node, scope);
    Dict dict;
    for (size_t i = 0; i < values.size(); i += 2) dict.Set(values[i], values[i + 1]);
    return Value(std::move(dict));
  }

  bool EvalComparisons(const Node& node, Value left, const ScopePtr& scope) {
    for (const Node& link : std::span(node.children).subspan(1)) {
      Value right = Eval(link.children[0], scope);
      if (!Compare(link.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value EvalCall(const Node& node, const Value& subject, const ScopePtr& scope) {
    Call call;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == Kind::kNamed) {
        call.Add(argument.name, Eval(argument.children[0], scope));
      } else {
        call.Add(Eval(argument, scope));
      }
    }
    if (node.kind == Kind::kFilter) return ApplyFilter(node.name, subject, std::move(call));
    if (node.kind == Kind::kPredicate) return Value(ApplyPredicate(node.name, subject, std::move(call)));
    return call.Finish(node.children[0].name, subject.function()(call));
  }

  std::deque<Dict, Metered<Dict>> namespaces_;
  int depth_ = 0;
  int line_ = 0;
};

}  // namespace

Text Evaluate(const Node& root, Variables variables, std::chrono::year_month_day date) {
  return Evaluator().Run(root, std::move(variables), date);
}

}  // namespace rote::jinja
