#ifndef ROTE_TOOLS_CLI_ANSWER_H_
#define ROTE_TOOLS_CLI_ANSWER_H_

#include "engine/engine.h"
#include "tools/cli/stats.h"

// What `run` and `chat` share.
namespace rote {

struct Answer {
  Result result;
  AnswerStats stats;
};

// Runs one request on an idle engine, and leaves the engine idle even if it throws. `on_text` may be null; if it is
// not, any thinking streams to stderr.
Answer GenerateAnswer(Engine& engine, const Request& request, const Generation::TextListener& on_text);

void WarnIfCutShort(const Request& request, const Result& result, int context);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_ANSWER_H_
