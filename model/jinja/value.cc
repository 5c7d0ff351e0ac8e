#include "model/jinja/value.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace rote::jinja {
namespace {

void CheckItemCount(size_t count) {
  if (count > kMaxItems) Fail(fmt::format("a list has over {} items", kMaxItems));
}

}  // namespace

Value::Value() = default;

Value::Value(Text text) : type_(Type::kString), size_(kOwnSize + text.size()), object_(Share(std::move(text))) {}

Value::Value(Values items, Type type) : type_(type) {
  CheckItemCount(items.size());
  for (const Value& item : items) Hold(item);
  object_ = Share(std::move(items));
}

Value::Value(Dict dict) : type_(Type::kDict) {
  for (const auto& [key, value] : dict.entries()) {
    Hold(key);
    Hold(value);
  }
  object_ = Share(std::move(dict));
}

Value::Value(Dict* attributes) : type_(Type::kNamespace), object_(std::shared_ptr<void>(), attributes) {}

Value::Value(std::shared_ptr<Loop> loop, const Value& held) : type_(Type::kLoop), object_(std::move(loop)) {
  Hold(held);
}

Value::Value(Function function, const Value& held) : type_(Type::kFunction), object_(Share(std::move(function))) {
  Hold(held);
}

Value Value::Undefined(std::string_view name) {
  Value value;
  value.type_ = Type::kUndefined;
  value.object_ = Share(Decode(name));
  return value;
}

Value Value::Markup(Text text) {
  Value value(std::move(text));
  value.is_markup_ = true;
  return value;
}

void Value::Hold(const Value& part) {
  size_ += part.size_;
  depth_ = std::max<int>(depth_, part.depth_ + 1);
  if (size_ > kMaxSize) Fail(fmt::format("a list or dict holds over {} characters", kMaxSize));
  if (depth_ > kMaxDepth) Fail(fmt::format("a list or dict is nested over {} levels deep", kMaxDepth));
}

std::string_view Value::type_name() const {
  constexpr std::array kNames = {"undefined", "none",      "bool",      "int",  "float",     "str",  "list",    "tuple",
                                 "range",     "dict view", "generator", "dict", "namespace", "loop", "function"};
  return kNames[static_cast<size_t>(type_)];
}

int64_t Value::integer() const {
  if (!is_integer()) FailAsNot("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) FailAsNot("a number");
  return is_integer() ? static_cast<double>(integer_) : float_;
}

void Value::FailAsNot(std::string_view expected) const {
  if (is(Type::kUndefined)) Fail(fmt::format("'{}' is undefined", Encode(Object<Text>(true, ""))));
  Fail(fmt::format("expected {}, not {}", expected, type_name()));
}

bool Value::IsTrue() const {
  if (is(Type::kUndefined) || is(Type::kNone)) return false;
  if (is_number()) return number() != 0;
  if (is(Type::kGenerator) || type_ > Type::kDict) return true;
  return Length() > 0;
}

int64_t Value::Length() const {
  if (is(Type::kUndefined)) return 0;
  if (is(Type::kString)) return std::ssize(text());
  if (is(Type::kDict)) return std::ssize(dict().entries());
  if (!has_items() || is(Type::kGenerator)) FailAsNot("something with a length");
  return std::ssize(items());
}

Values Value::Iterate(size_t count) const {
  if (is(Type::kGenerator)) {
    auto& left = Object<Values>(true, "");
    Step(left.size());
    const auto end = left.begin() + std::min(count, left.size());
    Values taken(left.begin(), end);
    left.erase(left.begin(), end);
    return taken;
  }
  count = std::min<size_t>(count, Length());
  CheckItemCount(count);
  Values taken;
  taken.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    if (is(Type::kString)) {
      taken.emplace_back(Text{text()[i]});
    } else {
      taken.push_back(is(Type::kDict) ? dict().entries()[i].first : items()[i]);
    }
  }
  return taken;
}

bool Dict::KeyOrder::operator()(const Value& a, const Value& b) const {
  Spend(kCharactersPerStep / 2);
  if (a.is(Type::kString) && b.is(Type::kString)) return std::is_lt(OrderTexts(a.text(), b.text()));
  if (a.is_integer() && b.is_integer()) return a.integer() < b.integer();
  if (a.is_number() && b.is_number()) return a.number() < b.number();
  return a.type() < b.type();
}

void Dict::Set(const Value& key, Value value) {
  if (key.type() > Type::kString) Unsupported(fmt::format("a key of type {}", key.type_name()));
  const auto [position, is_new] = positions_.emplace(key, entries_.size());
  if (is_new) entries_.emplace_back(key, Value());
  entries_[position->second].second = std::move(value);
}

const Value* Dict::Find(const Value& key) const {
  const auto position = positions_.find(key);
  return position == positions_.end() ? nullptr : &entries_[position->second].second;
}

Values Dict::Pairs() const {
  Values pairs;
  for (const auto& [key, value] : entries_) pairs.emplace_back(Values{key, value}, Type::kTuple);
  return pairs;
}

// NOLINTNEXTLINE(readability-make-member-function-const): accept_more adds to this loop.
bool Loop::Reach(size_t position) {
  while (position >= accepted.size()) {
    if (!accept_more || !accept_more()) return false;
  }
  return true;
}

void Call::Add(Value value) { positional_.push_back(std::move(value)); }

void Call::Add(std::string name, Value value) {
  Step(named_.size());
  named_.emplace_back(std::move(name), std::move(value));
}

bool Call::Has(std::string_view name) const {
  Step(named_.size());
  return taken_ < positional_.size() ||
         std::ranges::any_of(named_, [&](const auto& argument) { return argument.first == name; });
}

Value Call::Take(std::string_view name) {
  if (taken_ < positional_.size()) return positional_[taken_++];
  const auto found = std::ranges::find(named_, name, &std::pair<std::string, Value>::first);
  if (found == named_.end()) Fail(fmt::format("the argument '{}' is missing", name));
  Value value = std::move(found->second);
  named_.erase(found);
  return value;
}

Value Call::Take(std::string_view name, Value fallback) { return Has(name) ? Take(name) : std::move(fallback); }

Values Call::TakePositional() {
  return {positional_.begin() + std::exchange(taken_, positional_.size()), positional_.end()};
}

Value Call::Finish(std::string_view callee, Value result) {
  if (taken_ < positional_.size()) Unsupported(fmt::format("argument {} of '{}'", taken_ + 1, callee));
  if (!named_.empty()) Unsupported(fmt::format("the argument '{}' of '{}'", named_[0].first, callee));
  return result;
}

}  // namespace rote::jinja
