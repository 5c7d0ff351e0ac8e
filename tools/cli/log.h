#ifndef ROTE_TOOLS_CLI_LOG_H_
#define ROTE_TOOLS_CLI_LOG_H_

#include <cstdint>
#include <string_view>

// A plain face on spdlog, whose headers are slow to compile.
namespace rote {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// Sends spdlog's default logger to stderr, one line for each message, from kInfo up.
void StartLogging();
void SetLogLevel(LogLevel lowest);
bool IsLogged(LogLevel level);

void Log(LogLevel level, std::string_view message);

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_LOG_H_
