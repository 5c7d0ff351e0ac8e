#include "tools/cli/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string>
#include <tuple>
#include <vector>

#include "tools/cli/commands.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

// A handler takes no context, so these cannot be members.
std::atomic<int> deferrals = 0;
std::atomic<int> deferred_signal = 0;

struct Mapping {
  std::span<const std::byte> bytes;
  std::string message;
};
std::vector<Mapping> mappings;
std::atomic_flag is_reporting;

void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  for (const auto& [bytes, message] : mappings) {
    if (info->si_addr < bytes.data() || info->si_addr >= bytes.data() + bytes.size()) continue;
    while (is_reporting.test_and_set()) pause();  // Several threads fault at once.
    std::ignore = write(STDERR_FILENO, message.data(), message.size());
    _exit(kExitFailed);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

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

void ExplainBusErrors(const std::list<MappedFile>& files) {
  for (const MappedFile& file : files) {
    mappings.push_back({file.bytes(), "rote: error: " + EscapeControls(ChangedFile(file.path()).what()) + "\n"});
  }
  struct sigaction action = {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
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
