#ifndef ROTE_ENGINE_EXECUTE_LOADED_MODEL_H_
#define ROTE_ENGINE_EXECUTE_LOADED_MODEL_H_

#include <future>
#include <optional>

#include "engine/constraint/token_index.h"
#include "kernels/backend.h"
#include "model/model.h"
#include "model/weights/draft_head_weights.h"

namespace rote {

// A model's weights in a back end. Engines borrow it, one at a time.
class LoadedModel {
 public:
  // The model and the back end must outlive it. `expects_constraints` has the vocabulary indexed while the weights
  // load, instead of when that is first needed. Throws OutOfMemoryError before loading weights that cannot fit.
  LoadedModel(const Model& model, Backend& backend, bool expects_constraints = false);

  [[nodiscard]] const Model& model() const { return *model_; }
  [[nodiscard]] Backend& backend() const { return *backend_; }
  [[nodiscard]] DType activations() const { return activations_; }
  [[nodiscard]] const DecoderWeights& decoder_weights() const { return decoder_weights_; }
  // The model takes images. They are loaded when first asked for, so that a job of text does without.
  const TowerWeights& tower_weights();
  // Likewise, for a model with a draft head.
  const DraftHeadWeights& draft_head_weights();
  // The model has a tokenizer.
  [[nodiscard]] const TokenIndex& token_index() const { return token_index_.get(); }

 private:
  const Model* model_;
  Backend* backend_;
  DType activations_;
  std::shared_future<TokenIndex> token_index_;
  WeightStore store_;
  DecoderWeights decoder_weights_;
  WeightStore tower_store_;  // Apart from the decoder's, to which a quantisation may apply.
  std::optional<TowerWeights> tower_weights_;
  std::optional<DraftHeadWeights> draft_head_weights_;
};

}  // namespace rote

#endif  // ROTE_ENGINE_EXECUTE_LOADED_MODEL_H_
