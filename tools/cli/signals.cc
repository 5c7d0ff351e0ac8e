#include "tools/cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <tuple>

namespace rote {
namespace {

// A handler takes no context, so these cannot be members.
std::atomic<int> deferrals = 0;
std::atomic<int> deferred_signal = 0;

void OnSignal(int signal) {
  if (deferrals > 0) {
    deferred_signal = signal;
    return;
  }
  // The shell's prompt should not follow half an answer or a progress bar.
  if (isatty(STDERR_FILENO) != 0) std::ignore = write(STDERR_FILENO, "\n", 1);
  _exit(ExitCodeForSignal(signal));
}

}  // namespace

void InstallSignalHandlers() {
  struct sigaction action = {};
  action.sa_handler = OnSignal;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  action.sa_handler = SIG_IGN;
  sigaction(SIGPIPE, &action, nullptr);
  sigaction(SIGXFSZ, &action, nullptr);
}

DeferredSignals::DeferredSignals() { ++deferrals; }

DeferredSignals::~DeferredSignals() {
  --deferrals;
  if (const int signal = deferred_signal.exchange(0); signal != 0) OnSignal(signal);
}

void ThrowIfInterrupted() {
  if (const int signal = deferred_signal.exchange(0); signal != 0) throw Interrupted(signal);
}

}  // namespace rote
