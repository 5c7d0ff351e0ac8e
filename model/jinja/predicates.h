#ifndef ROTE_MODEL_JINJA_PREDICATES_H_
#define ROTE_MODEL_JINJA_PREDICATES_H_

#include <string_view>

#include "model/jinja/value.h"

namespace rote::jinja {

// `value is name(arguments)`, which Jinja calls a test.
bool ApplyPredicate(std::string_view name, const Value& value, Call call);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_PREDICATES_H_
