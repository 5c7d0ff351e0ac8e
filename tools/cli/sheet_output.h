#ifndef ROTE_TOOLS_CLI_SHEET_OUTPUT_H_
#define ROTE_TOOLS_CLI_SHEET_OUTPUT_H_

#include <filesystem>
#include <optional>

#include "engine/batch/task.h"
#include "tools/cli/request_file.h"

namespace rote {

// The sheet that `batch` makes of its records, which lie beside it. So does its digest, so that an edit shows.
class SheetOutput {
 public:
  // Nothing unless the name is a sheet's.
  static std::optional<SheetOutput> Named(const std::filesystem::path& path);

  [[nodiscard]] std::filesystem::path records() const { return path_.string() + ".jsonl"; }
  // Throws InputError if a file is there that would be lost.
  void RefuseToReplace(const std::filesystem::path& input, bool overwrite) const;
  void Write(RequestFile input, const JobSettings& settings) const;

 private:
  SheetOutput(std::filesystem::path path, char separator) : path_(std::move(path)), separator_(separator) {}

  std::filesystem::path path_;
  char separator_;
};

}  // namespace rote

#endif  // ROTE_TOOLS_CLI_SHEET_OUTPUT_H_
