#ifndef ROTE_TOOLS_CLI_OUTPUT_FILE_H_
#define ROTE_TOOLS_CLI_OUTPUT_FILE_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "model/formats/file.h"
#include "tools/cli/signals.h"

namespace rote {

// A file that appears whole on Commit, or not at all. A pipe or a device is written directly. Throws SystemError.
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
  DeferredSignals deferred_signals_;  // So that the draft is removed.
  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path draft_;  // Empty if the target is written directly.
  FileDescriptor file_;
};

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_OUTPUT_FILE_H_
