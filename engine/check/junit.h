#ifndef ROTE_ENGINE_CHECK_JUNIT_H_
#define ROTE_ENGINE_CHECK_JUNIT_H_

#include <span>
#include <string>
#include <string_view>

#include "engine/check/verdict.h"

namespace rote {

// Well-formed whatever bytes the strings hold.
std::string JunitXml(std::string_view suite_name, std::span<const Verdict> verdicts);

}  // namespace rote

#endif  // ROTE_ENGINE_CHECK_JUNIT_H_
