#ifndef ROTE_ENGINE_BATCH_RECORD_STREAM_H_
#define ROTE_ENGINE_BATCH_RECORD_STREAM_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "engine/batch/record_file.h"

namespace rote {

// Passes records on as soon as their turn comes. Those behind a slow one wait in memory, then in a temporary file.
class RecordStream {
 public:
  using Writer = std::function<void(std::string_view line)>;

  RecordStream(Writer write, bool ordered) : write_(std::move(write)), ordered_(ordered) {}

  // `position` is the record's place in input order, from 0.
  void Put(int64_t position, std::string record);

 private:
  RecordPlace Spill(std::string record);

  Writer write_;
  bool ordered_;
  int64_t next_position_ = 0;
  std::map<int64_t, std::variant<std::string, RecordPlace>> waiting_;
  size_t bytes_in_memory_ = 0;
  int64_t records_spilled_ = 0;  // And still waiting.
  std::optional<RecordFile> spill_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_RECORD_STREAM_H_
