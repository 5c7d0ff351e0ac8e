#ifndef ROTE_ENGINE_BATCH_MIGRATION_H_
#define ROTE_ENGINE_BATCH_MIGRATION_H_

#include <optional>
#include <string>

#include "engine/batch/journal.h"
#include "engine/batch/task.h"

namespace rote {

// Recognises the records of release 0.1.0, whose request hashes were made in another way and from a sample of the
// weights. The job writes them again with today's hashes, so each is recognised once.
class Migration {
 public:
  explicit Migration(const Model& model) : model_(&model) {}

  // Claims the task's record of that release, if there is one and this release would have answered in the same way.
  std::optional<RecordPlace> Claim(const Task& task, Journal& journal);

 private:
  const Model* model_;
  std::string fingerprint_;  // Made when it is first needed.
};

// Gives the `logprobs` of such a record their `token`.
void AddTokenTexts(JsonObject& record, const Tokenizer& tokenizer);

inline constexpr const char* kMigrationWarning =
    "keeping records of release 0.1.0, whose weights could be checked only in part; if the model has changed since "
    "they were written, delete the output and run the job again";

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_MIGRATION_H_
