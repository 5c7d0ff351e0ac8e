#include "tools/cli/output_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "kernels/error.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

std::filesystem::path DraftPath(const std::filesystem::path& target) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(target, ignored);
  if (exists(status) && !is_regular_file(status)) return {};
  return fmt::format("{}.{}.tmp", target.string(), getpid());
}

SystemError CannotWrite(std::string_view name) {
  return SystemError(fmt::format("cannot write to {}: {}", name, LastSystemError()));
}

}  // namespace

OutputFile::OutputFile(const std::string& path)
    : name_(path),
      target_(FollowLinks(path)),
      draft_(DraftPath(target_)),
      file_(draft_.empty() ? target_ : draft_, draft_.empty() ? O_WRONLY : O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW) {
  if (file_.get() < 0) throw CannotWrite(name_);
}

OutputFile::~OutputFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::Write(std::string_view bytes) {
  ThrowIfInterrupted();
  WriteAll(file_.get(), bytes, name_);
}

void OutputFile::Commit() {
  if (draft_.empty()) return;
  if (fsync(file_.get()) != 0 || rename(draft_.c_str(), target_.c_str()) != 0) throw CannotWrite(name_);
  draft_.clear();
}

}  // namespace rote
