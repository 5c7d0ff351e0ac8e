#include "model/jinja/operators.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "model/jinja/printing.h"

namespace rote::jinja {
namespace {

[[noreturn]] void FailOnOperands(std::string_view op, const Value& a, const Value& b) {
  if (a.is(Type::kUndefined)) a.FailAsNot("an operand");
  if (b.is(Type::kUndefined)) b.FailAsNot("an operand");
  Fail(fmt::format("cannot apply '{}' to {} and {}", op, a.type_name(), b.type_name()));
}

bool IsListOrTuple(const Value& value) { return value.is(Type::kList) || value.is(Type::kTuple); }

int64_t CalculateIntegers(std::string_view op, int64_t a, int64_t b) {
  Step();
  int64_t result = 1;
  bool overflows = false;
  if (op == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    if (b == 0) return 1;
    const int64_t root = CalculateIntegers("**", a, b / 2);
    return CalculateIntegers("*", CalculateIntegers("*", root, root), b % 2 == 1 ? a : 1);
  } else if (b == -1) {  // The one divisor that can trap.
    return op == "%" ? 0 : CalculateIntegers("-", 0, a);
  } else {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    result = op == "%" ? (a % b) + (rounded_up ? b : 0) : (a / b) - (rounded_up ? 1 : 0);
  }
  if (overflows) Unsupported("an integer of over 64 bits");
  return result;
}

double CalculateFloats(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "/") return a / b;
  if (op == "**") {
    if (!std::isfinite(std::pow(a, b))) Fail("a power is not a finite number");
    return std::pow(a, b);
  }
  Step(8);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == "%" ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value CalculateNumbers(std::string_view op, const Value& a, const Value& b) {
  if ((op == "/" || op == "//" || op == "%") && b.number() == 0) Fail("division by zero");
  if (a.is_integer() && b.is_integer() && op != "/" && (op != "**" || b.integer() >= 0)) {
    return Value(CalculateIntegers(op, a.integer(), b.integer()));
  }
  return Value(CalculateFloats(op, a.number(), b.number()));
}

Text Concatenate(TextView a, TextView b) {
  Text out;
  out.reserve(std::min(a.size() + b.size(), kMaxSize));
  Append(out, a);
  Append(out, b);
  return out;
}

template <typename T>
Vector<T> Repeat(const Vector<T>& items, int64_t count, size_t limit) {
  if (items.empty() || count <= 0) return {};
  if (static_cast<size_t>(count) > limit / items.size()) Fail(fmt::format("a repetition is over {} long", limit));
  Vector<T> out(items.size() * count);
  for (auto next = out.begin(); next != out.end();) next = std::ranges::copy(items, next).out;
  return out;
}

Value CalculateSequences(std::string_view op, const Value& a, const Value& b) {
  const bool are_strings = a.is(Type::kString) && b.is(Type::kString);
  if (op == "~") return Value(are_strings ? Concatenate(a.text(), b.text()) : Join({a, b}, {}));
  if (op == "%" && a.is(Type::kString)) return Value(FormatWithPercent(a.text(), b));
  if (op == "+" && are_strings) {
    if (!a.is_markup() && !b.is_markup()) return Value(Concatenate(a.text(), b.text()));
    return Value::Markup(Concatenate(EscapeHtml(a).text(), EscapeHtml(b).text()));
  }
  if (op == "+" && IsListOrTuple(a) && a.type() == b.type()) {
    Values items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return Value(std::move(items), a.type());
  }
  if (op == "*" && a.is_integer()) return CalculateSequences(op, b, a);
  if (op == "*" && b.is_integer() && a.is(Type::kString)) return Value(Repeat(a.text(), b.integer(), kMaxSize));
  if (op == "*" && b.is_integer() && IsListOrTuple(a)) {
    return Value(Repeat(a.items(), b.integer(), kMaxItems), a.type());
  }
  FailOnOperands(op, a, b);
}

std::partial_ordering OrderNumbers(const Value& a, const Value& b) {
  if (a.is_integer() && b.is_integer()) return a.integer() <=> b.integer();
  return a.number() <=> b.number();
}

bool Equal(const Value& a, const Value& b) {
  Step();
  if (a.is_number() && b.is_number()) return std::is_eq(OrderNumbers(a, b));
  if (a.type() != b.type()) return false;
  if (a.is(Type::kUndefined) || a.is(Type::kNone)) return true;
  if (a.is(Type::kString)) return a.size() == b.size() && std::is_eq(OrderTexts(a.text(), b.text()));
  if (a.is_indexable_list()) {
    return std::ranges::equal(a.items(), b.items(), [&](const Value& x, const Value& y) { return Equal(x, y); });
  }
  if (!a.is(Type::kDict)) Unsupported(fmt::format("comparing one {} with another", a.type_name()));
  return a.Length() == b.Length() && std::ranges::all_of(a.dict().entries(), [&](const auto& entry) {
           const Value* other = b.dict().Find(entry.first);
           return other != nullptr && Equal(entry.second, *other);
         });
}

std::partial_ordering Order(std::string_view op, const Value& a, const Value& b) {
  Step();
  if (a.is_number() && b.is_number()) return OrderNumbers(a, b);
  if (a.is(Type::kString) && b.is(Type::kString)) return OrderTexts(a.text(), b.text());
  if (!IsListOrTuple(a) || a.type() != b.type()) FailOnOperands(op, a, b);
  for (int64_t i = 0; i < std::min(a.Length(), b.Length()); ++i) {
    if (!Equal(a.items()[i], b.items()[i])) return Order(op, a.items()[i], b.items()[i]);
  }
  return a.Length() <=> b.Length();
}

bool Contains(const Value& container, const Value& item) {
  if (container.is(Type::kDict)) return container.dict().Find(item) != nullptr;
  if (container.is(Type::kString)) return Find(container.text(), item.text()) != kNotFound;
  const Values members = container.Iterate();
  return std::ranges::any_of(members, [&](const Value& member) { return Equal(member, item); });
}

template <typename T>
Vector<T> SliceOf(const Vector<T>& items, const Value& start, const Value& stop, int64_t step) {
  const int64_t length = std::ssize(items);
  const int64_t low = step > 0 ? 0 : -1;
  const int64_t high = length + low;
  const auto position = [&](const Value& index, int64_t fallback) {
    if (index.is(Type::kNone)) return fallback;
    return std::clamp(index.integer() < 0 ? index.integer() + length : index.integer(), low, high);
  };
  const int64_t end = position(stop, step > 0 ? high : low);
  step = std::clamp(step, -length - 1, length + 1);
  const int64_t begin = position(start, step > 0 ? low : high);
  Vector<T> out;
  out.reserve(std::max<int64_t>((end - begin) / step + 1, 0));
  for (int64_t i = begin; step > 0 ? i < end : i > end; i += step) out.push_back(items[i]);
  return out;
}

}  // namespace

Value Calculate(std::string_view op, const Value& a, const Value& b) {
  return op != "~" && a.is_number() && b.is_number() ? CalculateNumbers(op, a, b) : CalculateSequences(op, a, b);
}

bool Compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return Equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return Contains(b, a) == (op == "in");
  const std::partial_ordering order = Order(op, a, b);
  if (std::is_eq(order)) return op.ends_with('=');
  return op.starts_with('<') ? std::is_lt(order) : std::is_gt(order);
}

Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Type::kNone) ? 1 : step.integer();
  if (stride == 0) Fail("the step of a slice is zero");
  if (object.is(Type::kString)) return Value(SliceOf(object.text(), start, stop, stride));
  if (!object.is_indexable_list()) object.FailAsNot("a string or a list to slice");
  return Value(SliceOf(object.items(), start, stop, stride), object.type());
}

}  // namespace rote::jinja
