#ifndef ROTE_TOOLS_CLI_COMMANDS_H_
#define ROTE_TOOLS_CLI_COMMANDS_H_

#include "tools/cli/command.h"

namespace rote {

inline constexpr int kExitDone = 0;
inline constexpr int kExitSomeFailed = 1;
inline constexpr int kExitBadInput = 2;
inline constexpr int kExitFailed = 3;

// Each command is in the file of its name, with its flags; list and rm share cache.cc.
void AddRun(Command program);
void AddChat(Command program);
void AddBatch(Command program);
void AddCheck(Command program);
void AddServe(Command program);
void AddScore(Command program);
void AddTokenize(Command program);
void AddBench(Command program);
void AddInfo(Command program);
void AddPull(Command program);
void AddList(Command program);
void AddRemove(Command program);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_COMMANDS_H_
