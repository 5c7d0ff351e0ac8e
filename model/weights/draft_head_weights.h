#ifndef ROTE_MODEL_WEIGHTS_DRAFT_HEAD_WEIGHTS_H_
#define ROTE_MODEL_WEIGHTS_DRAFT_HEAD_WEIGHTS_H_

#include <optional>

#include "model/weights/decoder_weights.h"

namespace rote {

// Qwen3.5's draft head guesses token t + 2. It joins the embedding of token t + 1 with the model's final state at t,
// and takes that through one layer of attention and the model's own last projection.
struct DraftHeadWeights {
  ModelSpec spec;  // Of the one layer.
  DecoderWeights decoder;
  NormWeights embedding_norm;
  NormWeights state_norm;
  const Weight* joiner = nullptr;  // [hidden, the embedding's and then the state's]
};

// Nothing if the checkpoint has no head, or none of this form.
std::optional<WeightSummary> SurveyDraftHead(const ModelSpec& spec, const Checkpoint& checkpoint,
                                             std::optional<Quantisation> quantisation);

DraftHeadWeights LoadDraftHead(const ModelSpec& spec, const DecoderWeights& model, WeightStore& store);

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_DRAFT_HEAD_WEIGHTS_H_
