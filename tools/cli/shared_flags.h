#ifndef ROTE_TOOLS_CLI_SHARED_FLAGS_H_
#define ROTE_TOOLS_CLI_SHARED_FLAGS_H_

#include <string>
#include <vector>

#include "tools/cli/command.h"
#include "tools/cli/flags.h"

namespace rote {

// A whole number from 1 to `max`.
Flag AddCount(Command command, const char* name, int max, std::string_view help, auto& count) {
  return command.AddValue(name, "N", help,
                          [name, max, &count](const std::string& text) { count = ParseInteger(text, 1, max, name); });
}

// The text of a file that stands for a flag's value, less the line break at its end.
std::string ReadFlagFile(const std::string& path);

void AddModelFlag(Command command, ModelChoice& model);
void AddEncodingFlag(Command command, std::string& encoding);
// With the model's flag.
void AddEngineFlags(Command command, EngineFlags& flags);
// Those of one group of settings, or of both.
void AddRequestFlags(Command command, const char* group, SettingFlag::Group flags, std::vector<GivenFlag>& given);
void AddRequestFlags(Command command, std::vector<GivenFlag>& given);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_SHARED_FLAGS_H_
