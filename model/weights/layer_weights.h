#ifndef ROTE_MODEL_WEIGHTS_LAYER_WEIGHTS_H_
#define ROTE_MODEL_WEIGHTS_LAYER_WEIGHTS_H_

#include "model/spec.h"
#include "model/weights/weight_store.h"

namespace rote {

// What the layer's spec has no use for stays null.
struct LayerWeights {
  NormWeights mixer_norm;
  Linear qkv;
  NormWeights query_norm;
  NormWeights key_norm;
  NormWeights value_norm;
  const float* sinks = nullptr;
  DeltaNet delta_net;
  Linear mixer_output;
  NormWeights mixer_post_norm;
  NormWeights mlp_norm;
  Mlp mlp;
  Experts experts;
  struct {
    NormWeights norm;
    NormWeights post_norm;
    NormWeights mlp_post_norm;
  } beside;  // Of experts beside an MLP.
  Joining mlp_joining;
  Mlp input;  // The branch that the layer's own input gates.
  Joining input_joining;
};

LayerWeights LoadLayerWeights(const ModelSpec& spec, int index, WeightStore& store);

NormWeights LoadNorm(const ModelSpec& spec, const WeightStore::Part& part, WeightStore& store, float factor = 1);

}  // namespace rote

#endif  // ROTE_MODEL_WEIGHTS_LAYER_WEIGHTS_H_
