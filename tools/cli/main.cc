#include <exception>
#include <new>

#include "kernels/error.h"
#include "tools/cli/commands.h"
#include "tools/cli/log.h"
#include "tools/cli/signals.h"
#include "tools/cli/streams.h"

namespace {

constexpr const char* kSummary = "Runs open language models on a GPU or the CPU, and gives the same tokens every time.";

constexpr const char* kOverview = R"(
Examples:
  rote run "Why is the sky blue?"
  rote chat -m path/to/model
  rote batch prompts.jsonl -o results.jsonl
  rote run --help

Exit codes: 0 done; 1 done, but a part failed; 2 bad flags or input; 3 the model, device, network or a write failed;
130, 143 and 141 interrupted, terminated, or the pipe closed.)";

void AddCommands(rote::Command program) {
  for (const auto add :
       {rote::AddRun, rote::AddChat, rote::AddBatch, rote::AddCheck, rote::AddServe, rote::AddScore, rote::AddTokenize,
        rote::AddBench, rote::AddInfo, rote::AddPull, rote::AddList, rote::AddRemove}) {
    add(program);
  }
}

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
    return rote::RunCommandLine({argv, static_cast<size_t>(argc)}, kSummary, kOverview, AddCommands);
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
