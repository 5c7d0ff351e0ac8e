#include "tools/cli/output_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "kernels/error.h"
#include "model/support/ascii.h"
#include "tools/cli/streams.h"

namespace rote {
namespace {

namespace fs = std::filesystem;

// Opening one of the process's own descriptors anew would lose its position, and fails for a socket.
int OpenStream(const fs::path& target) {
  const std::optional<int> own = ParseWhole<int>(target.filename().string());
  if (own && target.parent_path() == ResolvePath("/proc/self/fd")) return fcntl(*own, F_DUPFD_CLOEXEC, 0);
  return open(target.c_str(), O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
}

}  // namespace

bool IsStream(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::symlink_status(ResolvePath(path), ignored);
  return is_symlink(status) || is_other(status);  // The only link that is left is a descriptor.
}

OutputFile::OutputFile(const std::string& path) : name_(path), target_(ResolvePath(path)) {
  if (std::error_code ignored; IsStream(target_) || fs::is_directory(target_, ignored)) {
    file_.emplace(OpenStream(target_));
  } else {
    deferred_signals_.emplace();
    draft_ = fmt::format("{}.{}.tmp", target_.string(), getpid());
    file_.emplace(draft_, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  }
  if (file_->get() < 0) throw CannotWrite(name_);
  if (const auto earlier = FileStamp::Of(target_); earlier && !draft_.empty()) earlier->ShareAccessWith(file_->get());
}

OutputFile::~OutputFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::Write(std::string_view bytes) {
  ThrowIfInterrupted();
  WriteAll(file_->get(), bytes, name_);
}

void OutputFile::Commit() {
  if (draft_.empty()) return;
  if (fsync(file_->get()) != 0 || rename(draft_.c_str(), target_.c_str()) != 0) throw CannotWrite(name_);
  draft_.clear();
}

}  // namespace rote
