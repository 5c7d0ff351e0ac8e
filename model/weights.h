#ifndef ROTE_MODEL_WEIGHTS_H_
#define ROTE_MODEL_WEIGHTS_H_

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "model/formats/checkpoint.h"

namespace rote {

// Finds tensors in a checkpoint and owns their copies in a back end. Without a back end it only checks and counts
// them, so that the same code can refuse a model before anything is loaded.
class WeightStore {
 public:
  // The rows that one named tensor adds to a weight.
  struct Part {
    std::string name;  // Less ".weight" or ".bias".
    int outputs = 0;
  };

  WeightStore(const Checkpoint& checkpoint, Backend* backend, DType activations)
      : checkpoint_(&checkpoint), backend_(backend), activations_(activations) {}

  Linear LoadLinear(const std::vector<Part>& parts, int inputs, bool has_bias = false);

  // A square convolution with a bias.
  Linear LoadFilters(const Part& part, int channels, int side);

  // The parts' vectors with this suffix, joined, in float32.
  const float* LoadVector(const std::vector<Part>& parts, const std::string& suffix = ".weight");

  // Throws ModelError if a tensor whose name starts with `prefix` was never asked for.
  void RefuseUnusedTensors(const std::string& prefix) const;

  [[nodiscard]] const Checkpoint& checkpoint() const { return *checkpoint_; }
  // As the files store them.
  [[nodiscard]] size_t bytes() const { return bytes_; }
  [[nodiscard]] int64_t parameters() const { return parameters_; }

 private:
  HostMatrix Find(const std::string& name, const std::vector<int64_t>& shape);

  const Checkpoint* checkpoint_;
  Backend* backend_;
  DType activations_;
  std::vector<std::unique_ptr<Weight>> weights_;
  std::vector<Buffer> vectors_;
  std::set<std::string> used_names_;
  size_t bytes_ = 0;
  int64_t parameters_ = 0;
};

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_H_
