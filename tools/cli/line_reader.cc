#include "tools/cli/line_reader.h"

#include <fmt/core.h>
#include <histedit.h>
#include <langinfo.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <new>
#include <string_view>

#include "kernels/error.h"
#include "tools/cli/signals.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

// libedit has just installed its signal handlers. Those for Ctrl-Z and resizing are wanted, but the others would pass
// SIGTERM on to the whole process group.
const char* Prompt(EditLine* /*editor*/) {
  InstallSignalHandlers();
  return "> ";
}

// libedit drops the bytes that its locale cannot decode, and containers often set no locale.
void UseUtf8Locale() {
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");
}

}  // namespace

LineReader::LineReader() : history_(nullptr, history_end), editor_(nullptr, el_end) {
  if (!IsTerminal(STDIN_FILENO)) return;
  UseUtf8Locale();
  history_.reset(history_init());
  editor_.reset(el_init("rote", stdin, stderr, stderr));
  if (history_ == nullptr || editor_ == nullptr) throw std::bad_alloc();

  constexpr int kHistoryLines = 1000;
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, kHistoryLines);
  history(history_.get(), &event, H_SETUNIQUE, 1);
  el_set(editor_.get(), EL_HIST, history, history_.get());
  el_set(editor_.get(), EL_PROMPT, Prompt);
  el_set(editor_.get(), EL_EDITOR, "emacs");
  el_set(editor_.get(), EL_SIGNAL, 1);
  el_set(editor_.get(), EL_BIND, "^I", "ed-insert", nullptr);
  el_source(editor_.get(), nullptr);
}

std::optional<std::string> LineReader::Read() {
  if (interactive()) return EditPaste();
  std::string line;
  for (int byte = 0; byte != '\n' && (byte = getchar_unlocked()) != EOF;) {
    if (line.size() == kMaxInputBytes) {
      throw InputError(fmt::format("a line of stdin is over the limit of {}", FormatBytes(kMaxInputBytes)));
    }
    line += static_cast<char>(byte);
  }
  if (line.empty()) return std::nullopt;
  return line.ends_with('\n') ? line : line + '\n';
}

// Nobody types this soon after Enter. The terminal passes on an unfinished line only in the editor's mode.
bool LineReader::HasMoreKeys() {
  constexpr int kMilliseconds = 15;
  el_set(editor_.get(), EL_PREP_TERM, 1);
  pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  const bool has_more = poll(&input, 1, kMilliseconds) > 0;
  if (!has_more) el_set(editor_.get(), EL_PREP_TERM, 0);
  return has_more;
}

std::optional<std::string> LineReader::EditPaste() {
  std::optional<std::string> text = Edit();
  while (text && !text->empty() && HasMoreKeys()) {
    const std::optional<std::string> line = Edit();
    if (!line) break;
    *text = line->empty() ? "" : *text + *line;
  }
  return text;
}

std::optional<std::string> LineReader::Edit() {
  // A signal makes el_gets restore the terminal and return.
  const DeferredSignals deferred_signals;
  int length = 0;
  const char* line = el_gets(editor_.get(), &length);
  const bool was_interrupted = length < 0 && errno == EINTR;
  if (line == nullptr) WriteStderr("\n");
  try {
    ThrowIfInterrupted();
  } catch (const Interrupted& interrupted) {
    if (interrupted.signal != SIGINT) throw;
  }
  if (was_interrupted) return "";
  if (line == nullptr) return std::nullopt;
  HistEvent event;
  if (length > 1) history(history_.get(), &event, H_ENTER, line);
  return line;
}

}  // namespace rote
