#ifndef ROTE_ENGINE_CONSTRAINT_SCHEMA_H_
#define ROTE_ENGINE_CONSTRAINT_SCHEMA_H_

#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/constraint/json_numbers.h"
#include "engine/constraint/json_strings.h"
#include "model/support/json.h"

namespace rote {

// The most arrays and objects that lie inside each other, in a schema and in an answer.
inline constexpr int kMaxValueDepth = 64;
// In one object, or in one $defs.
inline constexpr size_t kMaxProperties = 1000;

// The keywords of one JSON Schema. `const` and `enum` are expressed by the others.
struct Schema {
  enum Type : uint8_t {
    kNull = 1,
    kFalse = 2,
    kTrue = 4,
    kInteger = 8,
    kFraction = 16,
    kString = 32,
    kArray = 64,
    kObject = 128,
    kNumber = kInteger | kFraction,
    kAny = 255,
  };

  uint8_t types = kAny;
  uint8_t implied_types = 0;       // Those that its keywords are about.
  const Json* constant = nullptr;  // A number or a string.
  Interval interval;
  Counts length;
  std::optional<StringFormat> format;

  Counts item_count;
  std::vector<const Schema*> prefix_items;
  const Schema* items = nullptr;

  bool lists_properties = false;
  std::vector<std::string_view> property_order;
  std::map<std::string_view, const Schema*> properties;
  std::vector<std::string_view> required;
  const Schema* additional_properties = nullptr;

  // These apply to the same value, and never lead back here.
  std::vector<const Schema*> all_of;
  std::vector<const Schema*> any_of;
};

// The first is the root. They point at each other and into `json`. Throws InputError that names the keyword and its
// place, if rote cannot honour it.
std::deque<Schema> ReadSchemas(const Json& json);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_SCHEMA_H_
