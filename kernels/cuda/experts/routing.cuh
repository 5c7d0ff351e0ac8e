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
  Matrix logits;    // The router's.
  Choice* choices;  // [tokens, chosen], the likeliest first.
  ExpertRun* runs;  // Of places.
  int most_runs;
  int most_run_places;
};

// Fills the choices and the runs.
void Route(Stream& stream, const Routing& routing);

// Copies each token to its places.
void GatherTokens(Stream& stream, const Routing& routing, Matrix tokens, void* places);

// Adds each token's places to it by their weights, and then its row of `shared` unless that is null.
void CombineExperts(Stream& stream, const Routing& routing, const float* places, const float* shared, Matrix residual);

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_EXPERTS_ROUTING_CUH_
