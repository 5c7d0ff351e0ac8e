#ifndef ROTE_TOOLS_CLI_SIGNALS_H_
#define ROTE_TOOLS_CLI_SIGNALS_H_

#include <exception>
#include <list>

#include "model/support/file.h"

namespace rote {

// Unwinds to main, which exits with 128 + signal and prints nothing. A closed pipe counts as SIGPIPE.
struct Interrupted : std::exception {
  explicit Interrupted(int signal) : signal(signal) {}
  int signal;
};

constexpr int ExitCodeForSignal(int signal) { return 128 + signal; }

// Makes SIGINT and SIGTERM end the process at once, and makes a closed pipe or a file size limit fail the write.
void InstallSignalHandlers();

// Reading a mapped file that was cut short raises SIGBUS. For these files, that then ends the process with a message
// and exit code 3. Call it before other threads start.
void ExplainBusErrors(const std::list<MappedFile>& files);

// While one lives, SIGINT and SIGTERM only interrupt system calls and wait to be asked for. One that nobody asked for
// takes effect when it dies.
class DeferredSignals {
 public:
  DeferredSignals();
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;
  ~DeferredSignals();
};

// Throws Interrupted for a deferred signal, once.
void ThrowIfInterrupted();

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_SIGNALS_H_
