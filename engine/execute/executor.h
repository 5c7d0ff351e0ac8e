#ifndef ROTE_ENGINE_EXECUTE_EXECUTOR_H_
#define ROTE_ENGINE_EXECUTE_EXECUTOR_H_

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/request/request.h"
#include "engine/schedule/step_plan.h"
#include "kernels/backend.h"
#include "model/decoder.h"
#include "model/model.h"
#include "model/vision/vision_encoder.h"

namespace rote {

// The most that a job will ask of an executor.
struct ExecutorLimits {
  int prompt_rows = 0;      // In a step.
  int generated_rows = 0;   // In a step.
  int sampled_rows = 0;     // In a step; also bounds its sequences.
  int sequence_length = 0;  // In tokens.
  int64_t kv_tokens = 0;
  bool kv_may_shrink = false;  // Takes fewer KV tokens if the device has no room for them all.
  bool general_attention = false;
};

struct SampledTokens {
  std::vector<int32_t> tokens;
  std::vector<SampleLogprobs> logprobs;  // Empty unless a row asked for them.
};

// The most prompt tokens that must be in one step.
int LongestUnsplitSpan(const Model& model);

// Loads a model into a back end and runs step plans on it.
class Executor {
 public:
  using TileFinder = std::function<const PromptTiles*(SequenceId sequence)>;

  // Throws OutOfMemoryError, before loading anything if the weights alone are too large.
  Executor(const Model& model, Backend& backend, const ExecutorLimits& limits);
  ~Executor();

  [[nodiscard]] int pages() const { return pages_; }
  // Whether Forward returns before its work is done.
  [[nodiscard]] bool queues_work() const { return queues_work_; }

  // Leaves one row of logits for each token that the plan samples.
  void Forward(const StepPlan& plan, const TileFinder& tiles_of);
  void DownloadLogits(std::span<float> host);

  // Samples from the last Forward's logits. The next Forward may be queued before FinishSampling.
  void StartSampling(std::span<const SampleRow> rows, std::span<const SeenToken> seen);
  const SampledTokens& FinishSampling();

 private:
  void AllocateKv(const Model& model, const ExecutorLimits& limits);
  void DescribeRows(const StepPlan& plan, const TileFinder& tiles_of);
  void DescribeImageRows(const StepPiece& piece, const PromptTiles& tiles);
  DecoderStep UploadStep(const StepPlan& plan);
  [[nodiscard]] Matrix Logits(size_t rows) const;

  const Checkpoint* checkpoint_;
  Backend* backend_;
  bool queues_work_;
  DType activations_;
  int vocab_;
  int largest_replay_;
  int pages_ = 0;
  WeightStore weights_;
  std::optional<Decoder> decoder_;
  std::optional<VisionEncoder> vision_;

  // The step being launched, on the host.
  std::vector<TokenRow> rows_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> picked_rows_;
  std::vector<RowRange> prompt_chunks_;
  std::vector<FeatureRows> feature_rows_;
  std::vector<std::byte> packed_;
  SampledTokens sampled_;

  Buffer step_inputs_;
  Buffer logits_;
  Buffer sample_inputs_;
  Buffer sampled_tokens_;
  Buffer sampled_logprobs_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_EXECUTOR_H_
