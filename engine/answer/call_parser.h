#ifndef ROTE_ENGINE_ANSWER_CALL_PARSER_H_
#define ROTE_ENGINE_ANSWER_CALL_PARSER_H_

#include <string_view>
#include <vector>

#include "engine/request/request.h"

namespace rote {

// Takes what lies between one pair of marks, or the one call that is wanted, off the start of `text`. Throws InputError
// that says what is wrong with it.
std::vector<ToolCall> TakeCalls(std::string_view& text, const ToolUse& use);

}  // namespace rote

#endif  // ROTE_ENGINE_ANSWER_CALL_PARSER_H_
