#include "engine/constraint/overlap.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace rote {
namespace {

constexpr int kDeepest = 4;

// It looks at types, constants, bounds and required properties, and takes all else to hold.
class Search {
 public:
  explicit Search(const std::function<void(size_t)>& spend) : spend_(spend) {}

  // The schemas from `next` on may have branches.
  [[nodiscard]] bool MayHold(Schemas schemas, size_t next, const Written* written, int depth) const {
    if (depth > kDeepest) return true;
    for (; next < schemas.size(); ++next) {
      spend_(schemas.size());
      const Schema& schema = *schemas[next];
      for (const Schema* other : schema.all_of) AddSchema(other, schemas);
      const Schemas& options = schema.one_of.empty() ? schema.any_of : schema.one_of;
      if (options.empty()) continue;
      return std::ranges::any_of(options, [&](const Schema* option) {
        Schemas branch = schemas;
        AddSchema(option, branch);
        return MayHold(std::move(branch), next + 1, written, depth);
      });
    }
    uint8_t types = written != nullptr ? written->types : uint8_t{Schema::kAny};
    const Json* constant = nullptr;
    Interval interval;
    for (const Schema* schema : schemas) {
      if (constant != nullptr && schema->constant != nullptr && *constant != *schema->constant) return false;
      if (schema->constant != nullptr) constant = schema->constant;
      types &= schema->types;
      interval.Intersect(schema->interval);
    }
    const auto has = [&](uint8_t type) { return (types & type) != 0; };
    const auto has_room = [&](Counts Schema::* member) {
      return Narrowest(schemas, member).min <= Narrowest(schemas, member).max;
    };
    const bool has_numbers = constant != nullptr && constant->is_number()
                                 ? interval.Has(constant->get<ExactNumber>())
                                 : interval.low.value < interval.high.value || interval.Has(interval.low.value);
    return has(Schema::kNull | Schema::kFalse | Schema::kTrue) || (has(Schema::kNumber) && has_numbers) ||
           (has(Schema::kString) && has_room(&Schema::length)) ||
           (has(Schema::kArray) && has_room(&Schema::item_count) &&
            (Narrowest(schemas, &Schema::item_count).min == 0 || MayHold(OfItem(schemas, 0), 0, nullptr, depth + 1))) ||
           (has(Schema::kObject) && ObjectMayHold(schemas, written, depth));
  }

 private:
  [[nodiscard]] bool ObjectMayHold(const Schemas& schemas, const Written* written, int depth) const {
    for (const Schema* schema : schemas) {
      for (const std::string_view name : schema->required) {
        spend_(1);
        if (written != nullptr && written->names != nullptr && !written->names->contains(name)) return false;
        if (!MayHold(OfProperty(schemas, name), 0, nullptr, depth + 1)) return false;
      }
    }
    return true;
  }

  const std::function<void(size_t)>& spend_;
};

}  // namespace

bool MayOverlap(const Written& written, const Schema& other, const std::function<void(size_t)>& spend) {
  Schemas both = written.schemas;
  AddSchema(&other, both);
  return Search(spend).MayHold(std::move(both), written.schemas.size(), &written, 0);
}

}  // namespace rote
