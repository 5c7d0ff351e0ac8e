#ifndef ROTE_TOOLS_CLI_STREAMS_H_
#define ROTE_TOOLS_CLI_STREAMS_H_

#include <optional>
#include <string>
#include <string_view>

#include "kernels/error.h"

namespace rote {

// Of a prompt, a text, a schema's file or a line of chat.
inline constexpr size_t kMaxInputBytes = 64 << 20;

// If the parent closed a standard stream, keeps files that rote opens from taking its place.
void ReserveStandardStreams();

bool IsTerminal(int descriptor);

// Spells control characters as JSON does (\u001b), except those in `kept`, and bytes that are not UTF-8 as \xe9.
std::string EscapeControls(std::string_view text, std::string_view kept = "");

// With what errno says.
SystemError CannotWrite(std::string_view name);

// Throws SystemError that gives `name`, or Interrupted.
void WriteAll(int descriptor, std::string_view bytes, std::string_view name);

// Unbuffered. A terminal gets no control characters but newlines and tabs, whatever a model writes.
void WriteStdout(std::string_view text);

// Failures are ignored, as there is nowhere left to report them.
void WriteStderr(std::string_view text);

// The bytes of a file, or for "-" of stdin. Throws InputError.
std::string ReadInput(const std::string& path);

// The same as text: see DecodeTextFile.
std::string ReadTextInput(const std::string& path, std::optional<std::string_view> encoding = std::nullopt);

// Whether a pipe or a file on stdin has bytes that nobody read. It does not wait.
bool StdinHasUnreadData();

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_STREAMS_H_
