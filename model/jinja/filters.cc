#include "model/jinja/filters.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <list>
#include <optional>

#include "model/jinja/members.h"
#include "model/jinja/operators.h"
#include "model/jinja/predicates.h"
#include "model/jinja/printing.h"

namespace rote::jinja {
namespace {

// Strings

// A count of spaces, or the text itself.
Text Indentation(const Value& width) {
  return width.is(Type::kString) ? width.text() : Calculate("*", Value(" "), width).text();
}

// For the filters after which a safe string is still safe.
Value Like(const Value& original, Text text) {
  return original.is_markup() ? Value::Markup(std::move(text)) : Value(std::move(text));
}

Value Stringify(const Value& value, Call& /*call*/) { return Like(value, ToText(value)); }
Value Safe(const Value& value, Call& /*call*/) { return Value::Markup(ToText(value)); }
Value Escape(const Value& value, Call& /*call*/) { return EscapeHtml(value); }

template <Case kTo>
Value Recase(const Value& value, Call& /*call*/) {
  return Like(value, ChangeCase(ToText(value), kTo));
}

// Unlike str.title, this starts a word only after a space, a dash or an opening bracket.
Value Title(const Value& value, Call& /*call*/) {
  const Text text = ToText(value);
  const auto separates = [](Char c) { return IsSpace(c) || IsOneOf(c, "-({[<"); };
  Text out;
  for (auto word = text.begin(); word != text.end();) {
    const auto end = separates(*word) ? word + 1 : std::find_if(word, text.end(), separates);
    Append(out, ChangeCase({word, word + 1}, Case::kUpper));
    Append(out, ChangeCase({word + 1, end}, Case::kLower));
    word = end;
  }
  return Value(std::move(out));
}

Value Trim(const Value& value, Call& call) {
  const Text text = ToText(value);
  const TextView kept = Strip(text, Ends::kBoth, call.Take("chars", Value()).text_or_null());
  return Like(value, {kept.begin(), kept.end()});
}

Value ReplaceAll(const Value& value, Call& call) {
  const Text from = ToText(call.Take("old"));
  const Text to = ToText(call.Take("new"));
  const Value count = call.Take("count", Value());
  return Value(Replace(ToText(value), from, to, count.is(Type::kNone) ? -1 : count.integer()));
}

Value Indent(const Value& value, Call& call) {
  const Text indentation = Indentation(call.Take("width", Value(4)));
  const bool first = call.Take("first", Value(false)).IsTrue();
  const bool blank = call.Take("blank", Value(false)).IsTrue();
  Text text = value.text();
  Append(text, "\n");
  Text out = first ? indentation : Text();
  for (const TextView line : SplitLines(text, false)) {
    if (line.data() != text.data()) {
      Append(out, "\n", (line.data() - 1)->author);
      if (blank || !line.empty()) Append(out, indentation);
    }
    Append(out, line);
  }
  return Like(value, std::move(out));
}

Value Format(const Value& value, Call& call) {
  if (value.is_markup()) Unsupported("formatting a safe string");
  const Value arguments(call.TakePositional(), Type::kTuple);
  return Value(FormatWithPercent(ToText(value), arguments));
}

// The parameters are those of transformers' own tojson, not Jinja's.
Value Jsonify(const Value& value, Call& call) {
  JsonStyle style;
  style.ensure_ascii = call.Take("ensure_ascii", Value(false)).IsTrue();
  const Value indent = call.Take("indent", Value());
  if (!indent.is(Type::kNone)) style.indent = Indentation(indent);
  const Value given = call.Take("separators", Value());
  const Values separators =
      given.is(Type::kNone) ? Values{Value(style.indent ? "," : ", "), Value(": ")} : given.Iterate();
  if (separators.size() != 2) Fail("tojson takes two separators");
  style.item_separator = ToText(separators[0]);
  style.key_separator = ToText(separators[1]);
  style.sort_keys = call.Take("sort_keys", Value(false)).IsTrue();
  return Value(ToJson(value, style));
}

// Numbers

// Python's int() or float() of a string.
template <typename Number>
std::optional<Number> ParseNumber(const Value& value) {
  const TextView text = Strip(value.text(), Ends::kBoth);
  Step(1 + (text.size() / 4));
  std::string digits;
  for (size_t i = StartsWith(text, "+") && !StartsWith(text, "+-") ? 1 : 0; i < text.size(); ++i) {
    const bool groups =
        text[i].code == '_' && i > 0 && IsDigit(text[i - 1]) && i + 1 < text.size() && IsDigit(text[i + 1]);
    if (!groups) digits.push_back(text[i].code < 0x80 ? static_cast<char>(text[i].code) : '?');
  }
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (digits.empty() || end != digits.data() + digits.size()) return std::nullopt;
  if (error != std::errc()) Unsupported("a number of over 64 bits");
  return number;
}

std::optional<double> ToNumber(const Value& value) {
  if (value.is(Type::kString)) return ParseNumber<double>(value);
  if (value.is_number() || value.is(Type::kUndefined)) return value.number();
  return std::nullopt;
}

Value Float(const Value& value, Call& call) {
  const Value fallback = call.Take("default", Value(0.0));
  const std::optional<double> number = ToNumber(value);
  return number ? Value(*number) : fallback;
}

Value Int(const Value& value, Call& call) {
  Value fallback = call.Take("default", Value(0));
  if (value.is_integer()) return Value(value.integer());
  if (value.is(Type::kString)) {
    if (const std::optional<int64_t> whole = ParseNumber<int64_t>(value)) return Value(*whole);
  }
  const std::optional<double> number = ToNumber(value);
  if (!number || !std::isfinite(*number)) return fallback;
  if (std::abs(*number) >= 0x1p63) Unsupported("an integer of over 64 bits");
  return Value(static_cast<int64_t>(*number));
}

Value Abs(const Value& value, Call& /*call*/) {
  if (!value.is_integer()) return Value(std::abs(value.number()));
  return Calculate("*", value, Value(value.integer() < 0 ? -1 : 1));
}

Value Round(const Value& value, Call& call) {
  const int64_t precision = call.Take("precision", Value(0)).integer();
  if (precision < 0 || precision > 20) Unsupported(fmt::format("rounding to {} places", precision));
  if (value.is_integer()) return Value(value.integer());
  // Python rounds the exact decimal value, as printing does.
  const Value printed(Decode(FixedPoint(value.number(), precision)));
  return Value(*ParseNumber<double>(printed));
}

// Sequences

// The member of `item` at a path such as "function.name" or "0"; none is the item itself. Any `fallback` stands in
// for a missing member at each step.
Value Follow(Value item, const Value& path, const Value& fallback = Value()) {
  const auto step = [&](const Value& key) {
    const Value member = GetItem(item, key);
    return member.is(Type::kUndefined) && !fallback.is(Type::kNone) ? fallback : member;
  };
  if (path.is(Type::kNone)) return item;
  if (!path.is(Type::kString)) return step(path);
  const Text dot = Decode(".");
  for (const TextView part : Split(path.text(), &dot, -1)) {
    const Value key(part);
    const bool is_index = !part.empty() && std::ranges::all_of(part, IsDigit);
    item = step(is_index ? Value(*ParseNumber<int64_t>(key)) : key);
  }
  return item;
}

struct Keyed {
  Value key;
  Value item;
};
using KeyedItems = std::list<Keyed, Metered<Keyed>>;

KeyedItems WithKeys(const Value& items, bool case_sensitive, const Value& path) {
  if (path.is(Type::kString) && Find(path.text(), Decode(",")) != kNotFound) Unsupported("a key of several attributes");
  KeyedItems keyed;
  for (const Value& item : items.Iterate()) {
    Value key = Follow(item, path);
    if (!case_sensitive && key.is(Type::kString)) key = Value(ChangeCase(key.text(), Case::kLower));
    keyed.push_back({key, item});
  }
  return keyed;
}

KeyedItems WithKeys(const Value& items, Call& call) {
  const bool case_sensitive = call.Take("case_sensitive", Value(false)).IsTrue();
  return WithKeys(items, case_sensitive, call.Take("attribute", Value()));
}

Value Sorted(KeyedItems keyed, bool reverse) {
  // A list sorts stably, and stays in bounds even if NaN leaves the keys unordered.
  keyed.sort([&](const Keyed& a, const Keyed& b) { return Compare(reverse ? ">" : "<", a.key, b.key); });
  Values items(keyed.size());
  std::ranges::transform(keyed, items.begin(), &Keyed::item);
  return Value(std::move(items));
}

Value Sort(const Value& value, Call& call) {
  const bool reverse = call.Take("reverse", Value(false)).IsTrue();
  return Sorted(WithKeys(value, call), reverse);
}

Value DictSort(const Value& value, Call& call) {
  const bool case_sensitive = call.Take("case_sensitive", Value(false)).IsTrue();
  const std::string by = Encode(call.Take("by", Value("key")).text());
  if (by != "key" && by != "value") Fail("dictsort sorts by 'key' or by 'value'");
  const Value pairs(value.dict().Pairs());
  return Sorted(WithKeys(pairs, case_sensitive, Value(by == "key" ? 0 : 1)),
                call.Take("reverse", Value(false)).IsTrue());
}

template <bool kLargest>
Value Extreme(const Value& value, Call& call) {
  const KeyedItems keyed = WithKeys(value, call);
  const auto best = std::ranges::min_element(
      keyed, [&](const Keyed& a, const Keyed& b) { return Compare(kLargest ? ">" : "<", a.key, b.key); });
  return best == keyed.end() ? Value::Undefined(kLargest ? "max" : "min") : best->item;
}

Value Unique(const Value& value, Call& call) {
  Dict seen;
  Values items;
  for (const auto& [key, item] : WithKeys(value, call)) {
    if (seen.Find(key) == nullptr) items.push_back(item);
    seen.Set(key, Value());
  }
  return Value(std::move(items), Type::kGenerator);
}

Value Map(const Value& value, Call& call) {
  Values items = value.IsTrue() ? value.Iterate() : Values();
  if (call.Has("")) {
    const std::string filter = Encode(call.Take("").text());
    // It would recurse outside the evaluator's count of levels.
    if (filter == "map") Unsupported("map('map')");
    for (Value& item : items) item = ApplyFilter(filter, item, call);
    call = Call();
  } else {
    const Value path = call.Take("attribute");
    const Value fallback = call.Take("default", Value());
    for (Value& item : items) item = Follow(item, path, fallback);
  }
  return Value(std::move(items), Type::kGenerator);
}

template <bool kKeepMatches, bool kByAttribute>
Value Select(const Value& value, Call& call) {
  const Value path = kByAttribute ? call.Take("attribute") : Value();
  const std::string predicate = Encode(call.Take("", Value("")).text());
  Values items;
  for (const Value& item : value.IsTrue() ? value.Iterate() : Values()) {
    const Value tested = Follow(item, path);
    if ((predicate.empty() ? tested.IsTrue() : ApplyPredicate(predicate, tested, call)) == kKeepMatches) {
      items.push_back(item);
    }
  }
  call = Call();
  return Value(std::move(items), Type::kGenerator);
}

Value JoinItems(const Value& value, Call& call) {
  const Text separator = ToText(call.Take("d", Value("")));
  const Value path = call.Take("attribute", Value());
  Values items = value.Iterate();
  for (Value& item : items) item = Follow(item, path);
  return Value(Join(items, separator));
}

Value Sum(const Value& value, Call& call) {
  const Value path = call.Take("attribute", Value());
  Value total = call.Take("start", Value(0));
  for (const Value& item : value.Iterate()) {
    total = Calculate("+", total, Follow(item, path));
    // Python compensates for rounding, in a way that depends on its version.
    if (total.is(Type::kFloat)) Unsupported("the sum of floats");
  }
  return total;
}

Value First(const Value& value, Call& /*call*/) {
  const Values items = value.Iterate(1);
  return items.empty() ? Value::Undefined("first") : items[0];
}

Value Last(const Value& value, Call& /*call*/) {
  if (value.Length() == 0) return Value::Undefined("last");
  if (value.is(Type::kDict)) return value.dict().entries().back().first;
  return value.has_items() ? value.items().back() : GetItem(value, Value(-1));
}

Value Reverse(const Value& value, Call& /*call*/) {
  if (value.is(Type::kString)) return Slice(value, Value(), Value(), Value(-1));
  Values items = value.Iterate();
  std::ranges::reverse(items);
  return Value(std::move(items), value.is(Type::kGenerator) ? Type::kList : Type::kGenerator);
}

Value Items(const Value& value, Call& /*call*/) {
  return Value(value.is(Type::kUndefined) ? Values() : value.dict().Pairs(), Type::kGenerator);
}

Value List(const Value& value, Call& /*call*/) { return Value(value.Iterate()); }
Value Length(const Value& value, Call& /*call*/) { return Value(value.Length()); }

Value Default(const Value& value, Call& call) {
  const Value fallback = call.Take("default_value", Value(""));
  const bool if_false = call.Take("boolean", Value(false)).IsTrue();
  return value.is(Type::kUndefined) || (if_false && !value.IsTrue()) ? fallback : value;
}

struct Filter {
  std::string_view name;
  Value (*apply)(const Value&, Call&);
};

constexpr auto kFilters = std::to_array<Filter>({
    {"abs", Abs},
    {"capitalize", Recase<Case::kCapitalized>},
    {"count", Length},
    {"d", Default},
    {"default", Default},
    {"dictsort", DictSort},
    {"e", Escape},
    {"escape", Escape},
    {"first", First},
    {"float", Float},
    {"format", Format},
    {"indent", Indent},
    {"int", Int},
    {"items", Items},
    {"join", JoinItems},
    {"last", Last},
    {"length", Length},
    {"list", List},
    {"lower", Recase<Case::kLower>},
    {"map", Map},
    {"max", Extreme<true>},
    {"min", Extreme<false>},
    {"reject", Select<false, false>},
    {"rejectattr", Select<false, true>},
    {"replace", ReplaceAll},
    {"reverse", Reverse},
    {"round", Round},
    {"safe", Safe},
    {"select", Select<true, false>},
    {"selectattr", Select<true, true>},
    {"sort", Sort},
    {"string", Stringify},
    {"sum", Sum},
    {"title", Title},
    {"tojson", Jsonify},
    {"trim", Trim},
    {"unique", Unique},
    {"upper", Recase<Case::kUpper>},
});

}  // namespace

Value ApplyFilter(std::string_view name, const Value& value, Call call) {
  Step(2);
  const auto* filter = std::ranges::find(kFilters, name, &Filter::name);
  if (filter == kFilters.end()) Unsupported(fmt::format("the filter '{}'", name));
  return call.Finish(name, filter->apply(value, call));
}

std::vector<std::string_view> FilterNames() {
  std::vector<std::string_view> names(kFilters.size());
  std::ranges::transform(kFilters, names.begin(), &Filter::name);
  return names;
}

}  // namespace rote::jinja
