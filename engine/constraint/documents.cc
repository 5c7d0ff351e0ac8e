#include "engine/constraint/documents.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ranges>
#include <set>
#include <string>

#include "engine/constraint/json_strings.h"
#include "engine/constraint/overlap.h"
#include "engine/constraint/pattern.h"
#include "kernels/error.h"
#include "model/support/unicode.h"

namespace rote {
namespace {

constexpr size_t kMaxWork = 2'000'000;
constexpr uint32_t kMaxIndent = 32;

// With those that their $ref and allOf lead to.
Schemas Expanded(Schemas schemas) {
  for (size_t next = 0; next < schemas.size(); ++next) {
    for (const Schema* other : schemas[next]->all_of) AddSchema(other, schemas);
  }
  return schemas;
}

const Schema* FindEnum(const Schemas& schemas) {
  for (const Schema* schema : Expanded(schemas)) {
    if (schema->values != nullptr) return schema;
  }
  return nullptr;
}

// An object with `properties` gets no others unless the schema speaks of them.
bool TakesOtherProperties(const Schemas& schemas) {
  return std::ranges::none_of(schemas, &Schema::lists_properties) ||
         std::ranges::any_of(schemas, [](const Schema* schema) { return schema->additional_properties != nullptr; });
}

Schemas OfNames(const Schemas& schemas) {
  static const Schema kString = {.types = Schema::kString};
  Schemas of_names = {&kString};
  for (const Schema* schema : schemas) AddSchema(schema->property_names, of_names);
  return of_names;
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
  using Patterns = std::set<std::pair<std::string_view, Matching>>;

  void Spend(size_t steps) {
    steps_ += steps;
    if (steps_ + pool_.work() <= kMaxWork) return;
    throw InputError(fmt::format("the schema is too large: it takes over {} steps to compile; simplify it", kMaxWork));
  }

  Expression Value(const Schemas& schemas, int room) {
    Spend(1 + schemas.size() * schemas.size());
    dead_end_.clear();
    const auto [entry, is_new] = values_.try_emplace({schemas, room});
    if (is_new) entry->second = Alternatives(schemas, 0, {}, room);
    return entry->second;
  }

  // The branch that was taken of each oneOf.
  using Taken = std::vector<std::pair<const Schema*, const Schema*>>;

  // Follows $ref and allOf, and branches on anyOf and oneOf, for the schemas from `next` on.
  Expression Alternatives(Schemas schemas, size_t next, Taken taken, int room) {
    for (; next < schemas.size(); ++next) {
      Spend(schemas.size());
      const Schema& schema = *schemas[next];
      for (const Schema* other : schema.all_of) AddSchema(other, schemas);
      if (schema.any_of.empty() && schema.one_of.empty()) continue;
      std::vector<Expression> options;
      if (!schema.one_of.empty()) taken.emplace_back(&schema, nullptr);
      for (const Schema* option : schema.one_of.empty() ? schema.any_of : schema.one_of) {
        Spend(schemas.size());
        Schemas branch = schemas;
        AddSchema(option, branch);
        if (!schema.one_of.empty()) taken.back().second = option;
        options.push_back(Alternatives(std::move(branch), next + 1, taken, room));
      }
      return pool_.AnyOf(options);
    }
    const Expression value = OfEachType(schemas, room);
    if (value != kNoText && !taken.empty()) RefuseOverlap(schemas, taken);
    return value;
  }

  void RefuseOverlap(const Schemas& schemas, const Taken& taken) {
    const std::vector<std::string_view> listed = PropertyNames(schemas);
    const std::set names(listed.begin(), listed.end());
    const Written written{schemas, TypesOf(schemas), TakesOtherProperties(schemas) ? nullptr : &names};
    for (const auto& [one_of, option] : taken) {
      for (const Schema* other : one_of->one_of) {
        if (other == option || !MayOverlap(written, *other, [&](size_t steps) { Spend(steps); })) continue;
        throw InputError(
            fmt::format("rote cannot tell that the branches of the oneOf at {} exclude each other; use anyOf",
                        AbridgeJson(one_of->place)));
      }
    }
  }

  Expression OfEachType(const Schemas& schemas, int room) {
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
    const int64_t step = StepOf(schemas, integer);
    if (constant != nullptr) {
      const auto number = constant->get<ExactNumber>();
      return interval.Has(number) && (step == 0 || std::fmod(number, step) == 0) ? pool_.Text(DumpJson(*constant))
                                                                                 : kNoText;
    }
    const auto [entry, is_new] = numbers_.try_emplace({interval, step > 0 ? step : int64_t{integer}});
    if (is_new) {
      entry->second = step > 1 ? MultiplesIn(pool_, interval, step) : NumberIn(pool_, interval, integer || step > 0);
    }
    return entry->second;
  }

  // What must divide a number, or 0.
  static int64_t StepOf(const Schemas& schemas, bool integer) {
    int64_t step = 0;
    for (const Schema* schema : schemas) {
      const ExactNumber own = schema->multiple_of;
      if (own == 0 || (integer && std::fmod(1, own) == 0)) continue;
      if (own != std::trunc(own) ||
          own * static_cast<ExactNumber>(std::max<int64_t>(step, 1)) > std::numeric_limits<int32_t>::max()) {
        throw InputError(fmt::format("rote supports multipleOf only for integers of 32 bits, unlike that at {}",
                                     AbridgeJson(schema->place)));
      }
      step = std::lcm(std::max<int64_t>(step, 1), static_cast<int64_t>(own));
    }
    return step;
  }

  Expression String(const Schemas& schemas, const Json* constant) {
    const Counts length = Narrowest(schemas, &Schema::length);
    Patterns patterns;
    for (const Schema* schema : schemas) {
      if (!schema->format.empty()) patterns.emplace(schema->format, Matching::kWhole);
      if (schema->pattern) patterns.emplace(*schema->pattern, Matching::kAnywhere);
    }
    if (constant != nullptr) {
      const auto& text = constant->get_ref<const std::string&>();
      Spend(text.size());
      const bool fits = length.Has(CountCharacters(text));
      return fits && (patterns.empty() || AutomatonOf(patterns).Accepts(text)) ? MarkedString(text) : kNoText;
    }
    if (patterns.empty()) return AnyString(pool_, character_, length);
    const auto [entry, is_new] = strings_.try_emplace({patterns, length});
    if (is_new) entry->second = StringOf(pool_, AutomatonOf(patterns), length);
    return entry->second;
  }

  const Automaton& AutomatonOf(const Patterns& patterns) {
    if (const auto known = automata_.find(patterns); known != automata_.end()) return known->second;
    const auto [source, matching] = *patterns.begin();
    Automaton all = CompilePattern(source, matching);
    if (patterns.size() > 1) all = all.Intersection(AutomatonOf({std::next(patterns.begin()), patterns.end()}));
    Spend(10 * all.edges());
    return automata_.emplace(patterns, std::move(all)).first->second;
  }

  Expression MarkedString(const std::string& text) {
    const auto [entry, is_new] = marks_.try_emplace(text, marked_values_.size());
    if (is_new) {
      const std::string quoted = DumpJson(text);
      marked_values_.push_back(quoted.substr(1, quoted.size() - 2));
    }
    return pool_.Sequence({pool_.Text("\""), pool_.Marked(pool_.After(ExactString(pool_, text), '"'), entry->second)});
  }

  Expression Enclosed(std::string_view open, Expression content, std::string_view close, bool may_be_empty) {
    const Expression inside = pool_.Sequence({gap_, content, gap_});
    return pool_.Sequence({pool_.Text(open), may_be_empty ? pool_.Optional(inside) : inside, pool_.Text(close)});
  }

  Expression Item(const Schemas& schemas, size_t index, int room) {
    Spend(schemas.size());
    return Value(OfItem(schemas, index), room);
  }

  Expression UniqueItems(const Schemas& schemas, const Schema& asking, Counts count, int room) {
    const Schemas of_item = OfItem(schemas, 0);
    const Schema* options = FindEnum(of_item);
    const bool is_tuple =
        std::ranges::any_of(schemas, [](const Schema* schema) { return !schema->prefix_items.empty(); });
    if (options == nullptr || is_tuple || options->values->size() > Expressions::kMostDistinctItems) {
      throw InputError(fmt::format("rote supports uniqueItems only over an enum of up to {} values, unlike that at {}",
                                   Expressions::kMostDistinctItems, AbridgeJson(asking.place)));
    }
    std::set<nlohmann::json> seen;
    std::vector<Expression> items;
    for (size_t index = 0; index < options->any_of.size(); ++index) {
      Schemas one = of_item;
      one.push_back(options->any_of[index]);
      if (seen.insert(WithoutKeyOrder((*options->values)[index])).second) {
        items.push_back(Value(one, room));
      }
    }
    std::erase(items, kNoText);
    return Enclosed("[", pool_.Distinct(std::move(items), comma_, count), "]", count.min == 0);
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

    if (const auto unique = std::ranges::find_if(schemas, &Schema::has_unique_items);
        unique != schemas.end() && max > 1) {
      return UniqueItems(schemas, **unique, {min, max}, room);
    }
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

  Expression PropertyValue(const Schemas& schemas, std::optional<std::string_view> name, int room) {
    Spend(schemas.size());
    return Value(OfProperty(schemas, name), room);
  }

  // At least one and so many of the properties that are not among `names`. Only as many as there must be surely differ.
  Expression OtherProperties(const Schemas& schemas, std::span<const std::string_view> names, Counts count, int room) {
    Schemas of_names = OfNames(schemas);
    if (!TakesOtherProperties(schemas) || FindEnum(of_names) != nullptr || count.min > count.max || count.max == 0) {
      return kNoText;
    }
    const Expression value = pool_.Sequence({colon_, PropertyValue(schemas, std::nullopt, room)});
    if (value == kNoText) return kNoText;
    // With a pattern each name has one spelling.
    static const Schema kSpeltOnce = {.pattern = ""};
    if (count.min > 1) of_names.push_back(&kSpeltOnce);
    // Leaving out a name takes an expression for every way to escape each of its characters.
    for (const std::string_view name : names) Spend(8 * name.size());
    const uint32_t needed = std::max(count.min, 1U);
    Spend(needed);
    const Expression name = StringOtherThan(pool_, Value(of_names, 0), names);
    const Expression more =
        pool_.Repeat(pool_.Sequence({comma_, name, value}), 0, count.max - (count.max == kUnbounded ? 0 : needed));
    return pool_.DistinctNames(name, pool_.Sequence({value, comma_}), needed, pool_.Sequence({value, more}));
  }

  // Those that the schemas list, in their order, then those that they only require, and those of an enum of names.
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
    if (const Schema* options = TakesOtherProperties(schemas) ? FindEnum(OfNames(schemas)) : nullptr) {
      for (const Json& name : *options->values) {
        Spend(1);
        if (name.is_string() && seen.insert(name.get_ref<const std::string&>()).second) {
          names.push_back(name.get_ref<const std::string&>());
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

    // The properties from some name on, by how many came before. Counts that no bound can tell apart are one.
    const Counts count = Narrowest(schemas, &Schema::property_count);
    const size_t most = std::min<size_t>(names.size(), count.max == kUnbounded ? std::max(count.min, 1U) : count.max);
    std::vector<Expression> rest;
    for (uint32_t before = 0; before <= most; ++before) {
      const Counts left = {count.min - std::min(before, count.min), count.max - (count.max == kUnbounded ? 0 : before)};
      const Expression others =
          pool_.Sequence({before > 0 ? comma_ : kEmptyText, OtherProperties(schemas, names, left, room)});
      rest.push_back(before > 0 && left.min == 0 ? pool_.Optional(others) : others);
    }
    const Schemas of_names = OfNames(schemas);
    for (const auto& name : std::views::reverse(names)) {
      const bool is_allowed = of_names.size() == 1 || pool_.After(Value(of_names, 0), DumpJson(name)) == kEmptyText;
      const Expression value = is_allowed ? PropertyValue(schemas, name, room) : kNoText;
      const bool is_required = required.contains(name);
      if (is_required && value == kNoText) {
        dead_end_.insert(0, fmt::format("/{}", name));
        return kNoText;
      }
      const Expression key = ExactString(pool_, name);
      for (size_t before = 0; before <= most; ++before) {
        const Expression after = before < count.max ? rest[std::min(before + 1, most)] : kNoText;
        const Expression from_here = pool_.Sequence({before > 0 ? comma_ : kEmptyText, key, colon_, value, after});
        rest[before] = pool_.Either(from_here, is_required ? kNoText : rest[before]);
      }
      Spend(most);
    }
    return Enclosed("{", rest[0], "}", required.empty() && count.min == 0);
  }

  Expressions& pool_;
  std::vector<std::string>& marked_values_;
  std::map<std::string_view, uint32_t> marks_;
  Expression character_;
  Expression gap_;
  Expression comma_;
  Expression colon_;
  std::map<std::pair<Schemas, int>, Expression> values_;
  std::map<std::pair<Interval, int64_t>, Expression> numbers_;  // By step too.
  std::map<Patterns, Automaton> automata_;
  std::map<std::pair<Patterns, Counts>, Expression> strings_;
  size_t steps_ = 0;
  std::string dead_end_;  // The required properties that lead to where the last Value found nothing.
};

}  // namespace

Expression DocumentsOf(const Schema& schema, Expressions& pool, std::vector<std::string>& values) {
  return Compiler(pool, values).Document(schema);
}

}  // namespace rote
