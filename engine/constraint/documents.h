#ifndef ROTE_ENGINE_CONSTRAINT_DOCUMENTS_H_
#define ROTE_ENGINE_CONSTRAINT_DOCUMENTS_H_

#include <string>
#include <vector>

#include "engine/constraint/expressions.h"
#include "engine/constraint/schema.h"

namespace rote {

// The JSON texts that rote may write for a schema. Recursion is unrolled to kMaxValueDepth, which makes them a regular
// language. Throws InputError if there are none, or if finding them takes too much work.
//
// Each string of an `enum` or `const` is marked after its opening quote, with its place in `values`. Those are as JSON
// spells them between the quotes.
Expression DocumentsOf(const Schema& schema, Expressions& pool, std::vector<std::string>& values);

}  // namespace rote

#endif  // ROTE_ENGINE_CONSTRAINT_DOCUMENTS_H_
