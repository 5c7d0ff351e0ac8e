#ifndef ROTE_ENGINE_CHECK_EXPECTATIONS_H_
#define ROTE_ENGINE_CHECK_EXPECTATIONS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/request/request.h"
#include "model/support/json.h"

namespace rote {

// Says in one line what is wrong with a result, or nothing if it is as expected.
using Expectation = std::function<std::optional<std::string>(const Result& result)>;

// From a row's `expect` object. Throws InputError for one that is unknown or malformed, or that could never fail.
std::vector<Expectation> ParseExpectations(const Json& expect);

// Names the first token that differs, if any does.
std::optional<std::string> CompareTokens(std::span<const int32_t> expected, std::span<const int32_t> got);

}  // namespace rote

#endif  // ROTE_ENGINE_CHECK_EXPECTATIONS_H_
