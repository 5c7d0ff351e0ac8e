#ifndef ROTE_MODEL_WEIGHTS_DECODER_WEIGHTS_H_
#define ROTE_MODEL_WEIGHTS_DECODER_WEIGHTS_H_

#include <vector>

#include "model/spec.h"
#include "model/weights/layer_weights.h"

namespace rote {

// A token's inputs for all layers are table_scale times its row of the table, plus each layer's part of its embedding's
// projection, normalised.
struct LayerInputWeights {
  const Weight* table = nullptr;
  float table_scale = 0;
  const Weight* projection = nullptr;
  NormWeights norm;
};

// Views of what a WeightStore owns.
struct DecoderWeights {
  const Weight* embedding = nullptr;
  LayerInputWeights layer_inputs;
  std::vector<LayerWeights> layers;
  NormWeights final_norm;
  const Weight* head = nullptr;
};

// A multimodal checkpoint keeps its language model under one of two prefixes.
void FindNestedNames(const Checkpoint& checkpoint, TensorNames& names);

DecoderWeights LoadDecoderWeights(const ModelSpec& spec, WeightStore& store);

// Checks every tensor against the spec without loading any.
WeightSummary SurveyWeights(const ModelSpec& spec, const Checkpoint& checkpoint,
                            std::optional<Quantisation> quantisation = {});

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_DECODER_WEIGHTS_H_
