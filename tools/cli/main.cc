#include <exception>
#include <new>

#include "kernels/error.h"
#include "tools/cli/command_line.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/signals.h"
#include "tools/cli/streams.h"

namespace {

int Fail(const char* message, int exit_code) {
  rote::Log(rote::LogLevel::kError, message);
  return exit_code;
}

}  // namespace

int main(int argc, char** argv) {
  rote::ReserveStandardStreams();
  rote::InstallSignalHandlers();
  rote::StartLogging();
  try {
    return rote::RunCommandLine({argv, static_cast<size_t>(argc)});
  } catch (const rote::Interrupted& interrupted) {
    return rote::ExitCodeForSignal(interrupted.signal);
  } catch (const rote::InputError& error) {
    return Fail(error.what(), rote::kExitBadInput);
  } catch (const std::bad_alloc&) {
    return Fail("this machine is out of memory; free some, or use a smaller model or input", rote::kExitFailed);
  } catch (const std::exception& error) {
    return Fail(error.what(), rote::kExitFailed);
  }
}
