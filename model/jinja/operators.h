#ifndef ROTE_MODEL_JINJA_OPERATORS_H_
#define ROTE_MODEL_JINJA_OPERATORS_H_

#include <string_view>

#include "model/jinja/value.h"

// Python's operators, named as a template spells them.
namespace rote::jinja {

// + - * / // % ** ~
Value Calculate(std::string_view op, const Value& a, const Value& b);

// == != < <= > >= in, and "not in".
bool Compare(std::string_view op, const Value& a, const Value& b);

// object[start:stop:step], where none stands for a part left out.
Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_OPERATORS_H_
