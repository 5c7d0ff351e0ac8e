#include "engine/constraint/schema.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <string>
#include <unordered_map>
#include <utility>

#include "engine/constraint/string_formats.h"
#include "kernels/error.h"
#include "model/support/near_miss.h"

namespace rote {
namespace {

constexpr size_t kMaxSchemas = 50'000;
constexpr int kMaxIndirections = 64;

// Keywords that assert something, or that others lead into. Any other is a note.
constexpr auto kSupported = std::to_array<std::string_view>({"$ref",
                                                             "additionalItems",
                                                             "additionalProperties",
                                                             "allOf",
                                                             "anyOf",
                                                             "const",
                                                             "enum",
                                                             "exclusiveMaximum",
                                                             "exclusiveMinimum",
                                                             "format",
                                                             "items",
                                                             "maxItems",
                                                             "maxLength",
                                                             "maxProperties",
                                                             "maximum",
                                                             "minItems",
                                                             "minLength",
                                                             "minProperties",
                                                             "minimum",
                                                             "multipleOf",
                                                             "oneOf",
                                                             "pattern",
                                                             "prefixItems",
                                                             "properties",
                                                             "propertyNames",
                                                             "required",
                                                             "type",
                                                             "uniqueItems"});
constexpr auto kUnsupported = std::to_array<std::string_view>(
    {"$dynamicRef", "$recursiveRef", "contains", "dependencies", "dependentRequired", "dependentSchemas", "disallow",
     "divisibleBy", "else", "extends", "if", "maxContains", "minContains", "not", "patternProperties", "then",
     "unevaluatedItems", "unevaluatedProperties"});
constexpr auto kNotes = std::to_array<std::string_view>(
    {"default", "definitions", "deprecated", "description", "examples", "id", "readOnly", "title", "writeOnly"});
// OpenAPI's formats that only describe.
constexpr auto kIdleFormats = std::to_array<std::string_view>({"double", "float", "int64", "password"});

template <typename T>
using Named = std::pair<std::string_view, T>;

constexpr auto kTypes = std::to_array<Named<int>>({{"null", Schema::kNull},
                                                   {"boolean", Schema::kFalse | Schema::kTrue},
                                                   {"integer", Schema::kInteger},
                                                   {"number", Schema::kNumber},
                                                   {"string", Schema::kString},
                                                   {"array", Schema::kArray},
                                                   {"object", Schema::kObject}});

// What other validators call some keywords.
constexpr auto kSynonyms = std::to_array<Named<std::string_view>>({{"choices", "enum"},
                                                                   {"ge", "minimum"},
                                                                   {"gt", "exclusiveMinimum"},
                                                                   {"le", "maximum"},
                                                                   {"lt", "exclusiveMaximum"},
                                                                   {"max", "maximum"},
                                                                   {"min", "minimum"},
                                                                   {"regex", "pattern"}});

// A value in the schema's text, and the way to it.
struct Place {
  const Json& value;
  const Place* parent = nullptr;
  std::string key = "#";
  int depth = 0;  // Of the value that it describes.

  [[nodiscard]] std::string Path() const { return parent == nullptr ? key : parent->Path() + "/" + key; }

  [[nodiscard]] Place Inside() const { return {value, parent, key, depth + 1}; }

  template <typename Visit>
  void ForEachChild(const Visit& visit) const {
    for (const auto& [name, child] : value.items()) visit(Place{child, this, name, depth});
  }

  void Expect(bool holds, std::string_view expected) const {
    if (holds) return;
    throw InputError(
        fmt::format("the schema has {} at {}; expected {}", AbridgeJson(value), AbridgeJson(Path()), expected));
  }

  template <typename T, size_t kCount>
  [[nodiscard]] T LookUp(const std::array<Named<T>, kCount>& names, std::string_view expected) const {
    const auto* found = std::ranges::find_if(names, [&](const Named<T>& named) { return value == named.first; });
    Expect(found != names.end(), expected);
    return found->second;
  }

  [[nodiscard]] uint32_t Count() const {
    const double count = value.is_number() ? value.get<double>() : -1;
    Expect(count >= 0 && count == std::trunc(count), "an integer from 0");
    return static_cast<uint32_t>(std::min<double>(count, kUnbounded));
  }

  // Draft 4 has a switch beside the bound.
  [[nodiscard]] Bound AsBound(const char* exclusive_key) const {
    Expect(value.is_number(), "a number");
    return {value.get<ExactNumber>(), key == exclusive_key || Beside(exclusive_key) == true};
  }

  // Null if there is no such keyword.
  [[nodiscard]] const Json& Beside(const char* keyword) const {
    static const Json kNull;
    return parent->value.contains(keyword) ? parent->value[keyword] : kNull;
  }
};

// A reference is a URI, so %20 in it is a space.
std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    uint8_t byte = 0;
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           std::from_chars(&text[1], text.data() + 3, byte, 16).ptr == text.data() + 3;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

class SchemaReader {
 public:
  SchemaReader(const Json& root, SchemaUse use) : root_(root), use_(use) {}

  // Definitions are read only if they are used.
  std::deque<Schema> ReadAll() && {
    Read({root_});
    RefuseIfNoSchema();
    for (; !references_.empty(); references_.pop_front()) {
      const auto [from, target, text] = references_.front();
      if (target == nullptr || !(target->is_object() || target->is_boolean())) {
        throw InputError(fmt::format("the $ref {} leads to no schema", AbridgeJson(text)));
      }
      from->all_of.push_back(read_.contains(target) ? read_[target] : Read({*target, nullptr, text}));
    }
    for (const Schema& schema : schemas_) Indirections(schema, 0);
    return std::move(schemas_);
  }

 private:
  struct Reference {
    Schema* from;
    const Json* target;
    std::string text;
  };

  // With only unknown keys it is more likely a wrapper, or the bare properties, than meant to allow anything.
  void RefuseIfNoSchema() const {
    std::string unknown;
    for (const auto& member : root_.items()) {
      const std::string& key = member.key();
      if (std::ranges::count(kSupported, key) + std::ranges::count(kUnsupported, key) > 0) return;
      if (!key.starts_with('$') && !key.starts_with("x-") && std::ranges::count(kNotes, key) == 0) unknown = key;
    }
    if (unknown.empty()) return;
    throw InputError(
        fmt::format("the schema would allow anything, as {} is no keyword; expected one such as type or properties",
                    AbridgeJson(unknown)));
  }

  Schema& New(const Place& place) {
    if (schemas_.size() == kMaxSchemas) {
      throw InputError(fmt::format("the schema is too large: it has over {} parts and enum values", kMaxSchemas));
    }
    if (place.depth > kMaxValueDepth) {
      throw InputError(fmt::format("the schema is too deep: it nests over {} arrays and objects", kMaxValueDepth));
    }
    return schemas_.emplace_back();
  }

  const Schema* Read(const Place& place) {
    Schema& schema = New(place);
    read_[&place.value] = &schema;
    place.Expect(place.value.is_object() || place.value.is_boolean(), "a schema, which is an object, true or false");
    if (place.value == false) schema.types = 0;
    if (place.value.is_object()) place.ForEachChild([&](const Place& keyword) { ReadKeyword(keyword, schema); });
    return &schema;
  }

  Schema& Nothing(const Place& place) {
    Schema& nothing = New(place);
    nothing.types = 0;
    return nothing;
  }

  void ReadKeyword(const Place& keyword, Schema& schema) {
    if (ReadGeneral(keyword, schema) || (use_ == SchemaUse::kCheck && ReadForChecks(keyword, schema))) return;
    const int types = ReadForNumbers(keyword, schema)   ? Schema::kNumber
                      : ReadForStrings(keyword, schema) ? Schema::kString
                      : ReadForArrays(keyword, schema)  ? Schema::kArray
                      : ReadForObjects(keyword, schema) ? Schema::kObject
                                                        : 0;
    if (types == 0) RefuseUnlessNote(keyword);
    schema.implied_types |= types;
  }

  static void RefuseUnlessNote(const Place& keyword) {
    constexpr size_t kShortestWithTypos = 4;
    const auto where = [&] {
      return fmt::format("keyword {}, at {}", AbridgeJson(keyword.key), AbridgeJson(keyword.parent->Path()));
    };
    if (std::ranges::count(kUnsupported, keyword.key) > 0) {
      throw InputError(fmt::format("rote does not support the schema {}; remove it", where()));
    }
    std::string_view meant;
    for (const std::span<const std::string_view> list :
         {std::span<const std::string_view>(kUnsupported), {kSupported}}) {
      for (const std::string_view known : list) {
        meant = IsNearMiss(keyword.key, known, kShortestWithTypos) ? known : meant;
      }
    }
    for (const auto& [synonym, known] : kSynonyms) meant = keyword.key == synonym ? known : meant;
    if (!meant.empty()) {
      throw InputError(fmt::format("the schema has the unknown {}; did you mean {}?", where(), meant));
    }
  }

  // Each of these returns whether it knows the keyword.
  bool ReadGeneral(const Place& keyword, Schema& schema) {
    const auto& [value, parent, key, depth] = keyword;
    if (key == "type") {
      schema.types = 0;
      const auto add = [&](const Place& name) { schema.types |= name.LookUp(kTypes, "the name of a JSON type"); };
      value.is_array() ? keyword.ForEachChild(add) : add(keyword);
    } else if (key == "const") {
      schema.all_of.push_back(ReadConstant(keyword));
    } else if (key == "enum") {
      keyword.Expect(value.is_array() && !value.empty(), "a list of one or more values");
      Schema& values = New(keyword);
      values.values = &value;
      keyword.ForEachChild([&](const Place& option) { values.any_of.push_back(ReadConstant(option)); });
      schema.all_of.push_back(&values);
    } else if (key == "allOf" || key == "anyOf" || key == "oneOf") {
      keyword.Expect(value.is_array() && !value.empty(), "a list of one or more schemas");
      // Each has a schema to itself, so that none branches in two ways.
      Schema& parts = New(keyword);
      parts.place = keyword.Path();
      auto& list = key == "allOf" ? parts.all_of : key == "anyOf" ? parts.any_of : parts.one_of;
      keyword.ForEachChild([&](const Place& part) { list.push_back(Read(part)); });
      schema.all_of.push_back(&parts);
    } else if (key == "$ref") {
      const Json* target = Referenced(keyword);
      references_.push_back({&schema, target, value.get<std::string>()});
    } else if (key == "format" && value == "int32") {
      schema.interval.Intersect({{std::numeric_limits<int32_t>::min()}, {std::numeric_limits<int32_t>::max()}});
    } else {
      return key == "format" && value.is_string() && std::ranges::count(kIdleFormats, value.get<std::string>()) > 0;
    }
    return true;
  }

  bool ReadForChecks(const Place& keyword, Schema& schema) {
    if (keyword.key == "not") {
      Schema& negation = New(keyword);
      negation.condition = Read(keyword);
      negation.if_met = &Nothing(keyword);
      schema.all_of.push_back(&negation);
    } else if (keyword.key == "if") {
      schema.condition = Read(keyword);
    } else if (keyword.key == "then" || keyword.key == "else") {
      keyword.Expect(!keyword.Beside("if").is_null(), "an if beside it");
      (keyword.key == "then" ? schema.if_met : schema.if_unmet) = Read(keyword);
    } else if (keyword.key == "contains") {
      schema.contains = Read(keyword.Inside());
    } else {
      return false;
    }
    return true;
  }

  static bool ReadForNumbers(const Place& keyword, Schema& schema) {
    if (keyword.key == "exclusiveMinimum" || keyword.key == "exclusiveMaximum") {
      if (keyword.value.is_boolean()) return true;
    }
    if (keyword.key == "minimum" || keyword.key == "exclusiveMinimum") {
      schema.interval.Intersect({.low = keyword.AsBound("exclusiveMinimum")});
    } else if (keyword.key == "maximum" || keyword.key == "exclusiveMaximum") {
      schema.interval.Intersect({.high = keyword.AsBound("exclusiveMaximum")});
    } else if (keyword.key == "multipleOf") {
      keyword.Expect(keyword.value.is_number() && keyword.value > 0, "a number above 0");
      schema.multiple_of = keyword.value.get<ExactNumber>();
      schema.place = keyword.parent->Path();
    } else {
      return false;
    }
    return true;
  }

  static bool ReadForStrings(const Place& keyword, Schema& schema) {
    if (keyword.key == "minLength") {
      schema.length.min = keyword.Count();
    } else if (keyword.key == "maxLength") {
      schema.length.max = keyword.Count();
    } else if (keyword.key == "format") {
      schema.format = keyword.value.is_string() ? PatternOfFormat(keyword.value.get<std::string>()) : "";
      keyword.Expect(!schema.format.empty(),
                     "a format that rote supports: date, date-time, duration, email, ipv4, time, uri, uuid or uuid4");
    } else if (keyword.key == "pattern") {
      keyword.Expect(keyword.value.is_string(), "a regular expression");
      schema.pattern = keyword.value.get_ref<const std::string&>();
    } else {
      return false;
    }
    return true;
  }

  bool ReadForArrays(const Place& keyword, Schema& schema) {
    if (keyword.key == "minItems") {
      schema.item_count.min = keyword.Count();
    } else if (keyword.key == "maxItems") {
      schema.item_count.max = keyword.Count();
    } else if (keyword.key == "prefixItems" || (keyword.key == "items" && keyword.value.is_array())) {
      keyword.Expect(keyword.value.is_array() && schema.prefix_items.empty(),
                     "the one list of schemas in items or prefixItems");
      keyword.ForEachChild([&](const Place& item) { schema.prefix_items.push_back(Read(item.Inside())); });
    } else if (keyword.key == "items" || keyword.key == "additionalItems") {
      // The second counts only after a list in the first.
      if (keyword.key == "items" || keyword.Beside("items").is_array()) schema.items = Read(keyword.Inside());
    } else if (keyword.key == "uniqueItems") {
      keyword.Expect(keyword.value.is_boolean(), "true or false");
      schema.has_unique_items = keyword.value;
      schema.place = keyword.parent->Path();
    } else {
      return false;
    }
    return true;
  }

  bool ReadForObjects(const Place& keyword, Schema& schema) {
    if (keyword.key == "properties") {
      ReadProperties(keyword, &SchemaReader::Read, schema);
    } else if (keyword.key == "required") {
      keyword.Expect(keyword.value.is_array(), "a list of names");
      keyword.ForEachChild([&](const Place& name) {
        name.Expect(name.value.is_string(), "a property's name");
        schema.required.emplace_back(name.value.get_ref<const std::string&>());
      });
    } else if (keyword.key == "additionalProperties") {
      schema.additional_properties = Read(keyword.Inside());
    } else if (keyword.key == "propertyNames") {
      schema.property_names = Read(keyword.Inside());
    } else if (keyword.key == "minProperties") {
      schema.property_count.min = keyword.Count();
    } else if (keyword.key == "maxProperties") {
      schema.property_count.max = keyword.Count();
    } else {
      return false;
    }
    return true;
  }

  void ReadProperties(const Place& place, const Schema* (SchemaReader::*read)(const Place&), Schema& schema) {
    place.Expect(place.value.is_object() && (use_ == SchemaUse::kCheck || place.value.size() <= kMaxProperties),
                 fmt::format("an object of at most {} names", kMaxProperties));
    schema.lists_properties = true;
    for (const auto& [name, value] : place.value.get_ref<const Json::object_t&>()) {
      schema.property_order.emplace_back(name);
      schema.properties[name] = (this->*read)({value, &place, name, place.depth + 1});
    }
  }

  // The schema that only this value satisfies.
  const Schema* ReadConstant(const Place& place) {
    const Json& value = place.value;
    Schema& schema = New(place);
    schema.types = TypeOf(value);
    if (value.is_object()) {
      ReadProperties(place, &SchemaReader::ReadConstant, schema);
      schema.required = schema.property_order;
      schema.additional_properties = &Nothing(place);
    } else if (value.is_array()) {
      place.ForEachChild([&](const Place& item) { schema.prefix_items.push_back(ReadConstant(item.Inside())); });
      schema.item_count.min = schema.item_count.max = value.size();
    } else if (value.is_number()) {
      const auto number = value.get<ExactNumber>();
      // The parser rounds a longer integer, so it could not be written back.
      place.Expect(value.is_number_integer() || std::abs(number) < 0x1p63, "a number that fits in 64 bits");
      schema.constant = &value;
    } else if (value.is_string()) {
      schema.constant = &value;
    }
    return &schema;
  }

  // Null if nothing is there.
  [[nodiscard]] const Json* Referenced(const Place& reference) const {
    const std::string text = reference.value.is_string() ? reference.value.get<std::string>() : "";
    reference.Expect(text == "#" || text.starts_with("#/"), "a place in this schema, such as #/$defs/Name");
    for (const Place* outer = reference.parent; outer != nullptr && &outer->value != &root_; outer = outer->parent) {
      const Json id = outer->value.is_object() ? outer->value.value("$id", Json()) : Json();
      reference.Expect(!id.is_string() || id.get<std::string>().starts_with('#'),
                       "none below a $id, which changes what it means");
    }
    try {
      return &root_.at(Json::json_pointer(PercentDecoded(text.substr(1))));
    } catch (const Json::exception&) {
      return nullptr;
    }
  }

  // The longest chain of schemas that apply to one value. A circle has no meaning.
  int Indirections(const Schema& schema, int so_far) {
    int& longest = indirections_[&schema];
    if (longest == 0 && so_far < kMaxIndirections) {
      int below = 0;
      Schemas conditional;
      for (const Schema* next : {schema.condition, schema.if_met, schema.if_unmet}) AddSchema(next, conditional);
      for (const Schemas* list : {&schema.all_of, &schema.any_of, &schema.one_of, &std::as_const(conditional)}) {
        for (const Schema* next : *list) below = std::max(below, Indirections(*next, so_far + 1));
      }
      longest = below + 1;
    }
    if (longest > 0 && so_far + longest <= kMaxIndirections) return longest;
    throw InputError(
        fmt::format("the schema's $ref and anyOf go round in a circle, or too deep: over {} steps reach "
                    "no array or object",
                    kMaxIndirections));
  }

  const Json& root_;
  SchemaUse use_;
  std::deque<Schema> schemas_;
  std::unordered_map<const Json*, const Schema*> read_;
  std::deque<Reference> references_;
  std::unordered_map<const Schema*, int> indirections_;
};

}  // namespace

uint8_t TypeOf(const Json& value) {
  if (value.is_number()) {
    return std::trunc(value.get<ExactNumber>()) == value.get<ExactNumber>() ? Schema::kInteger : Schema::kFraction;
  }
  if (value.is_boolean()) return value == true ? Schema::kTrue : Schema::kFalse;
  if (value.is_structured()) return value.is_array() ? Schema::kArray : Schema::kObject;
  return value.is_string() ? Schema::kString : Schema::kNull;
}

nlohmann::json WithoutKeyOrder(const Json& value) { return nlohmann::json::parse(DumpJson(value)); }

void AddSchema(const Schema* schema, Schemas& schemas) {
  if (schema != nullptr && std::ranges::count(schemas, schema) == 0) schemas.push_back(schema);
}

Counts Narrowest(const Schemas& schemas, Counts Schema::* member) {
  Counts counts;
  for (const Schema* schema : schemas) {
    counts = {std::max(counts.min, (schema->*member).min), std::min(counts.max, (schema->*member).max)};
  }
  return counts;
}

Schemas OfItem(const Schemas& schemas, size_t index) {
  Schemas of_item;
  for (const Schema* schema : schemas) {
    AddSchema(index < schema->prefix_items.size() ? schema->prefix_items[index] : schema->items, of_item);
  }
  return of_item;
}

Schemas OfProperty(const Schemas& schemas, std::optional<std::string_view> name) {
  Schemas of_value;
  for (const Schema* schema : schemas) {
    const auto listed = name ? schema->properties.find(*name) : schema->properties.end();
    AddSchema(listed != schema->properties.end() ? listed->second : schema->additional_properties, of_value);
  }
  return of_value;
}

std::deque<Schema> ReadSchemas(const Json& json, SchemaUse use) { return SchemaReader(json, use).ReadAll(); }

}  // namespace rote
