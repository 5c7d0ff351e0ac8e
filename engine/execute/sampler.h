#ifndef ROTE_ENGINE_EXECUTE_SAMPLER_H_
#define ROTE_ENGINE_EXECUTE_SAMPLER_H_

#include <memory>
#include <span>
#include <vector>

#include "engine/constraint/mask_cache.h"
#include "engine/execute/loaded_model.h"
#include "engine/execute/sample_batch.h"

namespace rote {

// Chooses tokens from logits on the back end, under each row's mask, and brings them to the host.
class Sampler {
 public:
  // A step has at most `rows` rows, of at most so many sequences.
  Sampler(const LoadedModel& loaded, int rows, int sequences);
  ~Sampler();

  // Where each Start leaves its tokens, in the back end's memory.
  [[nodiscard]] const int32_t* device_tokens() const { return device_tokens_.data<int32_t>(); }

  // Empties the batch, for the caller to fill. The last one must be finished.
  SampleBatch& NewBatch();
  // It may overwrite the logits. The next forward pass may be queued before Finish.
  void Start(Matrix logits);
  void Finish();

  [[nodiscard]] std::span<const int32_t> tokens() const { return tokens_; }
  [[nodiscard]] Sampled row(size_t index) const;

 private:
  void FindMasks();
  void MatchAhead();

  const LoadedModel* loaded_;
  Backend* backend_;
  int rows_;
  int sequences_;
  std::unique_ptr<MaskCache> masks_;  // Null until a row has a constraint.
  SampleBatch batch_;
  std::vector<std::byte> packed_;
  std::vector<int32_t> tokens_;
  std::vector<SampleLogprobs> logprobs_;  // Empty unless a row asked for them.
  Buffer device_inputs_;
  Buffer device_tokens_;
  Buffer device_logprobs_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_SAMPLER_H_
