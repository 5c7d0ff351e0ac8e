#ifndef ROTE_ENGINE_CONSTRAINT_STRING_FORMATS_H_
#define ROTE_ENGINE_CONSTRAINT_STRING_FORMATS_H_

#include <string_view>

namespace rote {

// The pattern that a whole string of this JSON Schema format matches. Empty if rote has none.
std::string_view PatternOfFormat(std::string_view format);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_STRING_FORMATS_H_
