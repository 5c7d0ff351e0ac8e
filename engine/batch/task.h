#ifndef ROTE_ENGINE_BATCH_TASK_H_
#define ROTE_ENGINE_BATCH_TASK_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/batch/record_file.h"
#include "engine/request/fields.h"
#include "engine/rows/row.h"
#include "engine/rows/row_images.h"
#include "model/model.h"

namespace rote {

struct Shard {
  int index = 0;
  int count = 1;

  [[nodiscard]] bool Has(int64_t row_number) const { return (row_number - 1) % count == index; }
  [[nodiscard]] int64_t ShareOf(int64_t rows) const { return (rows + count - 1 - index) / count; }
};

// All that decides a job's records, beside its rows.
struct JobSettings {
  const Model* model = nullptr;
  std::string model_name;  // For answers in OpenAI's format.
  std::string fingerprint;
  RequestFields defaults;  // With max_tokens, and with a seed that is drawn.
  int context = 0;
  Shard shard;
  const RowImages* images = nullptr;
};

// The work for one record: a sample of a row, or all the choices of an OpenAI row.
struct Task {
  int64_t position = 0;  // In the output.
  int64_t line = 0;
  size_t row_bytes = 0;
  bool ends_row = true;
  JsonText id;
  std::shared_ptr<const JsonText> metadata;  // May be null.
  std::optional<int> sample;
  std::optional<Endpoint> endpoint;  // Set for an OpenAI row.

  std::vector<Request> requests;
  std::string request_hash;
  std::optional<RecordPlace> saved;  // An earlier run's record, in place of results.
  bool is_migrated = false;          // That record is of an earlier release.
  std::vector<Result> results;
  size_t results_in = 0;
  std::optional<Error> error;  // The row's, or the first among the results.

  // A stand-in for the size of the prompt and the metadata, by which a Channel gives it room.
  [[nodiscard]] size_t bytes() const { return row_bytes; }
  // The hash of its record, from that of its first request.
  [[nodiscard]] std::string RecordHash(const std::string& first_hash) const;
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_TASK_H_
