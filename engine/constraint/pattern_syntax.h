#ifndef ROTE_ENGINE_CONSTRAINT_PATTERN_SYNTAX_H_
#define ROTE_ENGINE_CONSTRAINT_PATTERN_SYNTAX_H_

#include <string_view>
#include <vector>

#include "engine/constraint/automaton.h"

namespace rote {

// A regular expression, parsed.
struct PatternTree {
  enum class Kind : uint8_t { kSequence, kAnyOf, kRepeat, kCharacter, kStart, kEnd };

  Kind kind = Kind::kSequence;
  std::vector<PatternTree> parts = {};
  Counts counts = {};
  std::vector<CodeRange> codes = {};
};

// Takes the syntax that JavaScript, Python and PCRE2 share. Where their classes differ, it has the characters that all
// of them match. Throws InputError that names what it cannot take.
PatternTree ParsePattern(std::string_view source);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_PATTERN_SYNTAX_H_
