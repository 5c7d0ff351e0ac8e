#ifndef ROTE_TOOLS_CLI_OUTPUT_FILE_H_
#define ROTE_TOOLS_CLI_OUTPUT_FILE_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "model/support/file.h"
#include "tools/cli/signals.h"

namespace rote {

// Whether it is a pipe, a device or an open descriptor such as /dev/stdout, which can be written to but not replaced.
bool IsStream(const std::filesystem::path& path);

// A file that appears whole on Commit, with the mode that it had, or not at all. Links are followed, and a stream is
// written directly. Throws SystemError.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Throws Interrupted for a signal that came since the last call.
  void Write(std::string_view bytes);
  void Commit();

 private:
  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path draft_;                      // Empty if the target is written directly.
  std::optional<DeferredSignals> deferred_signals_;  // So that the draft is removed.
  std::optional<FileDescriptor> file_;
};

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_OUTPUT_FILE_H_
