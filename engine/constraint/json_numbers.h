#ifndef ROTE_ENGINE_CONSTRAINT_JSON_NUMBERS_H_
#define ROTE_ENGINE_CONSTRAINT_JSON_NUMBERS_H_

#include <cmath>
#include <compare>

#include "engine/constraint/expressions.h"

namespace rote {

// Holds every double and every 64-bit integer exactly, which no type of 64 bits does.
using ExactNumber = long double;  // NOLINT(google-runtime-float)

struct Bound {
  ExactNumber value = 0;
  bool exclusive = false;

  auto operator<=>(const Bound&) const = default;
};

struct Interval {
  Bound low = {-HUGE_VALL};
  Bound high = {HUGE_VALL};

  auto operator<=>(const Interval&) const = default;

  void Intersect(const Interval& other);
  [[nodiscard]] bool Has(ExactNumber value) const;
};

// Integers fit in 64 bits with a sign. Other numbers have a bounded count of digits, and an exponent only if the
// interval is the whole line.
Expression NumberIn(Expressions& pool, const Interval& interval, bool integer);
// The integers among those that `step` divides, of up to 18 digits. Throws InputError if that is too much work.
Expression MultiplesIn(Expressions& pool, const Interval& interval, int64_t step);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_JSON_NUMBERS_H_
