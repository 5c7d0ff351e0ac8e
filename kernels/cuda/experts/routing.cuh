#ifndef ROTE_KERNELS_CUDA_EXPERTS_ROUTING_CUH_
#define ROTE_KERNELS_CUDA_EXPERTS_ROUTING_CUH_

#include "kernels/cuda/linear/matmuls.cuh"

// A token has a "place" for each expert that it chooses. Places are sorted by expert, and hold that expert's input and
// then its output.
namespace rote::cuda {

struct Choice {
  int32_t expert;
  int32_t place;
  float weight;
};

struct Routing {
  ExpertShape shape;
  bool renormalises;
  const float* bias;    // Of the logits, or null.
  const float* scales;  // As in Experts.
  Matrix logits;        // The router's.
  Choice* choices;      // [tokens, chosen], the likeliest first.
  ExpertRun* runs;      // Of places.
  int most_runs;
  int most_run_places;
};

// Fills the choices and the runs.
void Route(Stream& stream, const Routing& routing);

// Copies each token to its places.
void GatherTokens(Stream& stream, const Routing& routing, Matrix tokens, void* places);

struct ExpertOutputs {
  const float* places;
  const float* bias;    // [experts, hidden], or null.
  const float* shared;  // [tokens, hidden], or null.
};

// Sums each token's places by their weights, and then its shared row. With `adds` that starts from what `sums` has.
void CombineExperts(Stream& stream, const Routing& routing, ExpertOutputs outputs, bool adds, Matrix sums);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_EXPERTS_ROUTING_CUH_
