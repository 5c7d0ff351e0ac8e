#include "engine/answer/call_parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "model/support/ascii.h"
#include "model/support/json_text.h"

namespace rote {
namespace {

// Templates print Python's constants.
Json ParseScalar(std::string_view text) {
  text = Trimmed(text);
  return ParseJson(text == "True"    ? "true"
                   : text == "False" ? "false"
                   : text == "None"  ? "null"
                                     : text,
                   {.exact_integers = true});
}

// Whether the schema, or a part of `root` that it leads to, names the type or lists a value of it.
bool Names(const Json& root, const Json& start, const std::string& type) {
  std::set<const Json*> seen;
  for (std::vector<const Json*> open = {&start}; !open.empty();) {
    const Json& schema = *open.back();
    open.pop_back();
    if (!schema.is_object() || !seen.insert(&schema).second) continue;
    for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) {
      if (key == "const" && value.type_name() == type) return true;
      // A lone value iterates once.
      for (const Json& part : value) {
        if ((key == "type" && part == type) || (key == "enum" && part.type_name() == type)) return true;
        if (key == "anyOf" || key == "oneOf" || key == "allOf") open.push_back(&part);
      }
      try {
        if (key == "$ref") open.push_back(&root.at(Json::json_pointer(value.get<std::string>().erase(0, 1))));
      } catch (const Json::exception&) {  // NOLINT(bugprone-empty-catch): a place elsewhere tells nothing.
      }
    }
  }
  return false;
}

class CallParser {
 public:
  CallParser(std::string_view& text, const ToolUse& use)
      : text_(text), tools_(*use.tools), takes_one_call_(use.takes_one_call) {}

  std::vector<ToolCall> Parse(const CallSyntax& syntax) {
    switch (syntax.body) {
      case CallSyntax::Body::kJson:
        ParseJsonCalls();
        break;
      case CallSyntax::Body::kNameThenJson:
        ParseNameThenJson();
        break;
      case CallSyntax::Body::kElements:
        ParseElements();
        break;
      case CallSyntax::Body::kBareKeys:
        Expect("call:");
        const std::string_view name = TakeBefore("{");
        Add(name, TakeBareValue(0));
    }
    if (takes_one_call_) return std::move(calls_);
    // Some models end their turn in place of the last mark.
    if (!Take(syntax.close) && !text_.empty()) Expect(syntax.close);
    return std::move(calls_);
  }

 private:
  bool Take(std::string_view mark) {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r\n"), text_.size()));
    const bool is_next = text_.starts_with(mark);
    if (is_next) text_.remove_prefix(mark.size());
    return is_next;
  }

  void Expect(std::string_view mark) {
    if (!Take(mark)) throw InputError(fmt::format("it lacks {}", mark));
  }

  std::string_view TakeBytes(size_t count) {
    const std::string_view taken = text_.substr(0, count);
    text_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view TakeBefore(std::string_view mark) {
    const size_t end = text_.find(mark);
    if (end == std::string_view::npos) throw InputError(fmt::format("it lacks {}", mark));
    return TakeBytes(end);
  }

  std::string_view TakeThrough(std::string_view mark) {
    const std::string_view taken = TakeBefore(mark);
    text_.remove_prefix(mark.size());
    return taken;
  }

  Json TakeJson() {
    Take("");
    const std::string_view start = text_;
    if (const auto fault = SkipJsonValue([&] { return text_; }, [&](size_t bytes) { text_.remove_prefix(bytes); })) {
      throw InputError("its JSON is broken: " + *fault);
    }
    return ParseJson(start.substr(0, start.size() - text_.size()), {.exact_integers = true});
  }

  [[nodiscard]] const Json& FunctionNamed(std::string_view name) const {
    for (const Json& tool : tools_) {
      if (tool["function"]["name"] == name) return tool["function"];
    }
    throw InputError(fmt::format("there is no tool {}", AbridgeJson(name)));
  }

  void Add(std::string_view name, const Json& arguments) {
    if (!arguments.is_object()) throw InputError("its arguments are no object");
    calls_.push_back({FunctionNamed(Trimmed(name))["name"], DumpJson(arguments)});
  }

  void AddJsonCall(const Json& call) {
    if (!call.contains("name") || !call["name"].is_string()) throw InputError("it has no name");
    const Json arguments =
        call.value("arguments", call.value("parameters", call.size() == 1 ? Json::object() : Json()));
    Add(call["name"].get<std::string>(), arguments.is_string() ? ParseScalar(arguments.get<std::string>()) : arguments);
  }

  void ParseJsonCalls() {
    do {
      const bool is_list = Take("[");
      do {
        AddJsonCall(TakeJson());
        if (takes_one_call_) return;
      } while (is_list && Take(","));
      if (is_list) Expect("]");
    } while (Take(";"));
  }

  void ParseNameThenJson() {
    const std::string_view head = Trimmed(TakeBefore("{"));
    Add(head.substr(0, head.find_first_of(" [<")), TakeJson());
  }

  // Strings are bare, so only the tool's schema tells "5" from 5.
  void ParseElements() {
    Expect("<function=");
    const std::string_view name = TakeThrough(">");
    const Json root = FunctionNamed(name).value("parameters", Json::object());
    const Json properties = root.value("properties", Json());
    Json arguments = Json::object();
    while (Take("<parameter=")) {
      const std::string key(TakeThrough(">"));
      std::string_view text = TakeThrough("</parameter>");
      if (text.starts_with('\n')) text.remove_prefix(1);
      if (text.ends_with('\n')) text.remove_suffix(1);
      const Json schema = properties.contains(key) ? properties[key] : Json();
      const auto names = [&](const std::string& type) { return Names(root, schema, type); };
      arguments[key] = text;
      try {
        const Json value = ParseScalar(text);
        const bool is_named = names(value.type_name()) || (value.is_number_integer() && names("integer"));
        if (!names("string") || (is_named && !value.is_string())) arguments[key] = value;
      } catch (const InputError&) {
        if (!names("string") && (names("integer") || names("number"))) throw;
      }
    }
    Expect("</function>");
    Add(name, arguments);
  }

  Json TakeBareValue(int depth) {
    if (depth > kMaxJsonDepth / 2) throw InputError("it is too deep");
    if (Take(kGemmaQuote)) return TakeThrough(kGemmaQuote);
    const bool is_object = Take("{");
    if (!is_object && !Take("[")) return ParseScalar(TakeBytes(text_.find_first_of(",]}")));
    Json value = is_object ? Json::object() : Json::array();
    while (!Take(is_object ? "}" : "]")) {
      if (!value.empty()) Expect(",");
      if (!is_object) {
        value.push_back(TakeBareValue(depth + 1));
        continue;
      }
      const std::string key(Take(kGemmaQuote) ? TakeThrough(kGemmaQuote) : Trimmed(TakeBefore(":")));
      Expect(":");
      value[key] = TakeBareValue(depth + 1);
    }
    return value;
  }

  std::string_view& text_;
  const Json& tools_;
  bool takes_one_call_;
  std::vector<ToolCall> calls_;
};

}  // namespace

std::vector<ToolCall> TakeCalls(std::string_view& text, const ToolUse& use) {
  return CallParser(text, use).Parse(*use.syntax);
}

}  // namespace rote
