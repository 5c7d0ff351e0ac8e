#ifndef ROTE_MODEL_WEIGHTS_WEIGHT_STORE_H_
#define ROTE_MODEL_WEIGHTS_WEIGHT_STORE_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "model/weights/checkpoint.h"
#include "model/weights/quantise.h"

namespace rote {

struct WeightSummary {
  DType dtype = DType::kF32;  // Of the layers' matrices; if any is quantised, the commonest such type.
  int64_t parameters = 0;
  std::map<DType, size_t> bytes_by_type;  // As the files store them, or as they are quantised.
  size_t bytes_on_cpu = 0;
  size_t bytes_on_gpu = 0;

  [[nodiscard]] size_t bytes() const;
  void Add(const WeightSummary& other);
};

// Finds tensors in a checkpoint and owns their copies in a back end. Without a back end it only checks and counts
// them, so that the same code can refuse a model before anything is loaded.
class WeightStore {
 public:
  // Rows first, first + step, and so on.
  struct Rows {
    int first = 0;
    int count = 0;
    int step = 1;
  };

  // The rows that one named tensor adds to a weight.
  struct Part {
    std::string name;  // Less ".weight" or ".bias".
    int outputs = 0;
    std::vector<Rows> order = {};    // Empty for all rows as they are stored.
    std::string suffix = ".weight";  // If it is empty, a bias has "_bias".
    // If `matrices` is not 0, it is one of a stack [matrices, outputs, inputs].
    int matrix = 0;
    int matrices = 0;
    bool is_transposed = false;  // Its inputs come before its outputs.
  };

  WeightStore(const Checkpoint& checkpoint, Backend* backend, DType activations,
              std::optional<Quantisation> quantisation = {})
      : checkpoint_(&checkpoint), backend_(backend), activations_(activations), quantisation_(quantisation) {}

  Linear LoadLinear(const std::vector<Part>& parts, int inputs, bool has_bias = false, WeightUse use = {});
  // A small matrix whose outputs steer others, such as a router. No quantisation applies to it.
  const Weight* LoadAsStored(const std::vector<Part>& parts, int inputs);
  // A matrix with a row for each token. Rounding these costs most, so Q4_0 gives them Q8_0 and FP8 leaves them.
  const Weight* LoadVocabulary(const Part& part, int inputs, WeightUse use);
  // A table that only Embed reads, and that so stays in host memory. No quantisation applies to it.
  const Weight* LoadHostTable(const Part& part, int inputs);

  // A float32 weight that is in no file. Without a back end it gives null.
  const Weight* KeepMatrix(std::vector<float> values, int inputs);

  // Another: it adds up the `count` vectors of `width` elements that are joined in its input.
  const Weight* MakeSum(int count, int width);

  // The parts' vectors with this suffix, joined, in float32. Each element x becomes (x + added) · factor.
  const float* LoadVector(const std::vector<Part>& parts, const std::string& suffix = ".weight", float added = 0,
                          float factor = 1);

  // Without a back end, they give nothing and null.
  std::vector<float> ReadFloats(const std::string& name, const std::vector<int64_t>& shape);
  const float* KeepFloats(std::span<const float> values);

  // Counts the tensors whose names start with `prefix` as asked for.
  void PassOver(const std::string& prefix);

  // The one of `prefixes` under which the checkpoint has `name`, or else the first.
  [[nodiscard]] std::string FindPrefix(const std::vector<std::string>& prefixes, const std::string& name) const;

  // Throws ModelError if a tensor whose name starts with `prefix` was never asked for.
  void RefuseUnusedTensors(const std::string& prefix) const;

  [[nodiscard]] const Checkpoint& checkpoint() const { return *checkpoint_; }
  // Its dtype is that of the last matrix that LoadLinear took.
  [[nodiscard]] const WeightSummary& summary() const { return summary_; }

 private:
  // Without a back end, it gives only the outline.
  HostMatrix Find(const std::string& name, const std::vector<int64_t>& shape);
  // For a part of a stack, all its matrices.
  HostMatrix FindMatrix(const Part& part, int inputs, std::optional<Quantisation> quantisation);
  void Count(const std::string& name, TensorOutline outline, std::optional<Quantisation> quantisation);
  const Weight* LoadMatrix(const std::vector<Part>& parts, int inputs, WeightUse use,
                           std::optional<Quantisation> quantisation);

  const Checkpoint* checkpoint_;
  Backend* backend_;
  DType activations_;
  std::optional<Quantisation> quantisation_;
  std::vector<std::unique_ptr<Weight>> weights_;
  std::vector<Buffer> vectors_;
  std::set<std::string> used_names_;
  WeightSummary summary_;
  DType last_type_ = DType::kF32;
};

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_WEIGHT_STORE_H_
