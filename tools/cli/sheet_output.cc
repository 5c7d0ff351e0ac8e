#include "tools/cli/sheet_output.h"

#include <fmt/format.h>

#include <fstream>

#include "engine/batch/journal.h"
#include "engine/batch/result_sheet.h"
#include "model/support/ascii.h"
#include "model/support/digest.h"
#include "model/support/file.h"
#include "tools/cli/output_file.h"

namespace rote {

namespace fs = std::filesystem;

namespace {

// In place of a digest, so that a job that is killed between the two files can be resumed.
constexpr std::string_view kBeingReplaced = "replacing";

fs::path DigestPath(const fs::path& sheet) { return sheet.string() + ".digest"; }

std::string DigestOf(const fs::path& sheet) {
  return fmt::format("{:016x}", fmt::join(QuickDigest(MappedFile(sheet).bytes()), ""));
}

}  // namespace

std::optional<SheetOutput> SheetOutput::Named(const fs::path& path) {
  const std::string extension = AsciiLowerCase(path.extension().string());
  if (extension != ".csv" && extension != ".tsv" && extension != ".tab") return std::nullopt;
  return SheetOutput(path, extension == ".csv" ? ',' : '\t');
}

void SheetOutput::RefuseToReplace(const fs::path& input, bool overwrite) const {
  if (std::error_code ignored; fs::equivalent(path_, input, ignored)) throw OutputIsInput(path_.string());
  if (overwrite) return;
  if (!FileExists(DigestPath(path_)) && (FileExists(path_) || FileExists(path_.string() + ".partial"))) {
    throw InputError(
        fmt::format("{0} is not a sheet that rote wrote; add --overwrite to replace it or, if it holds an earlier "
                    "release's records, rename it to {1} and any {0}.partial to {1}.partial",
                    path_.string(), records().string()));
  }
  std::string written;
  std::ifstream(DigestPath(path_)) >> written;
  if (FileExists(path_) && written != kBeingReplaced && written != DigestOf(path_)) {
    throw InputError(fmt::format(
        "{} has been saved since rote wrote it; rename it to keep the changes, or add --overwrite", path_.string()));
  }
}

void SheetOutput::Write(RequestFile input, const JobSettings& settings) const {
  const auto note = [&](std::string_view digest) {
    OutputFile file(DigestPath(path_));
    file.Write(digest);
    file.Commit();
  };
  input.rows.keeps_columns = true;
  RowReader rows(input.path, input.rows);
  OutputFile file(path_);
  WriteResultSheet(rows, records(), settings, separator_, [&](std::string_view text) { file.Write(text); });
  note(kBeingReplaced);
  file.Commit();
  note(DigestOf(path_));
}

}  // namespace rote
