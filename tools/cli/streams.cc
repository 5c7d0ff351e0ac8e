#include "tools/cli/streams.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "engine/rows/encoding.h"
#include "engine/rows/text_stream.h"
#include "kernels/error.h"
#include "model/support/file.h"
#include "model/support/unicode.h"
#include "tools/cli/signals.h"

namespace rote {
namespace {

// After a failed read or write. A parent may hand over a descriptor that does not block.
bool WaitToRetry(int descriptor, int16_t event) {
  if (errno != EAGAIN && errno != EINTR) return false;
  ThrowIfInterrupted();
  pollfd request = {.fd = descriptor, .events = event};
  if (poll(&request, 1, -1) < 0) ThrowIfInterrupted();
  return true;
}

std::string ReadAll(int descriptor, std::string_view name) {
  std::string bytes;
  std::array<char, 1 << 16> block;
  while (const ssize_t count = read(descriptor, block.data(), block.size())) {
    if (count > 0) {
      if (bytes.size() + count > kMaxInputBytes) {
        throw InputError(fmt::format("{} is over the limit of {}", name, FormatBytes(kMaxInputBytes)));
      }
      bytes.append(block.data(), count);
    } else if (!WaitToRetry(descriptor, POLLIN)) {
      throw CannotRead(name);
    }
  }
  return bytes;
}

}  // namespace

void ReserveStandardStreams() {
  // open takes the lowest free number. Read-only, so that writing a result there still fails.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

bool IsTerminal(int descriptor) { return isatty(descriptor) != 0; }

std::string EscapeControls(std::string_view text, std::string_view kept) {
  std::string escaped;
  size_t valid_end = ValidUtf8Size(text);
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == valid_end) {
      escaped += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[i]));
      valid_end += 1 + ValidUtf8Size(text.substr(i + 1));
      continue;
    }
    // U+0080 to U+009F are controls too.
    const bool is_c1 = text[i] == '\xC2' && i + 1 < text.size() && (text[i + 1] & 0xE0) == 0x80;
    const auto code = static_cast<uint8_t>(text[is_c1 ? ++i : i]);
    if (is_c1 || ((code < 0x20 || code == 0x7F) && kept.find(text[i]) == std::string_view::npos)) {
      escaped += fmt::format("\\u{:04x}", code);
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

SystemError CannotWrite(std::string_view name) {
  return SystemError(fmt::format("cannot write to {}: {}", name, LastSystemError()));
}

void WriteAll(int descriptor, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EPIPE) {
      throw Interrupted(SIGPIPE);
    } else if (!WaitToRetry(descriptor, POLLOUT)) {
      throw CannotWrite(name);
    }
  }
}

void WriteStdout(std::string_view text) {
  if (!IsTerminal(STDOUT_FILENO)) return WriteAll(STDOUT_FILENO, text, "stdout");
  std::string shown(text);
  std::erase(shown, '\r');  // Usually half of a line break, which should not show.
  WriteAll(STDOUT_FILENO, EscapeControls(shown, "\n\t"), "stdout");
}

void WriteStderr(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

std::string ReadInput(const std::string& path) {
  if (path == "-") return ReadAll(STDIN_FILENO, "stdin");
  const FileDescriptor file(path, O_RDONLY);
  if (file.get() < 0) throw CannotRead(path);
  return ReadAll(file.get(), path);
}

std::string ReadTextInput(const std::string& path, std::optional<std::string_view> encoding) {
  return DecodeTextFile(ReadInput(path), InputName(path), encoding);
}

bool StdinHasUnreadData() {
  int bytes = 0;
  return !IsTerminal(STDIN_FILENO) && ioctl(STDIN_FILENO, FIONREAD, &bytes) == 0 && bytes > 0;
}

}  // namespace rote
