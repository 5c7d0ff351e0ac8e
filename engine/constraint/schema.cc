#include "engine/constraint/schema.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>
#include <string>
#include <unordered_map>

#include "kernels/error.h"

namespace rote {
namespace {

constexpr size_t kMaxSchemas = 50'000;
constexpr int kMaxIndirections = 64;

constexpr auto kAnnotations = std::to_array<std::string_view>(
    {"$comment", "$schema", "default", "deprecated", "description", "examples", "readOnly", "title", "writeOnly"});

template <typename T>
using Named = std::pair<std::string_view, T>;

constexpr auto kTypes = std::to_array<Named<int>>({{"null", Schema::kNull},
                                                   {"boolean", Schema::kFalse | Schema::kTrue},
                                                   {"integer", Schema::kInteger},
                                                   {"number", Schema::kNumber},
                                                   {"string", Schema::kString},
                                                   {"array", Schema::kArray},
                                                   {"object", Schema::kObject}});

constexpr auto kFormats = std::to_array<Named<StringFormat>>(
    {{"date", StringFormat::kDate}, {"date-time", StringFormat::kDateTime}, {"uuid", StringFormat::kUuid}});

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

  [[nodiscard]] Bound AsBound() const {
    Expect(value.is_number(), "a number");
    return {value.get<ExactNumber>(), key.starts_with("exclusive")};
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
  explicit SchemaReader(const Json& root) : root_(root) {}

  std::deque<Schema> ReadAll() && {
    Read({root_});
    for (const Reference& reference : references_) {
      const auto target = read_.find(reference.target);
      if (target == read_.end()) throw InputError(fmt::format("the $ref {} leads to no schema", reference.text));
      reference.from->all_of.push_back(target->second);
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

  void ReadKeyword(const Place& keyword, Schema& schema) {
    // Anywhere but at the root, $id changes what references mean.
    const bool names_root = keyword.key == "$id" && &keyword.parent->value == &root_;
    if (names_root || std::ranges::count(kAnnotations, keyword.key) > 0 || ReadGeneral(keyword, schema)) return;
    const int types = ReadForNumbers(keyword, schema)   ? Schema::kNumber
                      : ReadForStrings(keyword, schema) ? Schema::kString
                      : ReadForArrays(keyword, schema)  ? Schema::kArray
                      : ReadForObjects(keyword, schema) ? Schema::kObject
                                                        : 0;
    if (types == 0) {
      throw InputError(fmt::format("rote does not support the schema keyword {}, at {}; remove it",
                                   AbridgeJson(keyword.key), AbridgeJson(keyword.parent->Path())));
    }
    schema.implied_types |= types;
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
      keyword.ForEachChild([&](const Place& option) { values.any_of.push_back(ReadConstant(option)); });
      schema.all_of.push_back(&values);
    } else if (key == "anyOf") {
      keyword.Expect(value.is_array() && !value.empty(), "a list of one or more schemas");
      keyword.ForEachChild([&](const Place& option) { schema.any_of.push_back(Read(option)); });
    } else if (key == "$defs" || key == "definitions") {
      ExpectNames(keyword);
      keyword.ForEachChild([&](const Place& definition) { Read(definition); });
    } else if (key == "$ref") {
      references_.push_back({&schema, Referenced(keyword), AbridgeJson(value)});
    } else {
      return false;
    }
    return true;
  }

  static bool ReadForNumbers(const Place& keyword, Schema& schema) {
    if (keyword.key == "minimum" || keyword.key == "exclusiveMinimum") {
      schema.interval.Intersect({.low = keyword.AsBound()});
    } else if (keyword.key == "maximum" || keyword.key == "exclusiveMaximum") {
      schema.interval.Intersect({.high = keyword.AsBound()});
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
      schema.format = keyword.LookUp(kFormats, "a format that rote supports: date, date-time or uuid");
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
    } else if (keyword.key == "items") {
      keyword.Expect(!keyword.value.is_array(), "one schema; a list belongs in prefixItems");
      schema.items = Read(keyword.Inside());
    } else if (keyword.key == "prefixItems") {
      keyword.Expect(keyword.value.is_array(), "a list of schemas");
      keyword.ForEachChild([&](const Place& item) { schema.prefix_items.push_back(Read(item.Inside())); });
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
    } else {
      return false;
    }
    return true;
  }

  static void ExpectNames(const Place& place) {
    place.Expect(place.value.is_object() && place.value.size() <= kMaxProperties,
                 fmt::format("an object of at most {} names", kMaxProperties));
  }

  void ReadProperties(const Place& place, const Schema* (SchemaReader::*read)(const Place&), Schema& schema) {
    ExpectNames(place);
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
    if (value.is_object()) {
      schema.types = Schema::kObject;
      ReadProperties(place, &SchemaReader::ReadConstant, schema);
      schema.required = schema.property_order;
      Schema& nothing = New(place);
      nothing.types = 0;
      schema.additional_properties = &nothing;
    } else if (value.is_array()) {
      schema.types = Schema::kArray;
      place.ForEachChild([&](const Place& item) { schema.prefix_items.push_back(ReadConstant(item.Inside())); });
      schema.item_count.min = schema.item_count.max = value.size();
    } else if (value.is_number()) {
      const auto number = value.get<ExactNumber>();
      // The parser rounds a longer integer, so it could not be written back.
      place.Expect(value.is_number_integer() || std::abs(number) < 0x1p63, "a number that fits in 64 bits");
      schema.types = number == std::trunc(number) ? Schema::kInteger : Schema::kFraction;
      schema.constant = &value;
    } else if (value.is_string()) {
      schema.types = Schema::kString;
      schema.constant = &value;
    } else {
      schema.types = value.is_null() ? Schema::kNull : value == true ? Schema::kTrue : Schema::kFalse;
    }
    return &schema;
  }

  // Null if nothing is there.
  [[nodiscard]] const Json* Referenced(const Place& reference) const {
    const std::string text = reference.value.is_string() ? reference.value.get<std::string>() : "";
    reference.Expect(text == "#" || text.starts_with("#/"), "a place in this schema, such as #/$defs/Name");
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
      for (const auto* list : {&schema.all_of, &schema.any_of}) {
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
  std::deque<Schema> schemas_;
  std::unordered_map<const Json*, const Schema*> read_;
  std::vector<Reference> references_;
  std::unordered_map<const Schema*, int> indirections_;
};

}  // namespace

std::deque<Schema> ReadSchemas(const Json& json) { return SchemaReader(json).ReadAll(); }

}  // namespace rote
