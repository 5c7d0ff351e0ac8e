#ifndef ROTE_KERNELS_CUDA_OPS_GATED_ACTIVATION_CUH_
#define ROTE_KERNELS_CUDA_OPS_GATED_ACTIVATION_CUH_

#include "kernels/backend.h"

namespace rote::cuda {

// Shared by the fused and the separate form, for all but kGeluErf. Each is gate · sigmoid(something), which cannot
// overflow: for a very negative gate the divisor is infinite and the result is 0. Clamping keeps a NaN.
__device__ inline float Activate(Activation activation, float gate, float up = 1) {
  constexpr float kTwiceRootOfTwoOverPi = 1.5957691216F;
  float steepened = gate;
  if (activation == Activation::kGeluTanh) steepened = kTwiceRootOfTwoOverPi * gate * fmaf(0.044715F * gate, gate, 1);
  if (activation == Activation::kClampedSilu) {
    gate = gate > kClampLimit ? kClampLimit : gate;
    up = (fabsf(up) > kClampLimit ? copysignf(kClampLimit, up) : up) + 1;
    steepened = kClampedSlope * gate;
  }
  return __fdividef(gate, 1 + __expf(-steepened)) * up;
}

}  // namespace rote::cuda

#endif  // ROTE_KERNELS_CUDA_OPS_GATED_ACTIVATION_CUH_
