#include "engine/constraint/documents.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>
#include <string>
#include <tuple>

#include "kernels/error.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

constexpr size_t kMaxWork = 2'000'000;
constexpr uint32_t kMaxIndent = 32;

// A value must satisfy all of them.
using Schemas = std::vector<const Schema*>;

void Add(const Schema* schema, Schemas& schemas) {
  if (schema != nullptr && std::ranges::count(schemas, schema) == 0) schemas.push_back(schema);
}

Counts Narrowest(const Schemas& schemas, Counts Schema::* member) {
  Counts counts;
  for (const Schema* schema : schemas) {
    counts = {std::max(counts.min, (schema->*member).min), std::min(counts.max, (schema->*member).max)};
  }
  return counts;
}

// Without `type`, {"properties": ...} allows any string too, but asks for an object.
uint8_t TypesOf(const Schemas& schemas) {
  uint8_t stated = Schema::kAny;
  uint8_t implied = 0;
  for (const Schema* schema : schemas) {
    stated &= schema->types;
    implied |= schema->implied_types;
  }
  return stated == Schema::kAny && implied != 0 ? implied : stated;
}

// `room` is how many more arrays and objects may open.
class Compiler {
 public:
  Compiler(Expressions& pool, std::vector<std::string>& marked_values)
      : pool_(pool),
        marked_values_(marked_values),
        character_(StringCharacter(pool)),
        gap_(pool.AnyOf({kEmptyText, pool.Text(" "),
                         pool.Sequence({pool.Text("\n"), pool.Repeat(pool.OneOf(" \t"), 0, kMaxIndent)})})),
        comma_(pool.Sequence({pool.Text(","), gap_})),
        colon_(pool.Sequence({pool.Text(":"), pool.Optional(pool.Text(" "))})) {}

  Expression Document(const Schema& schema) {
    const Expression document = Value({&schema}, kMaxValueDepth);
    if (document != kNoText) return document;
    throw InputError(
        fmt::format("the schema cannot be satisfied at {}, with 64-bit numbers and up to {} levels of nesting",
                    dead_end_.empty() ? "its top" : AbridgeJson(dead_end_), kMaxValueDepth));
  }

 private:
  void Spend(size_t steps) {
    steps_ += steps;
    if (steps_ + pool_.work() <= kMaxWork) return;
    throw InputError(fmt::format("the schema is too large: it takes over {} steps to compile; simplify it", kMaxWork));
  }

  Expression Value(const Schemas& schemas, int room) {
    Spend(1 + schemas.size() * schemas.size());
    dead_end_.clear();
    const auto [entry, is_new] = values_.try_emplace({schemas, room});
    if (is_new) entry->second = Alternatives(schemas, 0, room);
    return entry->second;
  }

  // Follows $ref and branches on anyOf, for the schemas from `next` on.
  Expression Alternatives(Schemas schemas, size_t next, int room) {
    for (; next < schemas.size(); ++next) {
      Spend(schemas.size());
      const Schema& schema = *schemas[next];
      for (const Schema* other : schema.all_of) Add(other, schemas);
      if (schema.any_of.empty()) continue;
      std::vector<Expression> options;
      for (const Schema* option : schema.any_of) {
        Spend(schemas.size());
        Schemas branch = schemas;
        Add(option, branch);
        options.push_back(Alternatives(std::move(branch), next + 1, room));
      }
      return pool_.AnyOf(options);
    }
    const uint8_t types = TypesOf(schemas);
    const auto has = [&](uint8_t type) { return (types & type) != 0; };
    const Json* constant = nullptr;
    for (const Schema* schema : schemas) {
      if (schema->constant == nullptr) continue;
      if (constant != nullptr && *constant != *schema->constant) return kNoText;
      constant = schema->constant;
    }
    return pool_.AnyOf({has(Schema::kNull) ? pool_.Text("null") : kNoText,
                        has(Schema::kFalse) ? pool_.Text("false") : kNoText,
                        has(Schema::kTrue) ? pool_.Text("true") : kNoText,
                        has(Schema::kNumber) ? Number(schemas, constant, !has(Schema::kFraction)) : kNoText,
                        has(Schema::kString) ? String(schemas, constant) : kNoText,
                        has(Schema::kArray) && room > 0 ? Array(schemas, room - 1) : kNoText,
                        has(Schema::kObject) && room > 0 ? Object(schemas, room - 1) : kNoText});
  }

  Expression Number(const Schemas& schemas, const Json* constant, bool integer) {
    Interval interval;
    for (const Schema* schema : schemas) interval.Intersect(schema->interval);
    if (constant != nullptr) {
      return interval.Has(constant->get<ExactNumber>()) ? pool_.Text(DumpJson(*constant)) : kNoText;
    }
    const auto [entry, is_new] = numbers_.try_emplace({interval, integer});
    if (is_new) entry->second = NumberIn(pool_, interval, integer);
    return entry->second;
  }

  Expression String(const Schemas& schemas, const Json* constant) {
    const Counts length = Narrowest(schemas, &Schema::length);
    std::optional<StringFormat> format;
    for (const Schema* schema : schemas) {
      if (format && schema->format && format != schema->format) return kNoText;
      if (schema->format) format = schema->format;
    }
    const Expression any = format ? Formatted(*format, length) : AnyString(pool_, character_, length);
    if (constant == nullptr) return any;
    const auto& text = constant->get_ref<const std::string&>();
    Spend(text.size());
    const bool fits = format ? pool_.After(any, DumpJson(*constant)) == kEmptyText
                             : length.Has(text.size() - std::ranges::count_if(text, IsContinuation));
    return fits ? MarkedString(text) : kNoText;
  }

  Expression MarkedString(const std::string& text) {
    const auto [entry, is_new] = marks_.try_emplace(text, marked_values_.size());
    if (is_new) {
      const std::string quoted = DumpJson(text);
      marked_values_.push_back(quoted.substr(1, quoted.size() - 2));
    }
    return pool_.Sequence({pool_.Text("\""), pool_.Marked(pool_.After(ExactString(pool_, text), '"'), entry->second)});
  }

  Expression Formatted(StringFormat format, Counts length) {
    const auto [entry, is_new] = formats_.try_emplace({format, length.min, length.max});
    if (is_new) entry->second = FormattedString(pool_, format, length);
    return entry->second;
  }

  Expression Enclosed(std::string_view open, Expression content, std::string_view close, bool may_be_empty) {
    const Expression inside = pool_.Sequence({gap_, content, gap_});
    return pool_.Sequence({pool_.Text(open), may_be_empty ? pool_.Optional(inside) : inside, pool_.Text(close)});
  }

  Expression Item(const Schemas& schemas, size_t index, int room) {
    Schemas of_item;
    Spend(schemas.size());
    for (const Schema* schema : schemas) {
      Add(index < schema->prefix_items.size() ? schema->prefix_items[index] : schema->items, of_item);
    }
    return Value(of_item, room);
  }

  Expression Array(const Schemas& schemas, int room) {
    auto [min, max] = Narrowest(schemas, &Schema::item_count);
    uint32_t listed = 0;
    for (const Schema* schema : schemas) listed = std::max<uint32_t>(listed, schema->prefix_items.size());
    // A tuple gets no items beyond its list unless the schema speaks of them.
    const bool has_items = std::ranges::any_of(schemas, [](const Schema* schema) { return schema->items != nullptr; });
    if (listed > 0 && !has_items) max = std::min(max, std::max(listed, min));
    if (min > max) return kNoText;
    if (max == 0) return pool_.Text("[]");

    listed = std::clamp(listed, 1U, max);
    const Expression further = listed < max ? pool_.Sequence({comma_, Item(schemas, listed, room)}) : kNoText;
    Expression rest = pool_.Repeat(further, std::max(min, listed) - listed, max == kUnbounded ? max : max - listed);
    for (uint32_t index = listed - 1; index > 0; --index) {
      rest = pool_.Sequence({comma_, Item(schemas, index, room), rest});
      if (index >= min) rest = pool_.Optional(rest);
    }
    const Expression items = pool_.Sequence({Item(schemas, 0, room), rest});
    dead_end_.clear();
    return Enclosed("[", items, "]", min == 0);
  }

  // Without a name, the value of a property that no schema lists.
  Expression PropertyValue(const Schemas& schemas, std::optional<std::string_view> name, int room) {
    Schemas of_value;
    Spend(schemas.size());
    for (const Schema* schema : schemas) {
      const auto listed = name ? schema->properties.find(*name) : schema->properties.end();
      Add(listed != schema->properties.end() ? listed->second : schema->additional_properties, of_value);
    }
    return Value(of_value, room);
  }

  // An object with `properties` gets no others unless the schema speaks of them.
  Expression OtherProperty(const Schemas& schemas, std::span<const std::string_view> names, int room) {
    const auto speaks = [](const Schema* schema) { return schema->additional_properties != nullptr; };
    if (std::ranges::any_of(schemas, &Schema::lists_properties) && std::ranges::none_of(schemas, speaks)) {
      return kNoText;
    }
    const Expression value = PropertyValue(schemas, std::nullopt, room);
    if (value == kNoText) return kNoText;
    // Leaving out a name takes an expression for every way to escape each of its characters.
    for (const std::string_view name : names) Spend(8 * name.size());
    return pool_.Sequence({StringOtherThan(pool_, character_, names), colon_, value});
  }

  // Those that the schemas list, in their order, and then those that they only require.
  std::vector<std::string_view> PropertyNames(const Schemas& schemas) {
    std::vector<std::string_view> names;
    std::set<std::string_view> seen;
    for (const auto list : {&Schema::property_order, &Schema::required}) {
      for (const Schema* schema : schemas) {
        for (const std::string_view name : schema->*list) {
          Spend(1 + name.size());
          if (seen.insert(name).second) names.push_back(name);
        }
      }
    }
    if (names.size() <= kMaxProperties) return names;
    throw InputError(fmt::format("the schema is too large: an object has over {} properties", kMaxProperties));
  }

  Expression Object(const Schemas& schemas, int room) {
    const std::vector<std::string_view> names = PropertyNames(schemas);
    std::set<std::string_view> required;
    for (const Schema* schema : schemas) required.insert(schema->required.begin(), schema->required.end());

    // The properties from some name on: `following` one that came earlier, or `leading` the object.
    const Expression other = OtherProperty(schemas, names, room);
    Expression following = pool_.Repeat(pool_.Sequence({comma_, other}), 0, kUnbounded);
    Expression leading = pool_.Sequence({other, following});
    for (const auto& name : std::views::reverse(names)) {
      const Expression value = PropertyValue(schemas, name, room);
      const bool is_required = required.contains(name);
      if (is_required && value == kNoText) {
        dead_end_.insert(0, fmt::format("/{}", name));
        return kNoText;
      }
      const Expression from_here = pool_.Sequence({ExactString(pool_, name), colon_, value, following});
      leading = pool_.Either(from_here, is_required ? kNoText : leading);
      following = pool_.Either(pool_.Sequence({comma_, from_here}), is_required ? kNoText : following);
    }
    return Enclosed("{", leading, "}", required.empty());
  }

  Expressions& pool_;
  std::vector<std::string>& marked_values_;
  std::map<std::string_view, uint32_t> marks_;
  Expression character_;
  Expression gap_;
  Expression comma_;
  Expression colon_;
  std::map<std::pair<Schemas, int>, Expression> values_;
  std::map<std::pair<Interval, bool>, Expression> numbers_;
  std::map<std::tuple<StringFormat, uint32_t, uint32_t>, Expression> formats_;
  size_t steps_ = 0;
  std::string dead_end_;  // The required properties that lead to where the last Value found nothing.
};

}  // namespace

Expression DocumentsOf(const Schema& schema, Expressions& pool, std::vector<std::string>& values) {
  return Compiler(pool, values).Document(schema);
}

}  // namespace rote
