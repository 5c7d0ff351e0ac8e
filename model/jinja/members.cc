#include "model/jinja/members.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "model/jinja/operators.h"
#include "model/jinja/printing.h"

namespace rote::jinja {
namespace {

// The sandbox makes these undefined, even where the dict has such a key.
constexpr std::string_view kDictMutators = " clear pop popitem setdefault update ";

bool IsListed(std::string_view name, std::string_view names) {
  Step(1 + (names.size() / 128));
  return name.find(' ') == kNotFound && names.find(" " + std::string(name) + " ") != kNotFound;
}

Text Reversed(TextView text) { return {text.rbegin(), text.rend()}; }

Value ListOf(const Vector<TextView>& pieces) { return Value(Values(pieces.begin(), pieces.end())); }

bool HasAffix(TextView text, TextView affix, bool at_start) {
  Step();
  if (affix.size() > text.size()) return false;
  const TextView end = at_start ? text.first(affix.size()) : text.last(affix.size());
  if (std::is_neq(OrderTexts(end, affix))) return false;
  // Qwen's templates take a user's message for a tool's if it starts and ends with the markers.
  return end.empty() || end.front().author != Author::kOutsider || !LooksLikeToolMarker(Encode(affix));
}

Value SplitMethod(const Text& text, bool from_right, Call& call) {
  const Value separator = call.Take("sep", Value());
  const int64_t limit = call.Take("maxsplit", Value(-1)).integer();
  if (!from_right) return ListOf(Split(text, separator.text_or_null(), limit));
  const Text backwards = Reversed(text);
  const Value reversed_separator = separator.is(Type::kNone) ? separator : Value(Reversed(separator.text()));
  Values pieces;
  for (const TextView piece : Split(backwards, reversed_separator.text_or_null(), limit)) {
    pieces.emplace_back(Reversed(piece));
  }
  std::ranges::reverse(pieces);
  return Value(std::move(pieces));
}

Value FindMethod(const Text& text, std::string_view name, const Text& pattern) {
  const bool from_right = name.starts_with('r');
  const size_t at = from_right ? Find(Reversed(text), Reversed(pattern)) : Find(text, pattern);
  if (at != kNotFound) return Value(static_cast<int64_t>(from_right ? text.size() - pattern.size() - at : at));
  if (name.ends_with("index")) Fail("the substring is not found");
  return Value(-1);
}

Value CallStringMethod(const Text& text, std::string_view name, Call& call) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Ends ends = name == "strip" ? Ends::kBoth : (name == "lstrip" ? Ends::kLeft : Ends::kRight);
    return Value(Strip(text, ends, call.Take("chars", Value()).text_or_null()));
  }
  if (name == "startswith" || name == "endswith") {
    const Value affix = call.Take("affix");
    return Value(std::ranges::any_of(affix.is(Type::kTuple) ? affix.items() : Values{affix}, [&](const Value& one) {
      return HasAffix(text, one.text(), name == "startswith");
    }));
  }
  if (name == "removeprefix" || name == "removesuffix") {
    const Value affix = call.Take("affix");
    const bool at_start = name == "removeprefix";
    const size_t cut = HasAffix(text, affix.text(), at_start) ? affix.Length() : 0;
    return Value(TextView(text).subspan(at_start ? cut : 0, text.size() - cut));
  }
  if (name == "replace") {
    const Value from = call.Take("old");
    const Value to = call.Take("new");
    return Value(Replace(text, from.text(), to.text(), call.Take("count", Value(-1)).integer()));
  }
  if (name == "join") {
    const Values items = call.Take("iterable").Iterate();
    for (const Value& item : items) {
      if (!item.is(Type::kString)) item.FailAsNot("a string");
    }
    return Value(Join(items, text));
  }
  if (name == "count") {
    const Value pattern = call.Take("sub");
    const int64_t count = pattern.text().empty() ? text.size() + 1 : Split(text, &pattern.text(), -1).size() - 1;
    return Value(count);
  }
  if (IsListed(name, " find rfind index rindex ")) return FindMethod(text, name, call.Take("sub").text());
  if (name == "split" || name == "rsplit") return SplitMethod(text, name == "rsplit", call);
  if (name == "splitlines") return ListOf(SplitLines(text, call.Take("keepends", Value(false)).IsTrue()));
  if (name == "lower") return Value(ChangeCase(text, Case::kLower));
  if (name == "upper") return Value(ChangeCase(text, Case::kUpper));
  if (name == "capitalize") return Value(ChangeCase(text, Case::kCapitalized));
  if (name == "title") return Value(ChangeCase(text, Case::kTitle));
  if (name == "isspace") return Value(!text.empty() && std::ranges::all_of(text, IsSpace));
  if (name == "format") return Value(FormatWithBraces(text, call));
  Unsupported(fmt::format("the str method '{}'", name));
}

Value CallListMethod(const Value& list, std::string_view name, Call& call) {
  if (name == "copy") return list;
  const Value wanted = call.Take("value");
  const auto matches = [&](const Value& item) { return Compare("==", item, wanted); };
  const Values& items = list.items();
  if (name == "count") return Value(int64_t{std::ranges::count_if(items, matches)});
  const auto found = std::ranges::find_if(items, matches);
  if (found == items.end()) Fail("the value is not in the list");
  return Value(int64_t{found - items.begin()});
}

Value CallDictMethod(const Value& dict, std::string_view name, Call& call) {
  if (name == "get") {
    const Value* found = dict.dict().Find(call.Take("key"));
    const Value fallback = call.Take("default", Value());
    return found == nullptr ? fallback : *found;
  }
  if (name == "copy") return dict;
  if (name == "items") return Value(dict.dict().Pairs(), Type::kView);
  if (name == "keys") return Value(dict.Iterate(), Type::kView);
  if (name != "values") Unsupported(fmt::format("the dict method '{}'", name));
  Values values;
  for (const auto& entry : dict.dict().entries()) values.push_back(entry.second);
  return Value(std::move(values), Type::kView);
}

Value CallMethod(const Value& object, std::string_view name, Call& call) {
  if (object.is_markup()) Unsupported(fmt::format("the method '{}' of a safe string", name));
  if (object.is(Type::kString)) return CallStringMethod(object.text(), name, call);
  if (object.is(Type::kDict)) return CallDictMethod(object, name, call);
  if (!object.is(Type::kLoop)) return CallListMethod(object, name, call);
  if (name != "cycle") Unsupported(fmt::format("loop.{}", name));
  const Values choices = call.TakePositional();
  if (choices.empty()) Fail("loop.cycle needs something to cycle through");
  return choices[object.loop().index % choices.size()];
}

Value BindMethod(const Value& object, std::string_view name) {
  return {[object, method = std::string(name)](Call& call) { return CallMethod(object, method, call); }, object};
}

std::optional<Value> FindLoopAttribute(const Value& object, std::string_view name) {
  Loop& loop = object.loop();
  const auto index = static_cast<int64_t>(loop.index);
  if (name == "index0") return Value(index);
  if (name == "index") return Value(index + 1);
  if (name == "first") return Value(index == 0);
  if (name == "last") return Value(!loop.Reach(index + 1));
  if (name == "previtem" && index > 0) return loop.accepted[index - 1];
  if (name == "nextitem" && loop.Reach(index + 1)) return loop.accepted[index + 1];
  if (name == "depth" || name == "depth0") return Value(name == "depth" ? 1 : 0);
  if (name == "cycle" || name == "changed") return BindMethod(object, name);
  if (!IsListed(name, " length revindex revindex0 ")) return std::nullopt;
  loop.Reach(kMaxItems);
  const int64_t length = std::ssize(loop.accepted);
  return Value(name == "length" ? length : length - index - (name == "revindex0" ? 1 : 0));
}

std::optional<Value> FindAttribute(const Value& object, std::string_view name) {
  if (object.is(Type::kUndefined)) object.FailAsNot("an object");
  if (object.is(Type::kLoop)) return FindLoopAttribute(object, name);
  if (object.is(Type::kDict) && IsListed(name, kDictMutators)) return Value::Undefined(name);
  if ((object.is(Type::kString) && IsListed(name, kStringMethods)) ||
      (object.is(Type::kDict) && IsListed(name, kDictMethods)) ||
      (object.is_indexable_list() && IsListed(name, kListMethods))) {
    return BindMethod(object, name);
  }
  return std::nullopt;
}

}  // namespace

Value GetAttribute(const Value& object, std::string_view name, const Value& key) {
  if (std::optional<Value> attribute = FindAttribute(object, name)) return *std::move(attribute);
  const Value* item = object.is(Type::kDict) ? object.dict().Find(key) : nullptr;
  if (object.is(Type::kNamespace)) item = object.attributes().Find(key);
  return item == nullptr ? Value::Undefined(name) : *item;
}

Value GetItem(const Value& object, const Value& key) {
  if (object.is(Type::kUndefined)) object.FailAsNot("an object");
  Step();
  if (object.is(Type::kDict)) {
    if (const Value* item = object.dict().Find(key)) return *item;
  } else if (key.is_integer() && (object.is(Type::kString) || object.is_indexable_list())) {
    const int64_t index = key.integer() < 0 ? key.integer() + object.Length() : key.integer();
    if (index >= 0 && index < object.Length()) {
      return object.is(Type::kString) ? Value(Text{object.text()[index]}) : object.items()[index];
    }
  }
  if (key.is(Type::kString)) return GetAttribute(object, Encode(key.text()), key);
  return Value::Undefined(key.is_integer() ? fmt::format("[{}]", key.integer()) : "[...]");
}

}  // namespace rote::jinja
