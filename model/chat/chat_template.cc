#include "model/chat/chat_template.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>

#include "kernels/error.h"
#include "model/chat/template_files.h"
#include "model/jinja/evaluator.h"
#include "model/jinja/parser.h"

namespace rote {
namespace {

using jinja::Failure;
using jinja::Value;

// More than a context of a million tokens holds. Larger input would take seconds to render, only to be refused.
constexpr size_t kMaxInputBytes = size_t{1} << 24;
constexpr size_t kMaxInputItems = size_t{1} << 18;

// What a template may do however small its input. Probes get far less, so that a template which never ends cannot hold
// up loading.
constexpr size_t kSteps = size_t{1} << 23;
constexpr size_t kProbeSteps = size_t{1} << 17;
constexpr size_t kOutputCharacters = size_t{1} << 20;
// What each character of the input adds.
constexpr size_t kStepsPerCharacter = 4;
constexpr size_t kOutputPerCharacter = 16;

void CheckInputSize(const Json& messages, const Json& arguments) {
  const JsonSize in_messages = SizeOf(messages);
  const JsonSize in_arguments = arguments.is_null() ? JsonSize() : SizeOf(arguments);
  if (in_messages.text_bytes + in_arguments.text_bytes > kMaxInputBytes) {
    throw InputError(fmt::format("the chat template's input has over {} of text", FormatBytes(kMaxInputBytes)));
  }
  if (in_messages.items + in_arguments.items > kMaxInputItems) {
    throw InputError(fmt::format("the chat template's input has over {} keys and values", kMaxInputItems));
  }
}

Value ToValue(const Json& json, Author author) {
  if (json.is_string()) return Value(jinja::Decode(json.get_ref<const std::string&>(), author));
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_number_float()) return Value(json.get<double>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    throw InputError(fmt::format("{} is too large an integer for a chat template", json.get<uint64_t>()));
  }
  if (json.is_number()) return Value(json.get<int64_t>());
  if (json.is_array()) {
    jinja::Values items;
    for (const Json& item : json) items.push_back(ToValue(item, author));
    return Value(std::move(items));
  }
  if (!json.is_object()) return {};
  jinja::Dict dict;
  for (const auto& [key, item] : json.items()) dict.Set(Value(jinja::Decode(key, author)), ToValue(item, author));
  return Value(std::move(dict));
}

// What a template can make of one role's content.
struct ContentForms {
  bool string = false;
  bool parts = false;
};

Json TextPart(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

bool IsTextPart(const Json& part) {
  return part.contains("type") && part["type"] == "text" && part.contains("text") && part["text"].is_string();
}

Json FitContent(const Json& content, ContentForms forms, bool may_be_data, size_t index) {
  if (content.is_string()) return forms.parts && !forms.string ? Json::array({TextPart(content)}) : content;
  if (content.is_null() || (content.is_array() && forms.parts)) return content;
  if (content.is_array() && !(may_be_data && content.empty()) && std::ranges::all_of(content, IsTextPart)) {
    std::string joined;
    for (const Json& part : content) {
      if (&part != &content.front()) joined += '\n';
      joined += part["text"].get_ref<const std::string&>();
    }
    return joined;
  }
  if (may_be_data) return content;
  throw InputError(fmt::format("messages[{}].content must be a string or a list of text parts", index));
}

// A template may raise any text, a user's included, and an error is one short line.
std::string OneLine(const Failure& failure) {
  constexpr size_t kMaxLength = 400;
  jinja::Text text = jinja::Decode(std::string_view(failure.what()).substr(0, 4 * kMaxLength));
  text.resize(std::min(text.size(), kMaxLength));
  std::ranges::replace_if(text, [](jinja::Char c) { return !IsPrintable(c); }, jinja::Char{' '});
  return failure.line > 0 && failure.cause != Failure::Cause::kRaised
             ? fmt::format("line {}: {}", failure.line, Encode(text))
             : Encode(text);
}

// One of a folder's named templates.
class ParsedTemplate {
 public:
  ParsedTemplate(const TemplateSource& source, const std::map<std::string, std::string>& special_tokens,
                 const Json& probe_arguments)
      : file_(source.file.string()), source_(source.text) {
    try {
      root_ = jinja::Parse(source.text);
      for (const auto& [name, token] : special_tokens) defaults_[name] = Value(jinja::Decode(token));
    } catch (const Failure& failure) {
      throw ModelError(fmt::format("{}: chat template: {}", file_, OneLine(failure)));
    }
    for (const char* role : {"user", "system", "assistant", "tool"}) Probe(role, probe_arguments);
  }

  [[nodiscard]] bool Quotes(std::string_view word) const {
    return source_.find(fmt::format("'{}'", word)) != std::string::npos ||
           source_.find(fmt::format("\"{}\"", word)) != std::string::npos;
  }

  [[nodiscard]] MarkedText Render(const Json& messages, const Json& arguments, const ChatOptions& options) const {
    try {
      return ToMarkedText(Evaluate(messages, arguments, options, kSteps));
    } catch (const Failure& failure) {
      if (failure.cause == Failure::Cause::kUnsupported) {
        throw ModelError(fmt::format("{}: chat template: {}", file_, OneLine(failure)));
      }
      const char* verb = failure.cause == Failure::Cause::kRaised ? "refuses" : "fails on";
      throw InputError(fmt::format("the chat template {} these messages: {}", verb, OneLine(failure)));
    }
  }

 private:
  [[nodiscard]] jinja::Text Evaluate(const Json& messages, const Json& arguments, const ChatOptions& options,
                                     size_t steps) const {
    const jinja::Budget budget;
    const Author caller = options.allow_special ? Author::kTemplate : Author::kCaller;
    jinja::Variables variables = defaults_;
    size_t input_size = 0;
    const auto define = [&](const std::string& name, Value value) {
      input_size += value.size();
      variables[name] = std::move(value);
    };
    for (const auto& [name, value] : arguments.items()) define(name, ToValue(value, caller));
    jinja::Values converted;
    for (const Json& message : messages) converted.push_back(ConvertMessage(message, converted.size(), caller));
    define("messages", Value(std::move(converted)));

    jinja::LimitSteps(steps + (kStepsPerCharacter * input_size));
    jinja::Text prompt = jinja::Evaluate(root_, std::move(variables), options.date);
    if (const size_t limit = kOutputCharacters + (kOutputPerCharacter * input_size); prompt.size() > limit) {
      jinja::Fail(fmt::format("the template writes over {} characters", limit));
    }
    return prompt;
  }

  [[nodiscard]] Value ConvertMessage(const Json& message, size_t index, Author caller) const {
    if (!message.contains("role") || !message["role"].is_string()) {
      throw InputError(fmt::format("messages[{}] must be an object with a role", index));
    }
    const auto& role = message["role"].get_ref<const std::string&>();
    const bool is_callers = role == "assistant" || role == "system" || role == "developer";
    const bool may_be_data = !is_callers && role != "user";
    const Author author = is_callers || caller == Author::kTemplate ? caller : Author::kOutsider;
    const ContentForms forms = forms_.at(forms_.contains(role) ? role : "user");
    jinja::Dict dict;
    for (const auto& [key, field] : message.items()) {
      // Templates build control tokens from a role: '<|' + role + '|>'.
      const bool is_standard_role = key == "role" && std::ranges::count(kStandardRoles, role) > 0;
      dict.Set(Value(jinja::Decode(key, author)), key == "content"
                                                      ? ToValue(FitContent(field, forms, may_be_data, index), author)
                                                      : ToValue(field, is_standard_role ? Author::kTemplate : author));
    }
    return Value(std::move(dict));
  }

  // A role that shows in neither form is treated as the user's is.
  void Probe(const std::string& role, const Json& arguments) {
    forms_[role] = {.string = true, .parts = true};  // Lets the probes through as they are.
    const ContentForms forms = {
        .string = Shows(role, "\uE000\uE001", arguments),
        .parts = Shows(role, Json::array({TextPart("\uE000"), TextPart("\uE001")}), arguments),
    };
    forms_[role] = forms;
    if (!forms.string && !forms.parts && role != "user") forms_.erase(role);
  }

  // Whether both probe characters reach the prompt with none of the parts' own keys and types between them.
  [[nodiscard]] bool Shows(const std::string& role, const Json& content, const Json& arguments) const {
    const Json question = {{"role", "user"}, {"content", "?"}};
    Json messages = Json::array();
    if (role == "assistant" || role == "tool") messages.push_back(question);
    if (role == "tool") messages.push_back({{"role", "assistant"}, {"content", "?"}});
    messages.push_back({{"role", role}, {"content", content}});
    if (role == "system") messages.push_back(question);
    try {
      const jinja::Text prompt = Evaluate(messages, arguments, {}, kProbeSteps);
      const auto first = std::ranges::find(prompt, jinja::Char{0xE000});
      const auto next = std::find_if(first, prompt.end(),
                                     [](jinja::Char c) { return c.author != Author::kTemplate && c.code != 0xE000; });
      return next != prompt.end() && next->code == 0xE001;
    } catch (const Failure&) {
      return false;
    }
  }

  std::string file_;
  std::string source_;
  jinja::Node root_{};
  jinja::Variables defaults_ = {{"add_generation_prompt", Value(true)}, {"tools", Value()}, {"documents", Value()}};
  std::map<std::string, ContentForms> forms_;  // By role.
};

class ModelTemplate final : public ChatTemplate {
 public:
  explicit ModelTemplate(const TemplateFiles& files)
      : default_(files.templates.at("default"), files.special_tokens, Json()) {
    if (files.templates.contains("tool_use")) {
      tool_use_.emplace(files.templates.at("tool_use"), files.special_tokens, Json{{"tools", Json::array()}});
    }
  }

  [[nodiscard]] MarkedText Render(const Json& messages, const Json& arguments,
                                  const ChatOptions& options) const override {
    if (!messages.is_array() || messages.empty()) throw InputError("messages must be a list of at least one message");
    if (!arguments.is_null() && !arguments.is_object()) throw InputError("template arguments must be an object");
    CheckInputSize(messages, arguments);
    // In transformers these are not variables, so a template would ignore them.
    for (const char* name : {"messages", "chat_template", "continue_final_message"}) {
      if (Sets(arguments, name) && arguments[name] != false) {
        throw InputError(fmt::format("'{}' is not supported as a template argument", name));
      }
    }
    return For(arguments).Render(messages, arguments, options);
  }

  [[nodiscard]] bool KnowsRole(std::string_view role, const Json& arguments) const override {
    return For(arguments).Quotes(role);
  }

 private:
  static bool Sets(const Json& arguments, const char* name) {
    return arguments.contains(name) && !arguments[name].is_null();
  }

  [[nodiscard]] const ParsedTemplate& For(const Json& arguments) const {
    return tool_use_ && Sets(arguments, "tools") ? *tool_use_ : default_;
  }

  ParsedTemplate default_;
  std::optional<ParsedTemplate> tool_use_;
};

std::unique_ptr<ChatTemplate> LoadFrom(const TemplateFiles& files) {
  if (files.templates.empty()) return nullptr;
  if (!files.templates.contains("default")) {
    throw ModelError(files.templates.begin()->second.file.string() + ": no chat template is named 'default'");
  }
  return std::make_unique<ModelTemplate>(files);
}

}  // namespace

std::unique_ptr<ChatTemplate> ChatTemplate::Load(const std::filesystem::path& folder,
                                                 const std::filesystem::path& tokenizer_folder) {
  return LoadFrom(TemplateFiles::Read(folder, tokenizer_folder));
}
std::unique_ptr<ChatTemplate> ChatTemplate::Load(const GgufFile& file) { return LoadFrom(TemplateFiles::Read(file)); }

}  // namespace rote
