#ifndef ROTE_ENGINE_CONSTRAINT_SCHEMA_H_
#define ROTE_ENGINE_CONSTRAINT_SCHEMA_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/constraint/json_numbers.h"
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
  const Json* values = nullptr;    // An enum's, each of which `any_of` has a schema for.
  Interval interval;
  ExactNumber multiple_of = 0;
  Counts length;
  std::string_view format;  // As the pattern that the whole string matches.
  std::optional<std::string_view> pattern;

  Counts item_count;
  std::vector<const Schema*> prefix_items;
  const Schema* items = nullptr;
  const Schema* contains = nullptr;
  bool has_unique_items = false;

  bool lists_properties = false;
  std::vector<std::string_view> property_order;
  std::map<std::string_view, const Schema*> properties;
  std::vector<std::string_view> required;
  const Schema* additional_properties = nullptr;
  const Schema* property_names = nullptr;
  Counts property_count;

  // These apply to the same value, and never lead back here.
  std::vector<const Schema*> all_of;
  std::vector<const Schema*> any_of;
  std::vector<const Schema*> one_of;
  const Schema* condition = nullptr;  // `not` is a condition that leads to a schema of no types.
  const Schema* if_met = nullptr;
  const Schema* if_unmet = nullptr;

  std::string place;  // Only beside a keyword that may be refused later.
};

// One of Schema::Type. As the standard has it, 1.0 is an integer.
uint8_t TypeOf(const Json& value);
// For comparing values. Unlike Json, this type takes objects to be equal whatever the order of their keys.
nlohmann::json WithoutKeyOrder(const Json& value);

// A value must satisfy all of them.
using Schemas = std::vector<const Schema*>;

// Unless it is null or there already.
void AddSchema(const Schema* schema, Schemas& schemas);
Counts Narrowest(const Schemas& schemas, Counts Schema::* member);
// Those that an item must satisfy, and a property's value. Without a name, it is one that no schema lists.
Schemas OfItem(const Schemas& schemas, size_t index);
Schemas OfProperty(const Schemas& schemas, std::optional<std::string_view> name);

// Conditions and `contains` can only be checked.
enum class SchemaUse : uint8_t { kWrite, kCheck };

// The first is the root. They point at each other and into `json`. Throws InputError that names the keyword and its
// place, if rote cannot honour it.
std::deque<Schema> ReadSchemas(const Json& json, SchemaUse use);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_SCHEMA_H_
