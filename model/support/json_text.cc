#include "model/support/json_text.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "model/support/json_events.h"

namespace rote {
namespace {

// The text has been held to its limits already.
constexpr JsonRules kAnyValue = {.max_items = std::numeric_limits<size_t>::max(), .non_finite = true};

// Escapes what DumpJson does. `text` is UTF-8.
void AppendQuoted(std::string_view text, std::string& out) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  out += '"';
  for (const char byte : text) {
    if (static_cast<uint8_t>(byte) >= ' ' && byte != '"' && byte != '\\') {
      out += byte;
    } else if (const size_t index = kEscaped.find(byte); index != std::string_view::npos) {
      out += '\\';
      out += kLetters[index];
    } else {
      out += fmt::format("\\u{:04x}", static_cast<int>(byte));
    }
  }
  out += '"';
}

// A sink that prints each value of an object again.
class MemberCutter {
 public:
  MemberCutter(std::string_view subject, size_t max_keys) : subject_(subject), max_keys_(max_keys) {}

  void Open(char bracket) {
    if (depth_ > 0 || bracket != '{') StartItem() += bracket;
    ++depth_;
  }

  void Close(char bracket) {
    if (--depth_ == 0) return;
    value_ += bracket;
    EndValue();
  }

  void Key(std::string_view name) {
    if (depth_ > 1) {
      AppendQuoted(name, StartItem());
      value_ += ':';
    } else if (keys_.size() < max_keys_) {
      keys_.emplace_back(name);
    } else {
      throw InputError(fmt::format("{} has over {} keys of its own; put them in metadata", subject_, max_keys_));
    }
  }

  void String(std::string_view text) {
    AppendQuoted(text, StartItem());
    EndValue();
  }

  void Literal(std::string_view text) {
    StartItem() += text;
    EndValue();
  }

  // Those that are whole.
  void MoveMembersTo(JsonObject& object) {
    keys_.resize(values_.size());
    MoveMembers(keys_, values_, [&](std::string&& key, std::string&& value) {
      object.Add(std::move(key), JsonText::Verbatim(std::move(value)));
    });
  }

 private:
  std::string& StartItem() {
    if (depth_ == 0) throw InputError(fmt::format("{} is not an object; expected one, in braces", subject_));
    if (!value_.empty() && value_.back() != '[' && value_.back() != '{' && value_.back() != ':') value_ += ',';
    return value_;
  }

  void EndValue() {
    if (depth_ == 1) values_.push_back(std::exchange(value_, {}));
  }

  std::string_view subject_;
  size_t max_keys_;
  int depth_ = 0;
  std::string value_;
  std::vector<std::string> keys_;
  std::vector<std::string> values_;
};

// RapidJSON's stream concept, over pieces.
class PieceStream {
 public:
  using Ch = char;

  PieceStream(const std::function<std::string_view()>& peek, const std::function<void(size_t bytes)>& take)
      : peek_(&peek), take_(&take) {}

  char Peek() {
    if (used_ == piece_.size()) {
      UseUp();
      piece_ = (*peek_)();
    }
    return piece_.empty() ? '\0' : piece_[used_];
  }

  char Take() { return Peek() == '\0' ? '\0' : piece_[used_++]; }
  void UseUp() { (*take_)(std::exchange(used_, 0)); }

  // For offsets, and for parsing in place. Neither is used.
  [[nodiscard]] static size_t Tell() { return 0; }
  static char* PutBegin() { return nullptr; }
  static void Put(char /*byte*/) {}
  static size_t PutEnd(char* /*begin*/) { return 0; }

 private:
  const std::function<std::string_view()>* peek_;
  const std::function<void(size_t bytes)>* take_;
  std::string_view piece_;
  size_t used_ = 0;
};

}  // namespace

JsonText JsonText::Verbatim(std::string text) {
  JsonText value;
  value.text_ = std::move(text);
  return value;
}

Json JsonText::Parse() const { return ParseJson(text_, kAnyValue); }

std::string JsonText::Unquoted() const {
  if (!is_string()) return text_;
  return std::move(Parse().get_ref<std::string&>());
}

std::string JsonText::Abridged() const {
  constexpr size_t kMaxBytes = 100;
  if (text_.size() <= kMaxBytes) return text_;
  return text_.substr(0, ValidUtf8Size(std::string_view(text_).substr(0, kMaxBytes))) + "...";
}

void JsonObject::Read(std::string_view text, const JsonRules& rules, size_t max_keys) {
  MemberCutter cutter(rules.subject, max_keys);
  try {
    JsonEvents(text, rules, cutter).Read();
  } catch (const InputError&) {
    cutter.MoveMembersTo(*this);
    throw;
  }
  cutter.MoveMembersTo(*this);
}

JsonObject JsonObject::Of(const JsonText& value) {
  JsonObject object;
  if (value.is_object()) object.Read(value.text(), kAnyValue);
  return object;
}

JsonObject JsonObject::Of(const Json& object) {
  JsonObject members;
  for (const auto& [key, value] : object.items()) members.Add(key, value);
  return members;
}

void JsonObject::Set(std::string_view key, JsonText value) {
  const auto member = std::ranges::find(members_, key, &JsonMember::key);
  (member == members_.end() ? members_.emplace_back(JsonMember{std::string(key)}) : *member).value = std::move(value);
}

void JsonObject::AddAll(JsonObject more) { std::ranges::move(more.members_, std::back_inserter(members_)); }

const JsonText& JsonObject::operator[](std::string_view key) const {
  static const JsonText kNull;
  const auto member = std::ranges::find(members_, key, &JsonMember::key);
  return member == members_.end() ? kNull : member->value;
}

JsonText JsonObject::Take(std::string_view key) {
  const auto member = std::ranges::find(members_, key, &JsonMember::key);
  if (member == members_.end()) return {};
  JsonText value = std::move(member->value);
  members_.erase(member);
  return value;
}

bool JsonObject::Has(std::string_view key) const { return std::ranges::count(members_, key, &JsonMember::key) > 0; }

JsonText JsonObject::Joined() const {
  std::string text = "{";
  for (const auto& [key, value] : members_) {
    if (text.size() > 1) text += ',';
    AppendQuoted(key, text);
    text.append(":").append(value.text());
  }
  return JsonText::Verbatim(std::move(text) + '}');
}

std::optional<std::string> SkipJsonValue(const std::function<std::string_view()>& peek,
                                         const std::function<void(size_t bytes)>& take) {
  PieceStream stream(peek, take);
  rapidjson::BaseReaderHandler<> ignore;
  // Without recursion, so that a value that is too deep can be passed over.
  const rapidjson::ParseResult result =
      rapidjson::Reader().Parse < kJsonReaderFlags | rapidjson::kParseIterativeFlag > (stream, ignore);
  stream.UseUp();
  return result.IsError() ? std::optional<std::string>(DescribeJsonFault(result.Code())) : std::nullopt;
}

}  // namespace rote
