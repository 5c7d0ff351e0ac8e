#ifndef ROTE_ENGINE_BATCH_RECORD_H_
#define ROTE_ENGINE_BATCH_RECORD_H_

#include <string>
#include <vector>

#include "engine/batch/task.h"

namespace rote {

// A finished task's line of output. A record that is kept takes the task's id, hash and metadata.
std::string FormatRecord(const Task& task, const JobSettings& settings);

// The texts of a successful task, whether they are new or in a record that is kept. The model has a tokenizer.
std::vector<std::string> AnswersOf(const Task& task);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_RECORD_H_
