#ifndef ROTE_KERNELS_CUDA_EXPERTS_EXPERT_MIXER_CUH_
#define ROTE_KERNELS_CUDA_EXPERTS_EXPERT_MIXER_CUH_

#include "kernels/cuda/experts/routing.cuh"
#include "kernels/cuda/linear/products.cuh"

namespace rote::cuda {

// Backend::NormExpertsAdd. The host never learns which experts are chosen, so a graph can replay it.
class ExpertMixer {
 public:
  ExpertMixer(Stream& stream, Products& products) : stream_(&stream), products_(&products) {}

  void Reserve(BufferPool& pool, const WorkLimits& limits);
  void Add(Residual& residual, NormWeights norm, const Experts& experts, Joining joining, Matrix sums);

 private:
  Stream* stream_;
  Products* products_;
  Buffer logits_;
  Buffer choices_;
  Buffer runs_;
  Buffer inputs_;   // [places, hidden]
  Buffer gated_;    // [places, width], or the shared expert's.
  Buffer outputs_;  // [places, hidden], float32
  Buffer branch_;   // [tokens, hidden], float32: the shared expert's output, or the sum before it is joined.
};

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_EXPERTS_EXPERT_MIXER_CUH_
