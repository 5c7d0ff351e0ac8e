#include "engine/check/json_schema.h"

#define VALIJSON_USE_EXCEPTIONS 1  // Otherwise it aborts on a bad schema.

#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <valijson/adapters/nlohmann_json_adapter.hpp>
#include <valijson/schema.hpp>
#include <valijson/schema_parser.hpp>
#include <valijson/validator.hpp>

#include "engine/check/regex.h"
#include "kernels/error.h"

namespace rote {
namespace {

using Document = nlohmann::json;
using Adapter = valijson::adapters::NlohmannJsonAdapter;

// Keywords by what they hold. Version 1.0 of the library ignores any that it does not know, and gives wrong answers for
// some uses of format, multipleOf, patternProperties and propertyNames, so those are left out too.
constexpr std::string_view kNotes =
    " $comment $id $schema default deprecated description examples readOnly title writeOnly ";
constexpr std::string_view kValues =
    " $ref const enum exclusiveMaximum exclusiveMinimum maxItems maxLength maxProperties maximum minItems minLength"
    " minProperties minimum pattern required type uniqueItems ";
constexpr std::string_view kSchemasOfSameValue = " allOf anyOf else if not oneOf then ";
constexpr std::string_view kSchemasOfParts = " additionalItems additionalProperties contains items ";
constexpr std::string_view kDefinitions = " $defs definitions ";

// The library's own `pattern` uses std::regex, which matches bytes and overflows the stack on long strings.
constexpr const char* kOwnPattern = "pcre2Pattern";

bool IsIn(std::string_view keywords, const std::string& key) {
  return key.find(' ') == std::string::npos && keywords.find(" " + key + " ") != std::string_view::npos;
}

class PatternConstraint : public valijson::constraints::PolyConstraint {
 public:
  explicit PatternConstraint(const std::string& source) : source_(source), regex_(source) {}

  bool validate(const valijson::adapters::Adapter& target, const std::vector<std::string>& context,
                valijson::ValidationResults* results) const override {
    if (!target.isString() || regex_.IsFoundIn(target.getString())) return true;
    if (results != nullptr) results->pushError(context, fmt::format("String should match the pattern {}.", source_));
    return false;
  }

 private:
  Constraint* cloneInto(void* place) const override { return new (place) PatternConstraint(*this); }
  [[nodiscard]] size_t sizeOf() const override { return sizeof(*this); }

  std::string source_;
  Regex regex_;
};

class PatternBuilder : public valijson::ConstraintBuilder {
 public:
  [[nodiscard]] valijson::constraints::Constraint* make(const valijson::adapters::Adapter& value) const override {
    return new PatternConstraint(value.getString());
  }
};

const Document* Referenced(const Document& reference, const Document& root) {
  if (reference == "#") return &root;
  for (const char* group : {"$defs", "definitions"}) {
    if (!root.contains(group)) continue;
    for (const auto& [name, schema] : root[group].items()) {
      if (reference == fmt::format("#/{}/{}", group, name)) return &schema;
    }
  }
  throw InputError(
      fmt::format("$ref is {}; expected \"#\" or an entry of the top-level $defs or definitions", reference.dump()));
}

// A schema that comes back to itself without moving into a part of the value would recurse for ever.
void RefuseLoops(const Document& schema, const Document& root, int depth) {
  if (depth > kMaxJsonDepth) throw InputError("$ref goes round in a circle");
  if (schema.is_array()) {
    for (const Document& element : schema) RefuseLoops(element, root, depth + 1);
  } else if (schema.is_object()) {
    for (const auto& [key, value] : schema.items()) {
      if (key == "$ref") RefuseLoops(*Referenced(value, root), root, depth + 1);
      if (IsIn(kSchemasOfSameValue, key)) RefuseLoops(value, root, depth + 1);
    }
  }
}

void RefuseIfIgnored(const std::string& key, const Document& schema) {
  const auto refuse = [&](std::string_view reason) { throw InputError(fmt::format("the keyword {} {}", key, reason)); };
  if (key != "$ref" && schema.contains("$ref")) refuse("would be ignored beside $ref; put both in allOf");
  if ((key == "then" || key == "else") && !schema.contains("if")) refuse("needs if");
  if (key == "additionalItems" && !schema.value("items", Document()).is_array()) refuse("needs a list in items");
  if (!IsIn(kValues, key) && !IsIn(kSchemasOfSameValue, key) && !IsIn(kSchemasOfParts, key) && key != "properties") {
    refuse("is not one that rote can check; remove it");
  }
}

// Checks each keyword of a schema and of those inside it, and hands `pattern` to PatternConstraint.
void Prepare(Document& schema, const Document& root) {
  if (schema.is_boolean()) return;
  if (!schema.is_object()) throw InputError(fmt::format("{} is not a schema", schema.dump()));
  RefuseLoops(schema, root, 0);
  for (auto& [key, value] : schema.items()) {
    if (IsIn(kNotes, key)) continue;
    if (!IsIn(kDefinitions, key)) RefuseIfIgnored(key, schema);
    if (IsIn(kValues, key)) continue;
    const bool has_names = key == "properties" || IsIn(kDefinitions, key);
    if (has_names && !value.is_object()) throw InputError(fmt::format("{} is not an object", key));
    if (has_names || value.is_array()) {
      for (Document& element : value) Prepare(element, root);
    } else {
      Prepare(value, root);
    }
  }
  if (schema.contains("pattern")) {
    schema[kOwnPattern] = schema["pattern"];
    schema.erase("pattern");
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
  Prepare(prepared, root);
  valijson::SchemaParser parser(valijson::SchemaParser::kDraft7);
  parser.addConstraintBuilder(kOwnPattern, new PatternBuilder);  // The parser owns it.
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
