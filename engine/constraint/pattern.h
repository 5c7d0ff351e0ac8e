#ifndef ROTE_ENGINE_CONSTRAINT_PATTERN_H_
#define ROTE_ENGINE_CONSTRAINT_PATTERN_H_

#include <string_view>

#include "engine/constraint/automaton.h"

namespace rote {

enum class Matching : uint8_t { kWhole, kAnywhere };

// The texts that a regular expression matches. Throws InputError.
Automaton CompilePattern(std::string_view source, Matching matching);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_PATTERN_H_
