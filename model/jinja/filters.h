#ifndef ROTE_MODEL_JINJA_FILTERS_H_
#define ROTE_MODEL_JINJA_FILTERS_H_

#include <string_view>
#include <vector>

#include "model/jinja/value.h"

namespace rote::jinja {

// `value | name(arguments)`.
Value ApplyFilter(std::string_view name, const Value& value, Call call);

std::vector<std::string_view> FilterNames();

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_FILTERS_H_
