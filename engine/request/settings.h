#ifndef ROTE_ENGINE_REQUEST_SETTINGS_H_
#define ROTE_ENGINE_REQUEST_SETTINGS_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/request/fields.h"
#include "engine/request/request.h"
#include "model/support/json_text.h"

// The one table of a request's settings. It gives the flags, the keys of rows and OpenAI bodies, and the request hash.
namespace rote {

// A setting's member of RequestFields.
struct FieldAccess {
  void (*load)(Json value, RequestFields& fields);
  Json (*save)(const RequestFields& fields);                        // Null if it is absent.
  void (*inherit)(RequestFields& defaults, RequestFields& fields);  // Takes the default if it is absent.
};

struct SettingFlag {
  enum class Group : uint8_t { kNone, kPrompt, kAnswer };
  enum class Type : uint8_t { kSwitch, kNumber, kText, kTextList, kAssignments, kJsonFile };

  Group group = Group::kNone;
  std::string_view name;
  Type type = Type::kSwitch;
  std::string_view placeholder;
  std::string_view help;
  std::string_view short_name;
};

struct RequestSetting {
  std::string_view key;
  FieldAccess field;
  std::string_view expected;
  bool (*accepts)(const Json& value);
  // What it came to, for the hash: null if that changes nothing, so that a new setting leaves stored hashes as they
  // are. One that only shapes the prompt has none.
  Json (*outcome)(const Request& request) = nullptr;
  SettingFlag flag = {};
  std::string_view openai_key = {};           // Another name that a body may give it.
  Json (*from_openai)(Json value) = nullptr;  // Maps the values that only OpenAI's API takes. Null counts as absent.
  bool holds_schema = false;

  // Whether it says how an answer is generated. The seed does not count, as every row has one.
  [[nodiscard]] bool shapes_answer() const;
  // Throws InputError, which calls the setting `name`, unless it may have this value.
  void Check(const Json& value, std::string_view name) const;
  void Set(Json value, std::string_view name, RequestFields& fields) const;
  // A null counts as absent.
  void Read(const JsonMember& member, bool is_openai, RequestFields& fields) const;
};

std::span<const RequestSetting> RequestSettings();
const RequestSetting* FindSetting(std::string_view key);  // Null if there is none.
const RequestSetting& SettingNamed(std::string_view key);

// Moves an object's settings into `fields`, and leaves its other keys. After that it throws InputError for the first
// bad value, near miss of a setting, or setting that rote lacks.
void TakeSettings(JsonObject& object, RequestFields& fields, bool is_openai = false);

// What TakeSettings would read these fields from.
JsonObject SettingsJson(const RequestFields& fields);

// SHA-256 over the model's Fingerprint and all that decides the result.
std::string RequestHash(const Request& request, std::string_view model_fingerprint);

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_SETTINGS_H_
