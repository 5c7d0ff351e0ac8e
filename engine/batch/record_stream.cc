#include "engine/batch/record_stream.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "model/support/ascii.h"

namespace rote {

void RecordStream::Put(int64_t position, std::string record) {
  constexpr size_t kMostBytesInMemory = size_t{4} << 20;
  if (!ordered_) return write_(std::move(record) + "\n");
  if (position == next_position_ || bytes_in_memory_ < kMostBytesInMemory) {
    bytes_in_memory_ += record.size();
    waiting_[position] = std::move(record);
  } else {
    waiting_[position] = Spill(std::move(record));
  }

  while (const auto ready = waiting_.extract(next_position_)) {
    ++next_position_;
    if (auto* text = std::get_if<std::string>(&ready.mapped())) {
      bytes_in_memory_ -= text->size();
      write_(std::move(*text) + "\n");
    } else {
      write_(std::get<RecordPlace>(ready.mapped()).Read() + "\n");
      if (--records_spilled_ == 0) spill_.reset();
    }
  }
}

RecordPlace RecordStream::Spill(std::string record) {
  if (!spill_) {
    const std::string folder = EnvironmentVariable("TMPDIR");
    std::string path = fmt::format("{}/rote-XXXXXX", folder.empty() ? "/tmp" : folder);
    const int created = mkstemp(path.data());
    if (created < 0) throw SystemError(fmt::format("cannot write to {}: {}; set TMPDIR", path, LastSystemError()));
    close(created);
    spill_.emplace(path, O_RDWR | O_NOFOLLOW);
    unlink(path.c_str());
  }
  ++records_spilled_;
  return spill_->Append(std::move(record));
}

}  // namespace rote
