#include "engine/check/json_schema.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/constraint/pattern.h"
#include "engine/constraint/schema.h"
#include "kernels/error.h"
#include "model/support/regex.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

using Fault = std::optional<std::string>;

// A decimal such as 0.01 is not exact in binary.
bool IsMultiple(ExactNumber number, ExactNumber step) {
  const ExactNumber slack = step == std::trunc(step) ? 0 : 0x1p-50 * std::abs(number);
  return std::abs(std::remainder(number, step)) <= slack;
}

}  // namespace

struct JsonSchema::Compiled {
  explicit Compiled(Json schema) : json(std::move(schema)), schemas(ReadSchemas(json, SchemaUse::kCheck)) {
    for (const Schema& any : schemas) {
      if (any.pattern) patterns.try_emplace(*any.pattern, *any.pattern);
      if (!any.format.empty() && !formats.contains(any.format)) {
        formats.emplace(any.format, CompilePattern(any.format, Matching::kWhole));
      }
    }
  }

  Json json;
  std::deque<Schema> schemas;
  std::map<std::string_view, Regex> patterns;
  std::map<std::string_view, Automaton> formats;
};

class JsonSchema::Validator {
 public:
  explicit Validator(const Compiled& compiled) : compiled_(&compiled) {}

  // Each pair is judged once, or references that fan out would take for ever.
  Fault Check(const Schema& schema, const Json& value, const std::string& place) {
    const auto [entry, is_new] = faults_.try_emplace({&schema, &value});
    if (!is_new) return entry->second;
    if (const Fault own = CheckOwn(schema, value, place)) {
      return entry->second = fmt::format("at {}: {} {}", place, AbridgeJson(value), *own);
    }
    return entry->second = CheckParts(schema, value, place);
  }

 private:
  Fault CheckOwn(const Schema& schema, const Json& value, const std::string& place) {
    if ((schema.types & TypeOf(value)) == 0) return schema.types == 0 ? "is not allowed" : "has the wrong type";
    if (schema.constant != nullptr && *schema.constant != value) return "is not " + AbridgeJson(*schema.constant);
    const auto fits = [&](const Schema* option) { return !Check(*option, value, place); };
    if (!schema.any_of.empty() && std::ranges::none_of(schema.any_of, fits)) {
      return schema.values != nullptr ? "is not in the enum" : "fits no branch of anyOf";
    }
    if (const auto count = std::ranges::count_if(schema.one_of, fits); !schema.one_of.empty() && count != 1) {
      return fmt::format("fits {} branches of oneOf", count);
    }
    if (value.is_number()) {
      const auto number = value.get<ExactNumber>();
      if (!schema.interval.Has(number)) return "is beyond the minimum or maximum";
      if (schema.multiple_of != 0 && !IsMultiple(number, schema.multiple_of)) return "does not fit multipleOf";
    }
    if (value.is_string()) return CheckString(schema, value.get_ref<const std::string&>());
    if (value.is_array()) return CheckArray(schema, value, place);
    if (!value.is_object()) return std::nullopt;
    for (const std::string_view name : schema.required) {
      if (!value.contains(name)) return fmt::format("lacks the required property {}", AbridgeJson(name));
    }
    return schema.property_count.Has(value.size()) ? Fault() : "has too few or too many properties";
  }

  [[nodiscard]] Fault CheckString(const Schema& schema, const std::string& text) const {
    if (!schema.length.Has(CountCharacters(text))) {
      return "is too short or too long";
    }
    if (!schema.format.empty() && !compiled_->formats.at(schema.format).Accepts(text)) {
      return "does not have the format";
    }
    if (!schema.pattern || compiled_->patterns.at(*schema.pattern).IsFoundIn(text)) return std::nullopt;
    return fmt::format("does not match the pattern {}", *schema.pattern);
  }

  Fault CheckArray(const Schema& schema, const Json& array, const std::string& place) {
    if (!schema.item_count.Has(array.size())) return "has too few or too many items";
    if (schema.has_unique_items) {
      const nlohmann::json items = WithoutKeyOrder(array);
      if (std::set<nlohmann::json>(items.begin(), items.end()).size() < items.size()) return "repeats an item";
    }
    const auto is_wanted = [&](const Json& item) { return !Check(*schema.contains, item, place); };
    return schema.contains == nullptr || std::ranges::any_of(array, is_wanted) ? Fault()
                                                                               : "has no item that fits contains";
  }

  Fault CheckParts(const Schema& schema, const Json& value, const std::string& place) {
    Schemas others = schema.all_of;
    if (schema.condition != nullptr) {
      AddSchema(Check(*schema.condition, value, place) ? schema.if_unmet : schema.if_met, others);
    }
    for (const Schema* other : others) {
      if (Fault fault = Check(*other, value, place)) return fault;
    }
    if (!value.is_structured()) return std::nullopt;
    size_t index = 0;
    for (const auto& [key, part] : value.items()) {
      const std::string own_place = fmt::format("{}/{}", place, key);
      for (const Schema* of_part : value.is_array() ? OfItem({&schema}, index++) : OfProperty({&schema}, key)) {
        if (Fault fault = Check(*of_part, part, own_place)) return fault;
      }
      if (value.is_array() || schema.property_names == nullptr) continue;
      if (Fault fault = Check(*schema.property_names, names_.emplace_back(key), own_place)) return fault;
    }
    return std::nullopt;
  }

  const Compiled* compiled_;
  std::map<std::pair<const Schema*, const Json*>, Fault> faults_;
  std::deque<Json> names_;
};

JsonSchema::JsonSchema(const Json& schema) : compiled_(std::make_shared<const Compiled>(schema)) {}

std::optional<std::string> JsonSchema::FindFault(std::string_view text) const {
  try {
    return Validator(*compiled_).Check(compiled_->schemas.front(), ParseJson(text), "#");
  } catch (const InputError& error) {
    return error.what();
  }
}

}  // namespace rote
