#ifndef ROTE_MODEL_JINJA_PARSER_H_
#define ROTE_MODEL_JINJA_PARSER_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "model/jinja/value.h"

namespace rote::jinja {

// The comments list each kind's children.
enum class Kind : uint8_t {
  // Expressions
  kLiteral,      // Holds `value`.
  kVariable,     // Holds `name`.
  kList,         // items...
  kTuple,        // items...
  kDict,         // key, value, ...
  kAttribute,    // object; holds the attribute as both `name` and `value`
  kItem,         // object, key
  kSlice,        // object, start, stop, step
  kCall,         // function, arguments...
  kFilter,       // subject, arguments...; holds `name`
  kPredicate,    // subject, arguments...; holds `name`
  kNamed,        // value; an argument or a parameter called `name`
  kSign,         // operand; `name` is + or -
  kNot,          // operand
  kAnd,          // left, right
  kOr,           // left, right
  kArithmetic,   // left, right; `name` is the operator
  kComparison,   // left, then a kNamed for each operator and its right side
  kConditional,  // condition, if true, if false
  kCapture,      // body; the text that it prints, in a scope of its own
  // Statements
  kBody,   // statements...
  kPrint,  // expression
  kIf,     // condition, body, ...
  kFor,    // target, sequence, condition, body, else
  kSet,    // target, value
  kMacro,  // a kNamed for each parameter and its default, body; holds `name`
  kBreak,
  kContinue,
};

struct Node {
  Kind kind;
  int line = 0;
  int height = 0;
  std::string name;
  Value value;
  std::vector<Node> children;
};

// Returns a kBody. Throws Failure.
Node Parse(std::string_view source);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_PARSER_H_
