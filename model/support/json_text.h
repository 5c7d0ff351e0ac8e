#ifndef ROTE_MODEL_SUPPORT_JSON_TEXT_H_
#define ROTE_MODEL_SUPPORT_JSON_TEXT_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/support/json.h"

// JSON that is passed on rather than understood, such as a row's metadata. It stays text, so no number is rounded.
namespace rote {

// One valid value, on one line and with no white space between its parts. Numbers are as they were typed.
class JsonText {
 public:
  JsonText() = default;
  explicit JsonText(const Json& value) : text_(DumpJson(value)) {}
  // `text` is in this form already.
  static JsonText Verbatim(std::string text);

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] bool is_null() const { return text_ == "null"; }
  [[nodiscard]] bool is_string() const { return text_.starts_with('"'); }
  [[nodiscard]] bool is_object() const { return text_.starts_with('{'); }

  [[nodiscard]] Json Parse() const;
  // A string's content, or the text of any other value.
  [[nodiscard]] std::string Unquoted() const;
  // Its start, for a message.
  [[nodiscard]] std::string Abridged() const;

 private:
  std::string text_ = "null";
};

struct JsonMember {
  std::string key;
  JsonText value;
};

class JsonObject {
 public:
  // Adds the members of an object's text. If that throws InputError, those before the fault are there.
  void Read(std::string_view text, const JsonRules& rules, size_t max_keys = kMaxJsonItems);
  // Empty unless the value is an object.
  static JsonObject Of(const JsonText& value);
  static JsonObject Of(const Json& object);

  // The key must be new.
  void Add(std::string key, JsonText value) { members_.push_back({std::move(key), std::move(value)}); }
  void Add(std::string key, const Json& value) { Add(std::move(key), JsonText(value)); }
  void AddAll(JsonObject more);
  // A key that is there already keeps its place.
  void Set(std::string_view key, JsonText value);

  // Both give null for an absent key.
  [[nodiscard]] const JsonText& operator[](std::string_view key) const;
  JsonText Take(std::string_view key);
  [[nodiscard]] bool Has(std::string_view key) const;

  [[nodiscard]] std::vector<JsonMember>& members() { return members_; }
  [[nodiscard]] const std::vector<JsonMember>& members() const { return members_; }
  [[nodiscard]] JsonText Joined() const;

 private:
  std::vector<JsonMember> members_;
};

// Takes one value off a stream, whose `peek` gives its next bytes, or none at its end, and whose `take` uses some of
// those up. Returns what is wrong if it is not JSON.
std::optional<std::string> SkipJsonValue(const std::function<std::string_view()>& peek,
                                         const std::function<void(size_t bytes)>& take);

}  // namespace rote

#endif  // ROTE_MODEL_SUPPORT_JSON_TEXT_H_
