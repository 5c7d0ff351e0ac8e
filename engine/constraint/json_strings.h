#ifndef ROTE_ENGINE_CONSTRAINT_JSON_STRINGS_H_
#define ROTE_ENGINE_CONSTRAINT_JSON_STRINGS_H_

#include <cstdint>
#include <span>
#include <string_view>

#include "engine/constraint/expressions.h"

// Expressions for JSON strings (RFC 8259), quotes included. Lengths count code points.
namespace rote {

enum class StringFormat : uint8_t { kDate, kDateTime, kUuid };

struct Counts {
  uint32_t min = 0;
  uint32_t max = kUnbounded;

  [[nodiscard]] bool Has(size_t count) const { return count >= min && count <= max; }
};

// One code point of a string: valid UTF-8, or an escape that is no lone surrogate.
Expression StringCharacter(Expressions& pool);

// The quote is all that follows its Repeat of `character`, which TokenIndex relies on.
Expression AnyString(Expressions& pool, Expression character, Counts length);
Expression StringOtherThan(Expressions& pool, Expression character, std::span<const std::string_view> texts);
// Printable ASCII is written plainly, so that a model cannot stray into escapes.
Expression ExactString(Expressions& pool, std::string_view text);
Expression FormattedString(Expressions& pool, StringFormat format, Counts length);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_JSON_STRINGS_H_
