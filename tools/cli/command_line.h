#ifndef ROTE_TOOLS_CLI_COMMAND_LINE_H_
#define ROTE_TOOLS_CLI_COMMAND_LINE_H_

#include <span>

namespace rote {

// Parses the arguments and runs their command. Returns the exit code or throws.
int RunCommandLine(std::span<const char* const> arguments);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_COMMAND_LINE_H_
