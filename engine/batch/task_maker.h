#ifndef ROTE_ENGINE_BATCH_TASK_MAKER_H_
#define ROTE_ENGINE_BATCH_TASK_MAKER_H_

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <set>
#include <string>

#include "engine/batch/task.h"
#include "engine/request/resolver.h"
#include "engine/rows/row_identity.h"

namespace rote {

using Warn = std::function<void(const std::string& message)>;

// Turns a file's rows into tasks. It must see every row, in order, also those of other shards.
class TaskMaker {
 public:
  TaskMaker(const JobSettings& settings, Warn warn)
      : settings_(&settings),
        warn_(std::move(warn)),
        resolver_(*settings.model, settings.context, settings.images->access()) {}

  using Taker = std::function<void(Task task)>;

  // Rows with images are resolved on other threads, so their tasks and later ones may come in a later call. All come in
  // order.
  void Add(Row row, const Taker& take);
  void Flush(const Taker& take);

 private:
  struct Pending {
    Task task;
    std::optional<int> samples;
    std::vector<std::string> other_keys;
    std::future<Request> request;  // Unless the task has an error.
  };

  std::future<Request> StartResolving(Row& row);
  void FinishOldest(const Taker& take);
  void WarnOnce(const std::string& message);

  const JobSettings* settings_;
  Warn warn_;
  RequestResolver resolver_;
  std::map<IdDigest, int64_t> first_lines_;
  std::set<std::string> warnings_;
  int64_t next_position_ = 0;
  std::deque<Pending> pending_;  // Last, as its threads use the rest.
};

}  // namespace rote

#endif  // ROTE_ENGINE_BATCH_TASK_MAKER_H_
