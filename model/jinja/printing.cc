#include "model/jinja/printing.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace rote::jinja {
namespace {

// fmt changes to an exponent where Python does.
std::string FloatRepr(double number) {
  if (std::isnan(number)) return "nan";
  const std::string digits = fmt::format("{}", number);
  return digits.find_first_of(".en") == kNotFound ? digits + ".0" : digits;
}

// Writes \n and the like if `c` is one of `characters`, whose letters are at the same places in `letters`.
bool AppendShortEscape(Text& out, Char c, std::string_view characters, std::string_view letters) {
  if (!IsOneOf(c, characters)) return false;
  Append(out, std::string{'\\', letters[characters.find(static_cast<char>(c.code))]}, c.author);
  return true;
}

void AppendStringRepr(Text& out, TextView text) {
  const auto holds = [&](char32_t code) { return std::ranges::find(text, Char{code}) != text.end(); };
  const std::string quote = holds('\'') && !holds('"') ? "\"" : "'";
  Append(out, quote);
  for (const Char& c : text) {
    if (AppendShortEscape(out, c, "\\\n\r\t", "\\nrt") || AppendShortEscape(out, c, quote, quote)) continue;
    const uint32_t code = c.code;
    if (IsPrintable(c)) {
      Append(out, TextView(&c, 1));
    } else if (code <= 0xFF) {
      Append(out, fmt::format("\\x{:02x}", code), c.author);
    } else {
      Append(out, code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code), c.author);
    }
  }
  Append(out, quote);
}

void AppendRepr(Text& out, const Value& value) {
  Step();
  std::string_view separator;
  switch (value.type()) {
    case Type::kUndefined:
      return Append(out, "Undefined");
    case Type::kNone:
      return Append(out, "None");
    case Type::kBool:
      return Append(out, value.IsTrue() ? "True" : "False");
    case Type::kInt:
      return Append(out, std::to_string(value.integer()));
    case Type::kFloat:
      return Append(out, FloatRepr(value.number()));
    case Type::kString:
      if (value.is_markup()) Unsupported("printing a list or dict that holds a safe string");
      return AppendStringRepr(out, value.text());
    case Type::kList:
    case Type::kTuple:
      Append(out, value.is(Type::kList) ? "[" : "(");
      for (const Value& item : value.items()) {
        Append(out, std::exchange(separator, ", "));
        AppendRepr(out, item);
      }
      if (value.is(Type::kList)) return Append(out, "]");
      return Append(out, value.Length() == 1 ? ",)" : ")");
    case Type::kDict:
      Append(out, "{");
      for (const auto& [key, item] : value.dict().entries()) {
        Append(out, std::exchange(separator, ", "));
        AppendRepr(out, key);
        Append(out, ": ");
        AppendRepr(out, item);
      }
      return Append(out, "}");
    default:
      Unsupported(fmt::format("printing a {}", value.type_name()));
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void Write(const Value& value, int level) {
    Step();
    if (value.is(Type::kString)) return WriteString(value.text());
    const bool is_dict = value.is(Type::kDict);
    if (!is_dict && !value.is(Type::kList) && !value.is(Type::kTuple)) return Append(out_, Scalar(value));
    Values members = value.Iterate();
    if (is_dict && style_.sort_keys) {
      std::ranges::sort(members, [](const Value& a, const Value& b) {
        return a.is_number() ? a.number() < b.number() : std::is_lt(OrderTexts(a.text(), b.text()));
      });
    }
    Append(out_, is_dict ? "{" : "[");
    for (const Value& member : members) {
      if (&member != members.data()) Append(out_, style_.item_separator);
      BreakLine(level + 1);
      if (is_dict) {
        WriteString(member.is(Type::kString) ? member.text() : Decode(Scalar(member)));
        Append(out_, style_.key_separator);
      }
      Write(is_dict ? *value.dict().Find(member) : member, level + 1);
    }
    if (!members.empty()) BreakLine(level);
    Append(out_, is_dict ? "}" : "]");
  }

 private:
  static std::string Scalar(const Value& value) {
    if (value.is(Type::kNone)) return "null";
    if (value.is(Type::kBool)) return value.IsTrue() ? "true" : "false";
    if (value.is(Type::kInt)) return std::to_string(value.integer());
    if (!value.is(Type::kFloat)) value.FailAsNot("something that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return FloatRepr(value.number());
  }

  void WriteString(TextView text) {
    Append(out_, "\"");
    for (const Char& c : text) {
      if (AppendShortEscape(out_, c, "\"\\\n\r\t\b\f", "\"\\nrtbf")) continue;
      const uint32_t code = c.code;
      if (code >= ' ' && (code < 0x7F || !style_.ensure_ascii)) {
        Append(out_, TextView(&c, 1));
      } else if (code <= 0xFFFF) {
        Append(out_, fmt::format("\\u{:04x}", code), c.author);
      } else {
        Append(out_, fmt::format("\\u{:x}\\u{:x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF)), c.author);
      }
    }
    Append(out_, "\"");
  }

  void BreakLine(int level) {
    if (!style_.indent) return;
    Append(out_, "\n");
    for (int i = 0; i < level; ++i) Append(out_, *style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
};

// `directive` is what follows the percent sign and any key.
void AppendDirective(Text& out, const std::string& directive, const Value& value) {
  Step();
  if (directive == "s") return AppendText(out, value);
  if (directive == "r") return AppendRepr(out, value);
  if (directive == "d" || directive == "i") {
    if (value.is_integer()) return Append(out, std::to_string(value.integer()));
    return Append(out, FixedPoint(std::trunc(value.number()) + 0.0, 0));
  }
  if (directive == "f") return Append(out, FixedPoint(value.number(), 6));
  if (directive.size() == 3 && directive[0] == '.' && directive[1] >= '0' && directive[2] == 'f') {
    return Append(out, FixedPoint(value.number(), directive[1] - '0'));
  }
  Unsupported(fmt::format("the format '%{}'", directive));
}

}  // namespace

Text ToText(const Value& value) {
  Text out;
  AppendText(out, value);
  return out;
}

void AppendText(Text& out, const Value& value) {
  if (value.is(Type::kString)) return Append(out, value.text());
  if (!value.is(Type::kUndefined)) AppendRepr(out, value);
}

Text Join(const Values& items, TextView separator) {
  Text out;
  for (const Value& item : items) {
    if (&item != items.data()) Append(out, separator);
    AppendText(out, item);
  }
  return out;
}

std::string FixedPoint(double number, int64_t places) {
  std::string digits = fmt::format("{:.{}f}", number, places);
  Step(digits.size());
  return digits;
}

Text ToJson(const Value& value, const JsonStyle& style) {
  Text out;
  JsonWriter(style, out).Write(value, 0);
  return out;
}

Value EscapeHtml(const Value& value) {
  if (value.is_markup()) return value;
  Text out;
  for (const Char& c : ToText(value)) {
    if (IsOneOf(c, "&<>")) {
      Append(out, c.code == '&' ? "&amp;" : (c.code == '<' ? "&lt;" : "&gt;"), c.author);
    } else if (IsOneOf(c, "'\"")) {
      Append(out, c.code == '"' ? "&#34;" : "&#39;", c.author);
    } else {
      Append(out, TextView(&c, 1));
    }
  }
  return Value::Markup(std::move(out));
}

Text FormatWithPercent(TextView format, const Value& arguments) {
  const Values values = arguments.is(Type::kTuple) ? arguments.Iterate() : Values{arguments};
  size_t used = 0;
  Text out;
  while (!format.empty()) {
    size_t length = 1;
    if (StartsWith(format, "%%")) {
      Append(out, format.first(1));
      length = 2;
    } else if (StartsWith(format, "%")) {
      while (length < format.size() && IsOneOf(format[length], "0123456789.")) ++length;
      if (++length > format.size()) Fail("the format is incomplete");
      if (used == values.size()) Fail("the format has too few arguments");
      AppendDirective(out, Encode(format.subspan(1, length - 1)), values[used++]);
    } else {
      Append(out, format.first(1));
    }
    format = format.subspan(length);
  }
  if (used < values.size() && !arguments.is(Type::kDict)) Fail("the format has too many arguments");
  return out;
}

Text FormatWithBraces(TextView format, Call& call) {
  const Values positional = call.TakePositional();
  Variables fields;
  for (size_t i = 0; i < positional.size(); ++i) fields[std::to_string(i)] = positional[i];
  for (auto& [name, value] : call.TakeNamed()) fields[name] = std::move(value);
  size_t unnamed = 0;
  Text out;
  while (!format.empty()) {
    size_t length = StartsWith(format, "{{") || StartsWith(format, "}}") ? 2 : 1;
    if (length == 1 && IsOneOf(format[0], "{}")) {
      length = std::ranges::find(format, Char{'}'}) - format.begin() + 1;
      if (length == 1 || length > format.size()) Fail("the format has an unmatched brace");
      const std::string name = length == 2 ? std::to_string(unnamed++) : Encode(format.subspan(1, length - 2));
      if (name.find_first_of(":!.[") != kNotFound) Unsupported(fmt::format("the format '{{{}}}'", name));
      if (!fields.contains(name)) Fail(fmt::format("the format has no argument '{}'", name));
      Step(2);
      AppendText(out, fields[name]);
    } else {
      Append(out, format.first(1));
    }
    format = format.subspan(length);
  }
  return out;
}

}  // namespace rote::jinja
