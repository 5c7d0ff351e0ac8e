#include "engine/constraint/json_numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <string>
#include <vector>

#include "engine/constraint/automaton.h"

namespace rote {
namespace {

constexpr ExactNumber kLargest = std::numeric_limits<int64_t>::max();
constexpr uint32_t kMaxWholeDigits = 19;
constexpr uint32_t kMaxFractionDigits = 20;
// Decimals of this many digits stay distinct as doubles, so none is read as the exclusive bound beside it.
constexpr uint32_t kExactDigits = std::numeric_limits<double>::digits10;

// A bound from 0 to kLargest, as it is written.
struct Decimal {
  explicit Decimal(Bound bound) : exclusive(bound.exclusive) {
    if (bound.value == std::trunc(bound.value)) {
      digits = std::to_string(static_cast<int64_t>(bound.value));
    } else {
      std::array<char, 400> text = {};  // The smallest double has 324 places.
      const auto number = static_cast<double>(bound.value);
      digits.assign(text.data(), std::to_chars(text.begin(), text.end(), number, std::chars_format::fixed).ptr);
    }
    width = std::min(digits.find('.'), digits.size());
    std::erase(digits, '.');
  }

  [[nodiscard]] char At(size_t place) const { return place < digits.size() ? digits[place] : '0'; }

  std::string digits;  // Without the point. A fraction does not end in 0.
  uint32_t width = 0;  // The digits before the point.
  bool exclusive;
};

// Numbers without a sign that have `width` digits before the point and at most `places` in all.
struct FixedWidth {
  Expressions& pool;
  uint32_t width;
  uint32_t places;

  // The digits from `place` on. A bound is null unless all digits so far equal its own.
  [[nodiscard]] Expression From(uint32_t place, const Decimal* low, const Decimal* high) const {
    if (low == nullptr && high == nullptr) return Unbounded(place);
    const char first = low != nullptr ? low->At(place) : '0';
    const char last = high != nullptr ? high->At(place) : '9';
    Expression more = kNoText;
    for (char digit = first; digit <= last && place < places; ++digit) {
      const Expression rest = From(place + 1, digit == first ? low : nullptr, digit == last ? high : nullptr);
      more = pool.Either(more, pool.Sequence({pool.Range(digit, digit), rest}));
    }
    if (place < width) return more;
    if (place == width) more = pool.Sequence({pool.Text("."), more});
    const bool is_too_low = low != nullptr && (low->exclusive || place < low->digits.size());
    const bool is_too_high = high != nullptr && high->exclusive && place >= high->digits.size();
    return is_too_low || is_too_high ? more : pool.Optional(more);
  }

  [[nodiscard]] Expression Unbounded(uint32_t place) const {
    const Expression digit = pool.Range('0', '9');
    if (place > width) return pool.Repeat(digit, 0, places - place);
    const Expression fraction = pool.Sequence({pool.Text("."), pool.Repeat(digit, 1, places - width)});
    return pool.Sequence({pool.Repeat(digit, width - place, width - place), pool.Optional(fraction)});
  }
};

// The part of `interval` from `zero` up.
Expression Magnitudes(Expressions& pool, Interval interval, Bound zero, bool integer) {
  const bool has_open_end = interval.low.exclusive || interval.high.exclusive;
  interval.Intersect({zero, {kLargest}});
  if (interval.low.value > interval.high.value) return kNoText;
  const Decimal low(interval.low);
  const Decimal high(interval.high);
  std::vector<Expression> options;
  for (uint32_t width = low.width; width <= high.width; ++width) {
    FixedWidth numbers{pool, width, width};
    if (!integer && width < kExactDigits) numbers.places = has_open_end ? kExactDigits : width + kMaxFractionDigits;
    const Decimal* ceiling = width == high.width ? &high : nullptr;
    if (width == low.width) {
      options.push_back(numbers.From(0, &low, ceiling));
    } else if (ceiling != nullptr) {
      const Decimal power_of_ten({std::stold("1" + std::string(width - 1, '0'))});
      options.push_back(numbers.From(0, &power_of_ten, ceiling));
    } else {
      options.push_back(pool.Sequence({pool.Range('1', '9'), numbers.Unbounded(1)}));
    }
  }
  return pool.AnyOf(options);
}

// An exponent of two digits keeps it finite as a double.
Expression AnyNumber(Expressions& pool) {
  const Expression digit = pool.Range('0', '9');
  const Expression whole =
      pool.Either(pool.Text("0"), pool.Sequence({pool.Range('1', '9'), pool.Repeat(digit, 0, kMaxWholeDigits - 1)}));
  const Expression fraction = pool.Sequence({pool.Text("."), pool.Repeat(digit, 1, kMaxFractionDigits)});
  const Expression exponent =
      pool.Sequence({pool.OneOf("eE"), pool.Optional(pool.OneOf("+-")), pool.Repeat(digit, 1, 2)});
  return pool.Sequence({pool.Optional(pool.Text("-")), whole, pool.Optional(fraction), pool.Optional(exponent)});
}

// The multiples from `low`, at least 1, to `high`. A state is the count of digits, how they compare with as many of
// each bound's, and the remainder.
Expression PositiveMultiples(Expressions& pool, ExactNumber low, ExactNumber high, int64_t step) {
  constexpr uint32_t kMaxDigits = 18;
  constexpr ExactNumber kEnd = 1e18;
  if (low > high || low >= kEnd) return kNoText;
  const std::string lowest = std::to_string(static_cast<int64_t>(low));
  const std::string highest = high < kEnd ? std::to_string(static_cast<int64_t>(high)) : "";
  const int counted = static_cast<int>(std::max(lowest.size(), highest.size())) + 1;
  const auto describe = [&](const Automaton::Key& state, const Automaton::AddEdge& add) {
    const int count = state[0];
    for (int digit = count == 0 ? 1 : 0; digit < 10 && (highest.empty() || count < std::ssize(highest)); ++digit) {
      const auto compare = [&](const std::string& bound, int so_far) {
        if (count >= std::ssize(bound)) return 1;
        return so_far != 0 ? so_far : std::clamp('0' + digit - bound[count], -1, 1);
      };
      add({U'0' + digit, U'0' + digit},
          {std::min(count + 1, counted), compare(lowest, state[1]), compare(highest, state[2]),
           static_cast<int>((state[3] * int64_t{10} + digit) % step)});
    }
    return state[3] == 0 && count >= std::ssize(lowest) && state[1] >= 0 &&
           (highest.empty() || count < std::ssize(highest) || state[2] <= 0);
  };
  return Automaton({0, 0, 0, 0}, describe, "so large a multipleOf").Texts(pool, {.max = kMaxDigits}, Utf8Of);
}

}  // namespace

Expression MultiplesIn(Expressions& pool, const Interval& interval, int64_t step) {
  const ExactNumber low = interval.low.exclusive ? std::floor(interval.low.value) + 1 : std::ceil(interval.low.value);
  const ExactNumber high =
      interval.high.exclusive ? std::ceil(interval.high.value) - 1 : std::floor(interval.high.value);
  return pool.AnyOf(
      {pool.Sequence({pool.Text("-"), PositiveMultiples(pool, std::max<ExactNumber>(-high, 1), -low, step)}),
       interval.Has(0) ? pool.Text("0") : kNoText, PositiveMultiples(pool, std::max<ExactNumber>(low, 1), high, step)});
}

void Interval::Intersect(const Interval& other) {
  if (other.low.value > low.value || (other.low.value == low.value && other.low.exclusive)) low = other.low;
  if (other.high.value < high.value || (other.high.value == high.value && other.high.exclusive)) high = other.high;
}

bool Interval::Has(ExactNumber value) const {
  return (low.exclusive ? value > low.value : value >= low.value) &&
         (high.exclusive ? value < high.value : value <= high.value);
}

Expression NumberIn(Expressions& pool, const Interval& interval, bool integer) {
  if (!integer && interval == Interval()) return AnyNumber(pool);
  const Interval mirrored = {{-interval.high.value, interval.high.exclusive},
                             {-interval.low.value, interval.low.exclusive}};
  const Expression negative = pool.Sequence({pool.Text("-"), Magnitudes(pool, mirrored, {0, true}, integer)});
  return pool.Either(negative, Magnitudes(pool, interval, {0, false}, integer));
}

}  // namespace rote
