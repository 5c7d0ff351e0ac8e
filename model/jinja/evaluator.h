#ifndef ROTE_MODEL_JINJA_EVALUATOR_H_
#define ROTE_MODEL_JINJA_EVALUATOR_H_

#include <chrono>

#include "model/jinja/parser.h"
#include "model/jinja/value.h"

namespace rote::jinja {

// Beside `variables`, the template sees range, dict, namespace, raise_exception and strftime_now, for which it is
// midnight on `date`. Throws Failure.
Text Evaluate(const Node& root, Variables variables, std::chrono::year_month_day date);

}  // namespace rote::jinja

#endif  // ROTE_MODEL_JINJA_EVALUATOR_H_
