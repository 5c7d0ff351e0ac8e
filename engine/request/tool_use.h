#ifndef ROTE_ENGINE_REQUEST_TOOL_USE_H_
#define ROTE_ENGINE_REQUEST_TOOL_USE_H_

#include <memory>
#include <string>

#include "model/chat/call_syntax.h"

namespace rote {

// How an answer's calls of tools are to be read.
struct ToolUse {
  const CallSyntax* syntax = nullptr;
  std::shared_ptr<const Json> tools;  // In OpenAI's shape.
  std::string start;                  // Of a call that the prompt has begun.
  bool takes_one_call = false;
};

}  // namespace rote

#endif  // ROTE_ENGINE_REQUEST_TOOL_USE_H_
