#include "tools/cli/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <string>

#include "model/support/ascii.h"
#include "tools/cli/log.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

constexpr std::string_view kClearLine = "\r\x1b[K";

bool StderrTakesControlCodes() { return IsTerminal(STDERR_FILENO) && EnvironmentVariable("TERM") != "dumb"; }

size_t TerminalColumns() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress() : draws_bar_(StderrTakesControlCodes() && IsLogged(LogLevel::kInfo)) {}

Progress::~Progress() { Clear(); }

void Progress::Clear() const {
  if (draws_bar_ && last_shown_) WriteStderr(kClearLine);
}

void Progress::Update(std::optional<double> fraction, std::string_view status) {
  const auto now = std::chrono::steady_clock::now();
  if (last_shown_ && now - *last_shown_ < std::chrono::milliseconds(draws_bar_ ? 100 : 5000)) return;
  last_shown_ = now;

  std::string line(status);
  if (fraction) {
    const auto percent = static_cast<int>(100 * *fraction);
    line = draws_bar_ ? fmt::format("[{:<20}] {:>3}% {}", std::string(percent / 5, '='), percent, status)
                      : fmt::format("{} ({}%)", status, percent);
  }
  if (!draws_bar_) return Log(LogLevel::kInfo, line);
  // A line that wrapped could not be drawn over.
  WriteStderr(fmt::format("{}{}", kClearLine, EscapeControls(line).substr(0, TerminalColumns() - 1)));
}

}  // namespace rote
