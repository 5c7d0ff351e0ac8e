#ifndef ROTE_MODEL_JINJA_VALUE_H_
#define ROTE_MODEL_JINJA_VALUE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "model/jinja/budget.h"
#include "model/jinja/text.h"

namespace rote::jinja {

class Call;
class Dict;
struct Loop;
class Value;

using Values = Vector<Value>;
using Variables = std::map<std::string, Value, std::less<>, Metered<std::pair<const std::string, Value>>>;
using Function = std::function<Value(Call&)>;

// Python's types. Those from kList to kGenerator are all stored as a list; kView is what dict.items() returns.
enum class Type : uint8_t {
  kUndefined,
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kRange,
  kView,
  kGenerator,
  kDict,
  kNamespace,
  kLoop,
  kFunction,
};

// Cheap to copy. Containers never change, as in Jinja's immutable sandbox, so their limits are checked when made.
class Value {
 public:
  // None. Not constexpr: GCC 12 can fold `const Value v = false ? x : Value()` to one that is already destroyed.
  Value();
  explicit Value(bool flag) : type_(Type::kBool), integer_(flag ? 1 : 0) {}
  explicit Value(int64_t number) : type_(Type::kInt), integer_(number) {}
  explicit Value(int number) : Value(int64_t{number}) {}
  explicit Value(double number) : type_(Type::kFloat), float_(number) {}
  explicit Value(Text text);
  explicit Value(TextView text) : Value(Text(text.begin(), text.end())) {}
  explicit Value(const char* text) : Value(Decode(text)) {}
  explicit Value(Values items, Type type = Type::kList);
  explicit Value(Dict dict);
  // A namespace. Its owner is the evaluator, so one that holds itself does not leak.
  explicit Value(Dict* attributes);
  // `held` is the value that the loop or the function keeps alive.
  Value(std::shared_ptr<Loop> loop, const Value& held);
  Value(Function function, const Value& held);

  static Value Undefined(std::string_view name);
  // A string that went through the `safe` filter: whatever is added to it gets escaped as HTML.
  static Value Markup(Text text);

  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] bool is(Type type) const { return type_ == type; }
  [[nodiscard]] bool is_markup() const { return is_markup_; }
  [[nodiscard]] bool is_integer() const { return is(Type::kBool) || is(Type::kInt); }
  [[nodiscard]] bool is_number() const { return is_integer() || is(Type::kFloat); }
  [[nodiscard]] bool is_indexable_list() const { return type_ >= Type::kList && type_ <= Type::kRange; }
  [[nodiscard]] bool has_items() const { return type_ >= Type::kList && type_ <= Type::kGenerator; }
  // All the characters inside, and a few more for each value.
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] std::string_view type_name() const;

  // Each fails if the value is of another type.
  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const Text& text() const { return Object<Text>(is(Type::kString), "a string"); }
  [[nodiscard]] const Text* text_or_null() const { return is(Type::kNone) ? nullptr : &text(); }
  [[nodiscard]] const Values& items() const { return Object<Values>(has_items(), "a list"); }
  [[nodiscard]] const Dict& dict() const { return Object<Dict>(is(Type::kDict), "a dict"); }
  [[nodiscard]] Dict& attributes() const { return Object<Dict>(is(Type::kNamespace), "a namespace"); }
  [[nodiscard]] Loop& loop() const { return Object<Loop>(is(Type::kLoop), "a loop"); }
  [[nodiscard]] const Function& function() const { return Object<Function>(is(Type::kFunction), "a function"); }
  [[noreturn]] void FailAsNot(std::string_view expected) const;

  [[nodiscard]] bool IsTrue() const;
  [[nodiscard]] int64_t Length() const;
  // The first `count` values that a for loop would see. A generator gives each of them only once.
  [[nodiscard]] Values Iterate(size_t count = kMaxSize) const;

 private:
  static constexpr uint32_t kOwnSize = 8;

  template <typename T>
  [[nodiscard]] T& Object(bool is_one, std::string_view expected) const {
    if (!is_one) FailAsNot(expected);
    return *static_cast<T*>(object_.get());
  }
  void Hold(const Value& part);

  Type type_ = Type::kNone;
  bool is_markup_ = false;
  uint16_t depth_ = 0;
  uint32_t size_ = kOwnSize;
  int64_t integer_ = 0;
  double float_ = 0;
  std::shared_ptr<void> object_;  // Of the class that type_ says; for undefined, the name that was missing.
};

// Keeps its keys in the order in which they came.
class Dict {
 public:
  void Set(const Value& key, Value value);
  [[nodiscard]] const Value* Find(const Value& key) const;
  [[nodiscard]] const Vector<std::pair<Value, Value>>& entries() const { return entries_; }
  // As (key, value) tuples.
  [[nodiscard]] Values Pairs() const;

 private:
  struct KeyOrder {
    bool operator()(const Value& a, const Value& b) const;
  };

  Vector<std::pair<Value, Value>> entries_;
  std::map<Value, size_t, KeyOrder, Metered<std::pair<const Value, size_t>>> positions_;
};

// The `loop` variable. A loop's `if` runs as late as it can, since the body may change what it tests.
struct Loop {
  // Whether there is an item at `position`.
  bool Reach(size_t position);

  Values accepted;
  size_t index = 0;
  std::function<bool()> accept_more;  // False once the candidates have run out.
};

// The arguments of a filter, test, method or macro, which takes them in the order of its parameters.
class Call {
 public:
  void Add(Value value);
  void Add(std::string name, Value value);

  Value Take(std::string_view name);
  Value Take(std::string_view name, Value fallback);
  [[nodiscard]] bool Has(std::string_view name) const;
  Values TakePositional();
  Vector<std::pair<std::string, Value>> TakeNamed() { return std::exchange(named_, {}); }
  // Fails if an argument was left.
  Value Finish(std::string_view callee, Value result);

 private:
  Values positional_;
  size_t taken_ = 0;
  Vector<std::pair<std::string, Value>> named_;
};

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_VALUE_H_
