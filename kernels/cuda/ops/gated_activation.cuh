#ifndef ROTE_KERNELS_CUDA_OPS_GATED_ACTIVATION_CUH_
#define ROTE_KERNELS_CUDA_OPS_GATED_ACTIVATION_CUH_

#include "kernels/backend.h"

namespace rote::cuda {

// Shared by the fused and the separate form. Both activations are x · sigmoid(something), which cannot overflow: for a
// very negative x the divisor is infinite and the result is 0.
__device__ inline float Activate(Activation activation, float x) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
  const float steepened = activation == Activation::kSilu ? x : kTwiceRootOfTwoOverPi * x * fmaf(0.044715F * x, x, 1);
  return __fdividef(x, 1 + __expf(-steepened));
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_OPS_GATED_ACTIVATION_CUH_
