#ifndef ROTE_ENGINE_CONSTRAINT_JSON_STRINGS_H_
#define ROTE_ENGINE_CONSTRAINT_JSON_STRINGS_H_

#include <span>
#include <string_view>

#include "engine/constraint/automaton.h"

// Expressions for JSON strings (RFC 8259), quotes included. Lengths count code points.
namespace rote {

// One code point of a string: valid UTF-8, or an escape that is no lone surrogate.
Expression StringCharacter(Expressions& pool);

// The quote is all that follows its Repeat of `character`, which TokenIndex relies on.
Expression AnyString(Expressions& pool, Expression character, Counts length);
Expression StringOtherThan(Expressions& pool, Expression strings, std::span<const std::string_view> texts);
// Printable ASCII is written plainly, so that a model cannot stray into escapes.
Expression ExactString(Expressions& pool, std::string_view text);
// Each character has one spelling, and control characters without a short escape have none.
Expression StringOf(Expressions& pool, const Automaton& texts, Counts length);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_JSON_STRINGS_H_
