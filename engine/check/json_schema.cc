#include "engine/check/json_schema.h"

#define VALIJSON_USE_EXCEPTIONS 1  // Otherwise it aborts on a bad schema.

#include <fmt/core.h>

#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "engine/check/regex.h"
#include "engine/constraint/constraint.h"
#include "kernels/error.h"

namespace rote {
namespace {

using Document = nlohmann::json;
using Adapter = valijson::adapters::NlohmannJsonAdapter;

// Keywords by what they hold. Version 1.0 of the library ignores any that it does not know, and gives wrong answers for
// some uses of multipleOf, patternProperties and propertyNames, so those are left out too.
constexpr std::string_view kNotes =
    " $comment $id $schema default deprecated description examples readOnly title writeOnly ";
constexpr std::string_view kValues =
    " $ref const enum exclusiveMaximum exclusiveMinimum format maxItems maxLength maxProperties maximum minItems "
    "minLength"
    " minProperties minimum pattern required type uniqueItems ";
constexpr std::string_view kSchemasOfSameValue = " allOf anyOf else if not oneOf then ";
constexpr std::string_view kSchemasOfParts = " additionalItems additionalProperties contains items prefixItems ";
constexpr std::string_view kDefinitions = " $defs definitions ";

constexpr int kMaxSteps = 200'000;

// The library's own `pattern` uses std::regex, which matches bytes and overflows the stack on long strings.
constexpr const char* kOwnPattern = "pcre2Pattern";
constexpr const char* kOwnFormat = "ownFormat";

bool IsIn(std::string_view keywords, const std::string& key) {
  return key.find(' ') == std::string::npos && keywords.find(" " + key + " ") != std::string_view::npos;
}

using StringTest = std::function<bool(const std::string& text)>;

StringTest PatternTest(const std::string& source) {
  return [regex = Regex(source)](const std::string& text) { return regex.IsFoundIn(text); };
}

StringTest FormatTest(const std::string& name) {
  const auto strings = std::make_shared<Constraint>(Json{{"format", name}});
  return [strings](const std::string& text) { return strings->Accepts(DumpJson(text)); };
}

class StringRule : public valijson::constraints::PolyConstraint {
 public:
  StringRule(StringTest test, std::string fault) : test_(std::move(test)), fault_(std::move(fault)) {}

  bool validate(const valijson::adapters::Adapter& target, const std::vector<std::string>& context,
                valijson::ValidationResults* results) const override {
    if (!target.isString() || test_(target.getString())) return true;
    if (results != nullptr) results->pushError(context, fault_);
    return false;
  }

 private:
  Constraint* cloneInto(void* place) const override { return new (place) StringRule(*this); }
  [[nodiscard]] size_t sizeOf() const override { return sizeof(*this); }

  StringTest test_;
  std::string fault_;
};

class StringRuleBuilder : public valijson::ConstraintBuilder {
 public:
  StringRuleBuilder(const char* keyword, StringTest (*make_test)(const std::string&))
      : keyword_(keyword), make_test_(make_test) {}

  [[nodiscard]] valijson::constraints::Constraint* make(const valijson::adapters::Adapter& value) const override {
    const std::string text = value.getString();
    return new StringRule(make_test_(text), fmt::format("String should match the {} {}.", keyword_, text));
  }

 private:
  const char* keyword_;
  StringTest (*make_test_)(const std::string&);
};

void Rename(Document& schema, const char* from, const char* to) {
  if (!schema.contains(from)) return;
  schema[to] = schema[from];
  schema.erase(from);
}

const Document* Referenced(const Document& reference, const Document& root) {
  if (reference == "#") return &root;
  const std::string text = reference.is_string() ? reference.get<std::string>() : "";
  for (const char* group : {"$defs", "definitions"}) {
    const std::string prefix = fmt::format("#/{}/", group);
    if (!text.starts_with(prefix) || !root.contains(group)) continue;
    if (const auto found = root[group].find(text.substr(prefix.size())); found != root[group].end()) return &*found;
  }
  throw InputError(
      fmt::format("$ref is {}; expected \"#\" or an entry of the top-level $defs or definitions", reference.dump()));
}

// A schema that comes back to itself without moving into a part of the value would recurse for ever, and one whose
// references fan out again and again would take as long.
void RefuseLoops(const Document& schema, const Document& root, int depth, int& steps) {
  if (depth > kMaxJsonDepth) throw InputError("$ref goes round in a circle");
  if (++steps > kMaxSteps) throw InputError(fmt::format("its references unfold to over {} parts", kMaxSteps));
  if (schema.is_array()) {
    for (const Document& element : schema) RefuseLoops(element, root, depth + 1, steps);
  } else if (schema.is_object()) {
    for (const auto& [key, value] : schema.items()) {
      if (key == "$ref") RefuseLoops(*Referenced(value, root), root, depth + 1, steps);
      if (IsIn(kSchemasOfSameValue, key)) RefuseLoops(value, root, depth + 1, steps);
    }
  }
}

void RefuseIfIgnored(const std::string& key, const Document& schema) {
  const auto refuse = [&](std::string_view reason) { throw InputError(fmt::format("the keyword {} {}", key, reason)); };
  if (key != "$ref" && schema.contains("$ref")) refuse("would be ignored beside $ref; put both in allOf");
  if ((key == "then" || key == "else") && !schema.contains("if")) refuse("needs if");
  if (key == "additionalItems" && !schema.value("items", Document()).is_array()) refuse("needs a list in items");
  if (key == "prefixItems" && (!schema[key].is_array() || schema.value("items", Document()).is_array())) {
    refuse("needs a list, and no list in items");
  }
  if (!IsIn(kValues, key) && !IsIn(kSchemasOfSameValue, key) && !IsIn(kSchemasOfParts, key) && key != "properties") {
    refuse("is not one that rote can check; remove it");
  }
}

// Checks each keyword of a schema and of those inside it, and renames those that the library lacks or gets wrong.
void Prepare(Document& schema, const Document& root, int& steps) {
  if (schema.is_boolean()) return;
  if (!schema.is_object()) throw InputError(fmt::format("{} is not a schema", schema.dump()));
  RefuseLoops(schema, root, 0, steps);
  for (auto& [key, value] : schema.items()) {
    if (IsIn(kNotes, key)) continue;
    if (!IsIn(kDefinitions, key)) RefuseIfIgnored(key, schema);
    if (IsIn(kValues, key)) continue;
    const bool has_names = key == "properties" || IsIn(kDefinitions, key);
    if (has_names && !value.is_object()) throw InputError(fmt::format("{} is not an object", key));
    if (has_names || value.is_array()) {
      for (Document& element : value) Prepare(element, root, steps);
    } else {
      Prepare(value, root, steps);
    }
  }
  Rename(schema, "pattern", kOwnPattern);
  Rename(schema, "format", kOwnFormat);
  if (schema.contains("prefixItems")) {
    Rename(schema, "items", "additionalItems");
    Rename(schema, "prefixItems", "items");
  }
}

// The standard counts 1.0 as an integer, and the library does not.
void MakeWholeNumbersIntegers(Document& value) {
  if (value.is_structured()) {
    for (Document& element : value) MakeWholeNumbersIntegers(element);
  } else if (value.is_number_float()) {
    const auto number = value.get<double>();
    if (number == std::trunc(number) && std::abs(number) < 0x1p63) value = static_cast<int64_t>(number);
  }
}

}  // namespace

JsonSchema::JsonSchema(const Json& schema) : schema_(std::make_shared<valijson::Schema>()) {
  const Document root = Document::parse(DumpJson(schema));
  Document prepared = root;
  int steps = 0;
  Prepare(prepared, root, steps);
  valijson::SchemaParser parser(valijson::SchemaParser::kDraft7);
  // The parser owns them.
  parser.addConstraintBuilder(kOwnPattern, new StringRuleBuilder("pattern", PatternTest));
  parser.addConstraintBuilder(kOwnFormat, new StringRuleBuilder("format", FormatTest));
  try {
    parser.populateSchema(Adapter(prepared), *schema_);
  } catch (const std::exception& error) {
    throw InputError(error.what());
  }
}

std::optional<std::string> JsonSchema::FindFault(std::string_view text) const {
  valijson::ValidationResults results;
  try {
    Document document = Document::parse(DumpJson(ParseJson(text)));  // ParseJson limits the depth.
    MakeWholeNumbersIntegers(document);
    if (valijson::Validator().validate(*schema_, Adapter(document), &results)) return std::nullopt;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  valijson::ValidationResults::Error first;
  if (!results.popError(first)) return "the schema allows no such value";
  std::string place;
  for (const std::string& step : first.context) place += step;
  return fmt::format("at {}: {}", place, first.description);
}

}  // namespace rote
