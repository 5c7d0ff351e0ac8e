#ifndef ROTE_ENGINE_BATCH_RECORD_H_
#define ROTE_ENGINE_BATCH_RECORD_H_

#include <string>

#include "engine/batch/task.h"

namespace rote {

// A finished task's line of output. A record that is kept takes the task's id, hash and metadata.
std::string FormatRecord(const Task& task, const JobSettings& settings);

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_RECORD_H_
